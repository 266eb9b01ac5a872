//! The interface to a vendor's library of matmuls, which runs experts in sorted groups or one by
//! one.

use std::fmt::Debug;

use laneway_device::Result;

use crate::driver::Handle;

/// `out = x · Wᵀ` for `count` triples of row-major matrices. The inputs are bf16, and are summed in
/// f32.
///
/// The `x` matrices lie one after another without gaps, and so do the `out` matrices.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Strided {
    /// The address of the first `x`, of `rows × inputs`.
    pub x: u64,
    /// The address of the first `W`, of `outputs × inputs`.
    pub weights: u64,
    /// The distance from the start of one weight matrix `W` to the start of the next, counted in
    /// elements.
    pub apart: usize,
    /// The address of the first `out`, of `rows × outputs`.
    pub out: u64,
    /// Whether `out` keeps the sums in f32, rather than rounded to bf16.
    pub in_f32: bool,
    /// The row stride of `out`, in elements. A library refuses a stride below `outputs`.
    pub out_width: usize,
    /// The height of `x` and `out`.
    pub rows: usize,
    /// The number of rows in each matrix of weights, which is one for each output.
    pub outputs: usize,
    /// The width of `x` and the weights.
    pub inputs: usize,
    /// How many products there are.
    pub count: usize,
}

/// A handle to the library, for one thread and one GPU.
pub trait Blas: Debug + Send {
    /// Starts the products on `stream`.
    ///
    /// # Safety
    ///
    /// The GPU stream must be live, and the matrices must be allocated on its GPU.
    unsafe fn multiply(&self, stream: Handle, products: Strided) -> Result<()>;
}
