//! The host's side of any device that is driven by address: its buffers, and the checks on them.
//!
//! Kernels follow their addresses without looking, so every size is checked here first. [`Gpu`]
//! uses this module, and so does `laneway-sycl`, whose kernels and allocations are its own.
//!
//! [`Gpu`]: crate::Gpu

mod buffers;
mod cache;
mod checks;
mod weights;

use std::fmt::Debug;
use std::sync::Arc;

use laneway_device::Result;

pub use self::buffers::{Grid, Hidden, Operand};
pub use self::cache::Cache;
pub use self::checks::{Attending, Checks, RowWise};
pub use self::weights::{Matrix, Vector};
pub(crate) use self::weights::{pack_rows, rows_of};
pub use crate::queue::{Sizes, Step};

/// An allocation on a device, and the layout that the device's kernels expect in it.
pub trait Memory: Debug + Sized {
    /// The open device.
    type Context;
    /// What a kernel is given to find its numbers.
    type Address: Copy + Debug;

    /// A row takes a multiple of this many numbers. Those past its width are zero.
    const ROW_STEP: usize;
    /// A matrix of weights takes a multiple of this many rows, likewise.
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

    /// Likewise, for bytes that may hold anything, and that may cost nothing until they are written.
    fn sparse(
        context: &Arc<Self::Context>,
        purpose: &'static str,
        factors: &[usize],
    ) -> Result<Self> {
        Self::zeroed(context, purpose, factors)
    }

    /// The address of its byte `at`, if it belongs to the device of `context`.
    fn locate(&self, context: &Self::Context, at: usize) -> Result<Self::Address>;

    /// Overwrites its bytes from `at` on, and waits until they have arrived.
    fn put(&mut self, at: usize, bytes: &[u8]) -> Result<()>;

    /// All its bytes.
    fn get(&self) -> Result<Vec<u8>>;

    /// How many numbers apart rows of `width` lie.
    fn stride(width: usize) -> usize {
        width.checked_next_multiple_of(Self::ROW_STEP).unwrap_or(usize::MAX)
    }
}

/// Within an `impl Device`, defines the types that [`host`](crate::host) has and their constructors.
/// The device keeps the [`Memory::Context`] of `$memory` in a field named `context`.
#[macro_export]
macro_rules! host_allocations {
    ($memory:ty) => {
        type Matrix = $crate::host::Matrix<$memory>;

        fn matrix(&self, parts: &[Tensor<'_>]) -> Result<Self::Matrix> {
            Self::Matrix::new(&self.context, parts)
        }

        $crate::host_allocations!($memory, except Matrix);
    };
    ($memory:ty, except Matrix) => {
        type Vector = $crate::host::Vector<$memory>;
        type Cache = $crate::host::Cache<$memory>;
        type Hidden = $crate::host::Hidden<$memory>;
        type Operand = $crate::host::Operand<$memory>;

        fn vector(&self, values: &[f32]) -> Result<Self::Vector> {
            Self::Vector::new(&self.context, values)
        }

        fn cache(&self, shape: &Shape, pages: Pages) -> Result<Self::Cache> {
            Self::Cache::new(&self.context, shape, pages)
        }

        fn most_pages(&self, shape: &Shape) -> Pages {
            Self::Cache::most_pages(&self.context, shape)
        }

        fn hidden(&self, rows: Rows, width: usize) -> Result<Self::Hidden> {
            Self::Hidden::new(&self.context, rows, width)
        }

        fn operand(&self, rows: Rows, width: usize) -> Result<Self::Operand> {
            Self::Operand::new(&self.context, rows, width)
        }
    };
}
