//! The blocks that layers are made of.
//!
//! A block is a small description, with a method `emit` that names its tensors and lists its
//! operations, and a method `costs` that says what those operations cost. A block that keeps state
//! between steps also says how large that state is.

mod attention;
mod convolution;
mod delta;
mod dense;
mod experts;
mod ngrams;
mod streams;

use laneway_core::{Rows, Work};

pub(crate) use self::attention::{ATTENTION_EFFICIENCY, Attention};
use self::convolution::Convolution;
pub(crate) use self::delta::DeltaNet;
pub(crate) use self::dense::Dense;
pub(crate) use self::experts::{Experts, SharedExpert};
pub(crate) use self::ngrams::Ngrams;
pub(crate) use self::streams::Streams;

/// The work of one operation, or of several that are limited by the same resource.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cost {
    /// How many multiply-adds the operation does.
    pub(crate) products: f64,
    /// How many distinct bf16 values are fetched from memory.
    pub(crate) numbers: f64,
    pub(crate) kind: Kind,
}

/// The kinds of operation that a device runs at different speeds.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Kind {
    /// A matmul. The values that it fetches are weights, which may be quantised.
    Weights,
    Attention,
    Other,
}

impl Cost {
    /// The cost of multiplying `rows` rows by matrices that hold `weights` values in all.
    pub(crate) fn matmul(rows: Rows, weights: f64) -> Self {
        let rows = f64::from(rows.0);
        Self { products: rows * weights, numbers: rows.min(1.0) * weights, kind: Kind::Weights }
    }

    /// The memory traffic, in bf16 values, of reading and writing a state of so many f32 `numbers`
    /// for each request in `work`. Nearly every request of a step samples, so that count serves.
    fn state_traffic(work: &Work, numbers: usize) -> f64 {
        4.0 * f64::from(work.samples.max(1).min(work.rows.0)) * numbers as f64
    }
}
