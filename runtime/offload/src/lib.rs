//! The planner of an expert cache, for a model whose experts don't all fit its device.
//!
//! The planner moves no bytes and reads no clock. It decides which expert goes into which expert
//! slot and when, and returns that as a list of [`Move`]s. A real device and the simulator each
//! carry out the same moves, so they cannot drift apart.
//!
//! Each stage has one [`CacheState`], which its two lanes share, and a [`Planner`] for each lane.
//! Layers are numbered from the stage's first, counting only the layers that have experts.
//!
//! ```
//! use laneway_core::plan::lending::Lending;
//! use laneway_core::{Bytes, Lane, Rows};
//! use laneway_offload::{CacheState, Layout, Move, Placed, Planner, StageStep};
//!
//! // One layer of four experts, with one slot to cache them and one in each lane's ring.
//! let lending = Lending::new(1, Bytes(100), Bytes(0)).experts(1, 4);
//! let layout = Layout::new(lending, 1, 1);
//! let mut cache = CacheState::new(layout, Rows(1024), vec![Bytes(100)], 1e9);
//! let mut planner = Planner::new(Lane::Decode, layout);
//!
//! assert_eq!(planner.begin(&mut cache, &StageStep::whole(Rows(1), 1)), []);
//! // Some experts are absent, so the planner asks for the routes: a row each for experts 0 and 3.
//! assert_eq!(planner.layer(&mut cache, 0), None);
//! let moves = planner.routed_layer(&mut cache, 0, &[1, 0, 0, 1]);
//! let (cached, in_ring) = (Placed { expert: 0, slot: 0 }, Placed { expert: 3, slot: 2 });
//! assert_eq!(moves, [
//!     Move::Upload { layer: 0, placed: cached },
//!     Move::Upload { layer: 0, placed: in_ring },
//!     Move::Run { layer: 0, window: vec![cached, in_ring] },
//! ]);
//! ```

#![forbid(unsafe_code)]

mod cache;
mod cost;
mod host_split;
mod layout;
mod moves;
mod planner;
mod report;
pub mod residency;
mod ring;
mod staging;
mod step;

pub use cache::CacheState;
pub use cost::{Overlap, StreamingCost};
pub use layout::Layout;
pub use moves::{Move, Placed};
pub use planner::Planner;
pub use report::ExpertReport;
pub use step::{Schedule, StageStep, UnfinishedReads};
