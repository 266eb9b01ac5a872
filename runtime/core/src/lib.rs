//! Laneway's scheduler as a pure state machine.
//!
//! The [`Scheduler`] is told what has happened, asks a [`Policy`] for advice, and gives [`Order`]s.
//! It has no I/O, clock or thread, so the same inputs always give the same run.
//!
//! To *read* a prompt is to prefill it. A *stream* is a request that is decoding, a *row* is one
//! token position in a step, and a step's *fence* is the moment when it is done.

#![forbid(unsafe_code)]

mod capabilities;
mod constraint;
mod coordinates;
mod cost;
mod encoder;
mod ending;
mod event;
mod expert_counts;
mod fit;
mod free_list;
mod id_map;
mod invariant;
mod memory;
mod picture;
pub mod plan;
mod policy;
mod positions;
mod receipt;
mod recurrence;
mod reply_format;
mod request;
mod sampler;
mod sampling;
mod scheduler;
mod scoring;
mod split_mix;
mod step;
#[cfg(test)]
mod tests;
mod tile_work;
pub mod unicode;
mod units;
mod view;

pub use capabilities::{Capabilities, Lanes, Lookup, Stage};
pub use constraint::{Constraint, ConstraintError, SharedConstraint};
pub use cost::{CostModel, LinearCosts, Supply, Work};
pub use encoder::{Encoder, EncoderTask, Encoding};
pub use ending::{Ending, Failure, Fault, Finish, NoToken, Refusal, panic_message};
pub use event::{Awaited, Event, Observer, Opinion, Wait};
pub use expert_counts::ExpertCounts;
pub use id_map::IdMap;
pub use invariant::{Correction, Ejection, Invariant, Offence};
pub use picture::{Picture, PictureContent, PictureFlaw};
pub use policy::{
    Admit, Advice, Attribute, Basis, Compose, Condition, Cut, Displace, Limit, Mark, Occasion,
    Pace, Pause, Policy, Promise, Purpose, Quantity, Question, Questions, Rules, Share, Span, Term,
    Terms, Threshold,
};
pub use positions::positions;
pub use receipt::Receipt;
pub use recurrence::{Boundary, Landmark, Recurrence, Snapshot, StateAccess, States};
pub use reply_format::{ReplyFormat, ToolReader};
pub use request::{Request, Sampled, Token};
pub use sampler::{Draw, Drawn, Sampler};
pub use sampling::{LogitsHook, Sampling};
pub use scheduler::{Change, Order, Scheduler, Settings, ZeroCapacity};
pub use scoring::Scoring;
pub use split_mix::SplitMix;
pub use step::{Lane, Piece, ScoredRow, Staging, Step};
pub use tile_work::{EncoderPart, TileWork};
pub use units::{
    Bytes, PageId, Pages, RequestId, Rows, SlotId, StateId, StepId, Time, TokenId, Tokens,
};
pub use view::{Draft, Job, Memory, Phase, View};
