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

#![allow(unsafe_code)]

#[cfg(feature = "rocm")]
mod card;
#[cfg(feature = "rocm")]
mod compiler;
#[cfg(feature = "rocm")]
mod driver;
#[cfg(any(feature = "rocm", test))]
mod mask;
#[cfg(feature = "rocm")]
mod runtime;
#[cfg(feature = "rocm")]
mod status;

#[cfg(feature = "rocm")]
pub use driver::HipDriver;

/// One AMD GPU.
#[cfg(feature = "rocm")]
pub type Hip = laneway_gpu::Gpu<HipDriver>;
