//! Constrained answers match their grammar, however the engine runs them.

mod generator;
mod languages;
mod refusals;
mod rig;
mod same_answer;
mod valid;
