//! Runs Laneway's models on an AMD GPU, through HIP.
//!
//! The crate is empty without its `rocm` feature, which links ROCm's `libamdhip64` and `libhiprtc`.
//! The kernels are CUDA's, compiled at run time, with plain arithmetic in place of tensor cores.
//!
//! ```
//! # #[cfg(feature = "rocm")] {
//! use laneway_device::Device;
//! use laneway_hip::Hip;
//!
//! match Hip::new(0) {
//!     Ok(gpu) => println!("running on {}", gpu.info().name),
//!     Err(why) => println!("{why}"),
//! }
//! # }
//! ```
//!
//! It has not run on an AMD GPU, only through stand-ins for ROCm's runtime.
//!
//! This crate holds the calls to AMD's libraries. The rest is in `laneway-gpu`.

#![cfg(feature = "rocm")]
#![allow(unsafe_code)]

mod card;
mod compiler;
mod driver;
mod mask;
mod runtime;
mod status;

pub use driver::HipDriver;

/// One AMD GPU.
pub type Hip = laneway_gpu::Gpu<HipDriver>;
