//! The blocks that layers are made of.
//!
//! A block is a small description, with a method `emit` that names its tensors and lists its
//! operations, and a method `costs` that says what those operations cost. A block that keeps state
//! between steps also says how large that state is.

mod attention;
mod dense;
mod experts;

use laneway_core::Rows;

pub(crate) use self::attention::{ATTENTION_EFFICIENCY, Attention};
pub(crate) use self::dense::Dense;
pub(crate) use self::experts::{Experts, SharedExpert};

/// The work of one operation, or of several that are limited by the same resource.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cost {
    /// How many multiply-adds the operation does.
    pub(crate) products: f64,
    /// How many distinct bf16 values are fetched from memory.
    pub(crate) numbers: f64,
}

impl Cost {
    /// The cost of multiplying `rows` rows by matrices that hold `weights` values in all.
    pub(crate) fn matmul(rows: Rows, weights: f64) -> Self {
        let rows = f64::from(rows.0);
        Self { products: rows * weights, numbers: rows.min(1.0) * weights }
    }
}
