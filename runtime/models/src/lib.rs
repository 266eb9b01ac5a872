//! Checkpoints and architectures: a Laneway back end over any device.
//!
//! A [`Checkpoint`] is weights on disk, or random ones. Loaded onto a
//! [`Device`](laneway_device::Device) it is a [`Model`], which gives a [`ModelBackend`] for an
//! engine, or a [`Probe`] for raw logits. A [`Split`] spreads its layers over several devices.
//!
//! ```no_run
//! use laneway_models::{Checkpoint, Limits, Model, ModelBackend, ModelError};
//!
//! fn open(device: impl laneway_device::Device) -> Result<ModelBackend, ModelError> {
//!     let checkpoint = Checkpoint::open("models/granite")?;
//!     let model = Model::load(device, &checkpoint, |at| eprintln!("{} of {}", at.done, at.total))?;
//!     model.backend(Limits::default().slots(8))
//! }
//! ```

// How the modules fit: an architecture reads a config into a `spec`, whose `blocks` emit tensors
// and operations into the `decoder`'s `blueprint`. `placement` checks that a stage fits its device,
// `weights` loads it, `forward` runs its program, and `backend` gives it an engine's steps.

#![forbid(unsafe_code)]

mod architectures;
mod backend;
mod blocks;
mod blueprint;
mod checkpoint;
mod config;
mod decoder;
mod error;
mod forward;
mod host_memory;
mod json;
mod lane;
mod manifest;
mod model;
mod ngrams;
mod offload;
mod placement;
mod probe;
mod ring;
mod samplers;
mod score;
mod spec;
mod split;
mod target;
mod transfer;
mod vision;
mod weights;

pub use backend::{DataSheet, Estimate, Limits, ModelBackend, StageCounts, StageMemory};
pub use checkpoint::Checkpoint;
pub use config::Config;
pub use error::ModelError;
pub use model::Model;
pub use offload::{ExpertMeter, ExpertReport};
pub use probe::Probe;
#[doc(hidden)]
pub use spec::Shape;
pub use split::{Split, SplitModel};
pub use weights::Progress;
