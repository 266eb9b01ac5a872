//! The routes, over a model that is a plain `forward` function.

mod answers;
mod callers;
mod disconnects;
mod failures;
mod limits;
mod refusals;
mod rig;
