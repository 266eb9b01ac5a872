//! Laneway's read and decode futures, and the driver that polls them.

#![forbid(unsafe_code)]

mod backend;
mod clock;
mod ring;
mod sampler;

pub use async_trait::async_trait;
pub use backend::Backend;
pub use clock::{Clock, SystemClock};
pub use laneway_core::*;
pub use ring::UploadRing;
pub use sampler::Sampler;
