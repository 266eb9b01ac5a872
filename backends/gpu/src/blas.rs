//! What a vendor's library of matmuls must do, for experts that run sorted or one by one.

use std::fmt::Debug;

use laneway_device::Result;

use crate::driver::Handle;

/// `out = x · Wᵀ` for `count` triples of row-major matrices, with factors in bf16 and sums in f32.
///
/// Each `x` and each `out` follows the last without a gap.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Strided {
    /// The first matrix of `rows × inputs`.
    pub x: u64,
    /// The first matrix of `outputs × inputs`.
    pub weights: u64,
    /// The numbers from one matrix of weights to the next.
    pub apart: usize,
    /// The first matrix of `rows × outputs`.
    pub out: u64,
    /// Whether `out` keeps the sums in f32, rather than rounded to bf16.
    pub in_f32: bool,
    /// The numbers from one row of `out` to the next. A library refuses fewer than `outputs`.
    pub out_width: usize,
    /// The height of `x` and `out`.
    pub rows: usize,
    /// The height of the weights.
    pub outputs: usize,
    /// The width of `x` and the weights.
    pub inputs: usize,
    /// How many products there are.
    pub count: usize,
}

/// One thread's use of the library, on one GPU.
pub trait Blas: Debug + Send {
    /// Starts the products on `stream`.
    ///
    /// # Safety
    ///
    /// The stream must be live, and the matrices allocated on its GPU.
    unsafe fn multiply(&self, stream: Handle, products: Strided) -> Result<()>;
}
