//! Experts that are multiplied where they are stored, on the host's cores.
//!
//! A decode step has a row or two for each expert, so reading one from host memory is all the work
//! that there is, and the cores can read it faster than the link can. A device that keeps its
//! experts on the host describes them as [`HostExperts`], and hands them to some [`HostCores`].

use std::fmt::Debug;

use half::bf16;

use crate::Dtype;

/// One of an expert's three matrices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Projection {
    /// Its outputs go through SiLU.
    Gate,
    /// Its outputs multiply those.
    Up,
    /// It takes their products back to the model's width.
    Down,
}

/// One row of weights, which may be cut into runs that lie apart.
#[derive(Clone, Copy, Debug)]
pub struct Runs<'a> {
    /// [`Dtype::Bf16`], or any that is quantised.
    pub dtype: Dtype,
    /// The memory from its first run on.
    pub bytes: &'a [u8],
    /// The numbers in each run but the last: whole blocks.
    pub length: usize,
    /// The bytes from the start of one run to the start of the next.
    pub stride: usize,
}

/// One layer's experts in host memory.
pub trait HostExperts: Sync {
    /// An expert's inner width, and the model's.
    fn size(&self) -> (usize, usize);

    /// The weights of one output. Those of neighbouring outputs should lie near them.
    fn row(&self, expert: u32, projection: Projection, row: usize) -> Runs<'_>;
}

/// A row that is routed to an expert.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    /// The expert's id in its layer.
    pub expert: u32,
    /// The row's place in its step.
    pub row: u32,
}

/// Threads that multiply a few rows by [`HostExperts`].
pub trait HostCores: Debug + Send + Sync {
    /// Writes `gated(x) · Downᵀ` for each of `routes` to a row of `results`, in order. The rows of
    /// both start `stride` apart. An expert is read once for all its routes that are neighbours.
    ///
    /// # Panics
    ///
    /// If a route's expert or either of its rows is missing.
    fn multiply(
        &self,
        experts: &dyn HostExperts,
        routes: &[Route],
        stride: usize,
        x: &[bf16],
        results: &mut [bf16],
    );
}
