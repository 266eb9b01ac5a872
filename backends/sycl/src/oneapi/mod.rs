//! The SYCL device itself, which needs Intel's toolchain to build.

mod buffers;
mod device;
mod driver;
#[cfg(feature = "hooks")]
mod hooks;
mod native;
mod queue;
mod shared;
mod weights;

pub use buffers::{Cache, Hidden, Operand, Pinned};
pub use device::Sycl;
pub(crate) use driver::search;
pub use queue::SyclQueue;
pub use weights::{Experts, Matrix, Vector};
