//! Runs Laneway's models on an NVIDIA GPU of compute capability 8.0 or later.
//!
//! The driver and NVRTC are loaded at run time and the kernels are compiled then, so one binary
//! serves machines with and without a GPU.
//!
//! ```
//! use laneway_cuda::Cuda;
//! use laneway_device::Device;
//!
//! match Cuda::new(0, false) {
//!     Ok(gpu) => println!("running on {}", gpu.info().name),
//!     Err(why) => println!("{why}"),
//! }
//! ```
//!
//! Each lane has a stream. A read that runs beside streams is confined to about seven eighths of
//! the multiprocessors, because priority alone doesn't get a decode step past a long kernel.

#![allow(unsafe_code)]

mod buffers;
mod device;
mod driver;
mod queue;
mod weights;

pub use buffers::{Cache, Hidden, Operand, Pinned};
pub use device::Cuda;
pub use queue::CudaQueue;
pub use weights::{Experts, Gated, Matrix, Vector};

/// Returns [`BadArguments`](laneway_device::DeviceError::BadArguments) unless a condition holds.
macro_rules! require {
    ($condition:expr, $($cause:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(laneway_device::DeviceError::BadArguments(format!($($cause)+)));
        }
    };
}
use require;
