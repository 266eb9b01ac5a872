//! What the scheduler remembers between decisions. Each type keeps its own invariants behind
//! private fields, and none of them calls back into the scheduler.

mod chunk;
mod decode_lane;
mod hidden_buffers;
mod idle_watch;
mod read_lane;
mod rings;
mod tile_cache;
mod tile_encoder;
mod wait_queue;

pub(super) use chunk::{Chunk, end_between_pictures};
pub(super) use decode_lane::{DecodeLane, Handles};
pub(super) use idle_watch::{IdleReason, IdleWatch};
pub(super) use read_lane::ReadLane;
pub(super) use rings::Rings;
pub(super) use tile_encoder::TileEncoder;
pub(crate) use tile_encoder::Tiles;
pub(super) use wait_queue::WaitQueue;
