//! Row buffers, weights and the KV cache, for any device whose kernels are given addresses.
//!
//! The types are generic over the device's [`Memory`]. [`Gpu`](crate::Gpu) uses them, and so does
//! `laneway-sycl`, which has its own kernels and allocations.

mod buffers;
mod cache;
mod weights;

use std::fmt::Debug;
use std::sync::Arc;

use laneway_device::Result;

pub use self::buffers::{Grid, Hidden, Operand};
pub use self::cache::Cache;
pub use self::weights::{Matrix, Vector};
pub(crate) use self::weights::{pack_rows, rows_of};

/// An allocation on a device, and the layout that the device's kernels expect in it.
pub trait Memory: Debug + Send + Sync + Sized {
    /// The open device.
    type Context;
    /// The type of pointer that kernels take.
    type Address: Copy + Debug;

    /// Rows are padded with zeros to a multiple of this many numbers.
    const ROW_STEP: usize;
    /// Matrices of weights are padded with zeros to a multiple of this many rows.
    const WEIGHT_ROWS: usize;

    /// The most bytes that the device's driver allows in one allocation.
    fn largest(_context: &Self::Context) -> usize {
        usize::MAX
    }

    /// Allocates as many zero bytes as the product of `factors`.
    fn zeroed(
        context: &Arc<Self::Context>,
        purpose: &'static str,
        factors: &[usize],
    ) -> Result<Self>;

    /// Allocates like [`zeroed`](Self::zeroed), but the bytes may hold anything, and the device may
    /// put off committing them until they are written.
    fn sparse(
        context: &Arc<Self::Context>,
        purpose: &'static str,
        factors: &[usize],
    ) -> Result<Self> {
        Self::zeroed(context, purpose, factors)
    }

    /// The address of byte `at`. Fails if the allocation belongs to another device than that of
    /// `context`.
    fn locate(&self, context: &Self::Context, at: usize) -> Result<Self::Address>;

    /// Overwrites the bytes from `at` on, and waits until the device has them.
    fn put(&mut self, at: usize, bytes: &[u8]) -> Result<()>;

    /// The padded width of a row of `width` numbers.
    fn stride(width: usize) -> usize {
        width.checked_next_multiple_of(Self::ROW_STEP).unwrap_or(usize::MAX)
    }
}
