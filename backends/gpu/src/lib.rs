//! The host logic that Laneway's CUDA and HIP devices share.
//!
//! A [`Gpu`] is a complete [`Device`](laneway_device::Device) on top of one vendor's [`Driver`]. It
//! lays out the weights, and turns each operation into kernel launches. To run a model, use
//! `laneway-cuda` or `laneway-hip`.
//!
//! Each lane has its own GPU stream. A read that runs while requests decode is confined to about
//! nine tenths of the multiprocessors, because priority alone doesn't get a decode step past a long
//! kernel.

#![allow(unsafe_code)]

mod blas;
mod buffers;
mod call;
mod device;
pub mod driver;
mod handles;
#[cfg(feature = "hooks")]
mod hooks;
mod kernel_cache;
mod layout;
mod modules;
mod packed;
mod queue;
mod rtc;
mod slots;
pub mod storage;
mod store;
mod weights;

pub use buffers::Pinned;
pub use device::Gpu;
pub use driver::Driver;
pub use queue::GpuQueue;
pub use storage::{Cache, Hidden, Operand, Vector};
pub use store::{Slab, Stored};
pub use weights::{Experts, Matrix};

/// Returns [`BadArguments`](laneway_device::DeviceError::BadArguments) unless a condition holds.
macro_rules! require {
    ($condition:expr, $($cause:tt)+) => {
        laneway_device::check::that($condition, || format!($($cause)+))?
    };
}
use require;
