//! The operations that an accelerator implements to run Laneway's models.
//!
//! A [`Device`] holds weights and buffers, and a [`Queue`] runs one lane's operations on them. The
//! models are written once against these two traits, so a new device gets all of them.
//!
//! # The same answer
//!
//! A device whose [`Info::same_answer`] is set promises that each row's results depend, to the bit,
//! only on that row's own inputs and its request's cached keys and values: not on the other rows,
//! their number, the lane, the number of threads, or which pages hold the cache.

mod batch;
mod batching;
pub mod check;
#[cfg(feature = "conformance")]
pub mod conformance;
mod counts;
mod device;
mod draw;
mod dtype;
mod error;
pub mod groups;
mod guards;
pub mod host;
pub mod quantised;
mod queue;
mod shape;
pub mod slots;
mod tensor;

pub use batch::{Batch, Span};
pub use batching::Batching;
pub use counts::{Counts, Tally};
pub use device::{Device, Info};
pub use draw::{Draw, Drawn};
pub use dtype::Dtype;
pub use error::{DeviceError, Result};
pub use guards::Guards;
pub use laneway_core::plan::uploads::PIECE_WORDS;
pub use laneway_core::{Bytes, Lane, Lanes, Pages, Rows, Tokens};
pub use queue::{Activation, Queue, Target};
pub use shape::{ExpertShape, Heads, Shape, Workspace};
pub use tensor::Tensor;
