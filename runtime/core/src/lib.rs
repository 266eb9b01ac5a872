//! Laneway's scheduler as a pure state machine.

#![forbid(unsafe_code)]

mod capabilities;
mod cost;
mod ending;
pub mod plan;
mod request;
mod sampling;
mod setters;
mod step;
mod units;

pub use capabilities::{Capabilities, Lanes, Stage};
pub use cost::{CostModel, LinearCosts, Work};
pub use ending::{Ending, Failure, Fault, Finish, Refusal};
pub use request::{Picture, Request, Token};
pub use sampling::Sampling;
pub use step::{Lane, Piece, Step};
pub use units::{Bytes, PageId, Pages, RequestId, Rows, SlotId, StepId, Time, TokenId, Tokens};
