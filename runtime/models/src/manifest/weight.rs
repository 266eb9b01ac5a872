//! One tensor that a config calls for.

use laneway_device::{Bytes, Dtype};

/// A tensor's name, shape and purpose.
#[derive(Clone, Debug)]
pub(crate) struct Weight {
    pub(crate) name: String,
    /// Another name that a checkpoint may have for it.
    pub(crate) alias: Option<String>,
    pub(crate) shape: Vec<usize>,
    pub(crate) role: Role,
    /// Whether the model adds the bias that is stored beside it. Any other bias is refused.
    pub(crate) biased: bool,
    /// How many of the leading sizes in `shape` multiply to its number of rows.
    outer: usize,
}

/// What a tensor does, which decides how large random values of it must be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// One row for each token id.
    Vocabulary,
    /// A norm's gains.
    Gains,
    /// Is added to each row.
    Bias,
    /// Makes queries or keys.
    Scores,
    /// Scores the experts.
    Router,
    /// Any other matrix inside a block.
    Inner,
    /// Adds a block's result to the hidden states.
    Output,
}

impl Weight {
    /// The last size of `shape` is the length of a row.
    pub(crate) fn new(name: String, shape: impl Into<Vec<usize>>, role: Role) -> Self {
        let shape = shape.into();
        let outer = shape.len().saturating_sub(1);
        Self { name, alias: None, shape, role, biased: false, outer }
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

    /// Makes a row of all but the first `outer` sizes, as for a convolution's kernels.
    pub(crate) fn flattened(self, outer: usize) -> Self {
        Self { outer, ..self }
    }

    /// How many numbers it holds.
    pub(crate) fn len(&self) -> u64 {
        self.shape.iter().map(|&size| size as u64).product()
    }

    /// Its size in `dtype`, of which its rows must be whole blocks.
    pub(crate) fn size_in(&self, dtype: Dtype) -> Bytes {
        Bytes(self.len() / dtype.block() as u64 * dtype.size() as u64)
    }

    pub(crate) fn rows(&self) -> usize {
        self.shape.iter().take(self.outer).product()
    }

    /// The length of a row: a matrix's inputs.
    pub(crate) fn columns(&self) -> usize {
        self.shape.iter().skip(self.outer).product()
    }
}
