//! The routes, over a model that is a plain `forward` function.

mod answers;
mod callers;
mod cors;
mod cross_site;
mod disconnects;
mod failures;
mod intake;
mod keys;
mod limits;
mod prompts;
mod refusals;
mod request_ids;
mod rig;
