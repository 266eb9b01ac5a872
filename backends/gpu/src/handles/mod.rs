//! Owners for a driver's handles. Nothing outside this module calls the driver unsafely.

mod backlog;
mod context;
mod locked;
mod memory;
mod module;
mod stream;

pub use context::Context;
pub use locked::Locked;
pub use memory::{Buffer, HostWords};
pub use module::{Argument, Module};
pub use stream::{Event, Stream};
