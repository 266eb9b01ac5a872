//! Runs Laneway's models on an NVIDIA GPU of compute capability 8.0 or later.
//!
//! The driver and NVRTC are loaded at run time and the kernels are compiled then, so one binary
//! serves machines with and without a GPU.
//!
//! ```
//! use laneway_cuda::Cuda;
//! use laneway_device::Device;
//!
//! match Cuda::new(0) {
//!     Ok(gpu) => println!("running on {}", gpu.info().name),
//!     Err(why) => println!("{why}"),
//! }
//! ```
//!
//! This crate holds the calls to NVIDIA's libraries. The rest is in [`laneway_gpu`].

#![allow(unsafe_code)]

mod api;
mod blas;
mod card;
mod compiler;
mod context;
mod driver;
mod graph;
mod partition;
mod status;

pub use driver::CudaDriver;

/// One NVIDIA GPU. It needs a driver for CUDA 12.5 or later, and an NVRTC that suits both the GPU
/// and that driver.
pub type Cuda = laneway_gpu::Gpu<CudaDriver>;
