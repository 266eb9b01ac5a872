//! Experts that are multiplied where they are stored, on the host's cores.
//!
//! A decode step has only a row or two for each expert, so nearly all the time goes into reading
//! the expert's weights. The host's cores can read host memory faster than a card can copy from it.
//! A device that keeps its experts on the host describes them as [`HostExperts`], and hands them to
//! some [`HostCores`].

use std::fmt::Debug;

use half::bf16;

use crate::Dtype;

/// One of an expert's three matrices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Projection {
    /// The matrix whose outputs go through SiLU.
    Gate,
    /// The matrix whose outputs multiply the gate's.
    Up,
    /// The matrix that takes the gated rows back to the model's width.
    Down,
}

/// One row of a weight matrix. It may be stored in several contiguous parts, called runs, with gaps
/// between them.
#[derive(Clone, Copy, Debug)]
pub struct Runs<'a> {
    /// [`Dtype::Bf16`], or any quantised dtype.
    pub dtype: Dtype,
    /// The stored bytes, starting at the row's first run (contiguous part).
    pub bytes: &'a [u8],
    /// How many numbers each run (a contiguous part of the row) has, except that the last may have
    /// fewer. A run is a whole number of the dtype's blocks.
    pub length: usize,
    /// The bytes from the start of one run (a contiguous part of the row) to the start of the next.
    pub stride: usize,
}

/// One layer's experts in host memory.
pub trait HostExperts: Sync {
    /// An expert's inner width, and the width of its input and output.
    fn size(&self) -> (usize, usize);

    /// One row of one of an expert's matrices: the weights of one output. For speed, neighbouring
    /// rows should lie close together in memory.
    fn row(&self, expert: u32, projection: Projection, row: usize) -> Runs<'_>;
}

/// A row that is routed to an expert.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    /// The expert's id in its layer.
    pub expert: u32,
    /// The row's index in its step.
    pub row: u32,
}

/// Threads that multiply a few rows by [`HostExperts`].
pub trait HostCores: Debug + Send + Sync {
    /// Writes `gated(x) · Downᵀ` for each of `routes` to one row of `results`, in order. In both
    /// `x` and `results`, rows start `stride` numbers apart. Neighbouring routes to the same expert
    /// share one read of its weights.
    ///
    /// # Panics
    ///
    /// If a route names an expert that doesn't exist, or if `x` or `results` is too short.
    fn multiply(
        &self,
        experts: &dyn HostExperts,
        routes: &[Route],
        stride: usize,
        x: &[bf16],
        results: &mut [bf16],
    );
}
