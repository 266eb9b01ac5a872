//! The host logic that Laneway's CUDA and HIP devices share.
//!
//! A [`Gpu`] is a whole [`Device`](laneway_device::Device) over one vendor's [`Driver`]. It lays
//! out the weights, checks each operation's arguments and launches the kernels. To run a model, use
//! `laneway-cuda` or `laneway-hip`.
//!
//! Each lane has a stream. A read that runs beside streams is confined to about nine tenths of the
//! multiprocessors, because priority alone doesn't get a decode step past a long kernel.

#![allow(unsafe_code)]

mod blas;
mod buffers;
mod device;
pub mod driver;
mod handles;
pub mod host;
mod kernel_cache;
mod layout;
mod parts;
mod programs;
mod queue;
mod slots;
mod store;
mod weights;

pub use buffers::Pinned;
pub use device::Gpu;
pub use driver::Driver;
pub use host::{Cache, Hidden, Operand, Vector};
pub use queue::GpuQueue;
pub use store::{Slab, Stored};
pub use weights::{Experts, Gated, Matrix};

/// Returns [`BadArguments`](laneway_device::DeviceError::BadArguments) unless a condition holds.
macro_rules! require {
    ($condition:expr, $($cause:tt)+) => {
        laneway_device::check::that($condition, || format!($($cause)+))?
    };
}
use require;
