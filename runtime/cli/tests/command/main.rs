//! Runs the `laneway` binary as a user would, on a tiny model with random weights.

mod bench;
mod demo;
#[cfg(feature = "hub")]
mod hub;
#[cfg(feature = "hub")]
mod real;
mod run;
mod tiny;
