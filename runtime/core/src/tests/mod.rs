//! The scheduler, driven by hand. Each file is one hazard, and each test spells out its steps.

mod admission;
mod advice;
mod batching;
mod by_layers;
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
mod starvation;
mod values;
