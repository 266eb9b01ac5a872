//! One tensor that a config calls for.

use super::{Conversion, Interleaving};

/// A tensor's name, shape and purpose.
#[derive(Clone, Debug)]
pub(crate) struct Weight {
    pub(crate) name: String,
    /// A second name under which a checkpoint may store the tensor.
    pub(crate) alias: Option<String>,
    pub(crate) shape: Vec<usize>,
    pub(crate) role: Role,
    /// Whether the model adds the bias that the checkpoint stores beside this tensor. If not, a
    /// checkpoint that has such a bias is refused.
    pub(crate) biased: bool,
    /// What is done to the numbers, in order, if the tensor is loaded as a vector.
    pub(crate) conversions: Vec<Conversion>,
    pub(crate) interleaving: Option<Interleaving>,
    /// How many leading dimensions of `shape` count as rows when the tensor is seen as a matrix.
    /// The other dimensions make up its columns.
    outer: usize,
}

/// What a tensor does, which decides how large random values of it must be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// The embedding table or the output head, with one row for each token id.
    Vocabulary,
    /// A norm's gains.
    Gains,
    /// The gains of the norm that residual streams pass before they are mixed.
    StreamGains,
    /// The logarithm of how fast each head of a delta net forgets.
    LogDecay,
    /// An n-gram table.
    Lookup,
    /// A bias, or another tensor that is added to each row.
    Bias,
    /// A query or key projection, whose outputs make the attention scores.
    Scores,
    /// A router's matrix, which scores the experts.
    Router,
    /// Any other matrix inside a block.
    Inner,
    /// A block's last matrix, whose output is added to the hidden states.
    Output,
}

impl Weight {
    /// Describes a tensor. Seen as a matrix, it has the last dimension of `shape` as its columns.
    pub(crate) fn new(name: String, shape: impl Into<Vec<usize>>, role: Role) -> Self {
        let shape = shape.into();
        let outer = shape.len().saturating_sub(1);
        let (alias, conversions, interleaving) = Default::default();
        Self { name, alias, shape, role, biased: false, conversions, interleaving, outer }
    }

    pub(crate) fn converted(mut self, conversion: Option<Conversion>) -> Self {
        self.conversions.extend(conversion);
        self
    }

    /// Notes that the tensor's rows are [interleaved](Interleaving), with so many `rows` of each
    /// matrix in a group.
    pub(crate) fn interleave(&mut self, rows: impl Into<Vec<usize>>) {
        self.interleaving = Some(Interleaving(rows.into()));
    }

    pub(crate) fn or(self, alias: String) -> Self {
        Self { alias: Some(alias), ..self }
    }

    /// Notes that the model uses this tensor's bias, and describes that bias.
    pub(crate) fn bias(&mut self) -> Self {
        self.biased = true;
        let name = format!("{}bias", self.name.trim_end_matches("weight"));
        Self::new(name, [self.shape[0]], Role::Bias)
    }

    /// Treats the tensor as a matrix whose rows are its first `outer` dimensions and whose columns
    /// are all the rest, as for a convolution's kernels.
    pub(crate) fn flattened(self, outer: usize) -> Self {
        Self { outer, ..self }
    }

    /// How many numbers the tensor holds.
    pub(crate) fn len(&self) -> u64 {
        self.shape.iter().map(|&size| size as u64).product()
    }

    pub(crate) fn rows(&self) -> usize {
        self.shape.iter().take(self.outer).product()
    }

    /// The length of a row, which is the number of inputs to a matrix.
    pub(crate) fn columns(&self) -> usize {
        self.shape.iter().skip(self.outer).product()
    }
}
