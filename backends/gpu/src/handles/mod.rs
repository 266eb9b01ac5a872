//! Types that own a driver's handles, and free them when dropped. Only this module makes the
//! driver's unsafe calls.

mod backlog;
mod context;
mod mapping;
mod memory;
mod module;
mod owned;
mod stream;

pub use context::Context;
pub use mapping::PinnedMapping;
pub use memory::{Buffer, HostArray};
pub use module::Module;
pub use stream::{Event, GpuStream};
