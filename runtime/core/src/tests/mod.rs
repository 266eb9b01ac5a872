//! Tests that drive the scheduler directly, with no engine. Each file covers one topic, and each
//! test lists the steps that it expects.

mod admission;
mod advice;
mod batching;
mod by_layers;
mod constraints;
mod displacement;
mod encoding;
mod endings;
mod following;
mod giving_way;
mod guard;
mod guessing;
mod lanes;
mod plans;
mod preemption;
mod prefixes;
mod rig;
mod ring;
mod rules;
mod slicing;
mod snapshots;
mod starvation;
mod state_model;
mod states;
mod values;
