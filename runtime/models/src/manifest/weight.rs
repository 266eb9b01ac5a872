//! One tensor that a config calls for.

use laneway_device::{Bytes, Dtype};

/// A tensor's name, shape and purpose.
#[derive(Debug)]
pub(crate) struct Weight {
    pub(crate) name: String,
    /// Another name that a checkpoint may have for it.
    pub(crate) alias: Option<String>,
    pub(crate) shape: Vec<usize>,
    pub(crate) role: Role,
    /// Whether the model adds the bias that is stored beside it. Any other bias is refused.
    pub(crate) biased: bool,
    /// How many of its outer sizes count its rows.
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
    /// Adds a block's result to the residual stream.
    Output,
}

impl Weight {
    /// All but the innermost size of `shape` count its rows.
    pub(crate) fn new(name: String, shape: impl Into<Vec<usize>>, role: Role) -> Self {
        let shape = shape.into();
        let outer = shape.len().saturating_sub(1);
        Self { name, alias: None, shape, role, biased: false, outer }
    }

    pub(crate) fn or(self, alias: String) -> Self {
        Self { alias: Some(alias), ..self }
    }

    pub(crate) fn with_bias(self) -> Self {
        Self { biased: true, ..self }
    }

    /// Takes only its first `outer` sizes to count its rows, as for a convolution's kernels.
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

    /// The length of a row: a matrix's inputs.
    pub(crate) fn columns(&self) -> usize {
        self.shape.iter().skip(self.outer).product()
    }
}
