//! The expert cache on a real device, for a model whose experts don't all fit there.
//!
//! `laneway-offload` decides what moves where, and the device makes the copies. This joins the two:
//!
//! - a [`Budget`] works out how many expert slots fit in a given amount of memory;
//! - an [`ExpertCache`] is what a stage's two lanes share: the slab and the planner's record of it;
//! - an [`ExpertExecutor`] carries out the planner's moves on one lane's queue.

mod budget;
mod cache;
mod executor;

pub use laneway_offload::ExpertReport;

pub(crate) use self::budget::Budget;
pub(crate) use self::cache::ExpertCache;
pub use self::cache::ExpertMeter;
pub(crate) use self::executor::{ExpertExecutor, lent};
