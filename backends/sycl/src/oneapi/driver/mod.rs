//! SYCL's devices, queues and memory, as types that clean up after themselves.
//!
//! Devices are described through oneapi-rs. Queues and memory come from sycl-rs-sys, the crate
//! below it, because oneapi-rs ends the process when an allocation fails, and hides the handle that
//! oneMKL needs.

mod card;
mod context;
mod memory;
mod stream;

pub use card::{Card, search};
pub use context::Context;
pub use laneway_gpu::driver::Location;
pub use memory::{Buffer, Number};
pub use stream::{Event, SyclStream};
