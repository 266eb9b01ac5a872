//! The expert cache, for a model whose experts don't all fit its device.
//!
//! The plans are the core's and the copies are the device's. This puts the two together:
//!
//! - a [`Budget`] divides the memory into cached slots and a ring for each lane;
//! - an [`ExpertCache`] is what a stage's lanes share: the slab, and which expert is where;
//! - a [`Walker`] gets one lane's experts to its rows, layer by layer;
//! - `Misses` divides a decode step's absent experts between the link and the host's cores.

mod budget;
mod cache;
mod itinerary;
mod misses;
mod report;
mod staging;
mod walker;

pub(crate) use self::budget::Budget;
pub(crate) use self::cache::ExpertCache;
pub use self::report::{ExpertMeter, ExpertReport};
pub(crate) use self::walker::{Pass, Walker};
