//! SYCL's devices, queues and memory, as types that clean up after themselves.
//!
//! oneapi-rs names the devices. Queues and memory come from the sycl-rs-sys under it, because its
//! own end the process when an allocation fails, and hide the handle that oneMKL needs.

mod card;
mod context;
mod memory;
mod stream;

pub use card::{Card, search};
pub use context::Context;
pub use memory::{Buffer, Number, Place};
pub use stream::{Event, Stream};
