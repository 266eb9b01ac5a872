//! Runs Laneway's models on a SYCL device: an Intel GPU, or any x86 processor through Intel's
//! OpenCL runtime. It has been run only on a processor.
//!
//! The device is `Sycl`, behind the `oneapi` feature, which needs Intel's DPC++ compiler and
//! oneMKL. Without it this crate builds anywhere, and [`devices`] says what is missing.
//!
//! ```
//! match laneway_sycl::devices() {
//!     Ok(found) => found.iter().for_each(|it| println!("sycl:{} is {}", it.ordinal, it.name)),
//!     Err(why) => println!("{why}"),
//! }
//! ```
//!
//! Each lane has an in-order queue. Matmuls are oneMKL's, and the other kernels are in `native/`.

#![allow(unsafe_code)]

mod found;
#[cfg(feature = "oneapi")]
mod oneapi;

pub use found::{Found, Kind, devices};
#[cfg(feature = "oneapi")]
pub use oneapi::*;
