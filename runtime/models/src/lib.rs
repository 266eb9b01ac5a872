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

#![forbid(unsafe_code)]

mod architectures;
mod backend;
mod checkpoint;
mod config;
mod crossing;
mod error;
mod experts;
mod forward;
mod host_memory;
mod json;
mod manifest;
mod model;
mod probe;
mod ring;
mod room;
mod score;
mod split;
mod vision;
mod weights;

pub use backend::{Limits, ModelBackend, StageCounts, StageMemory};
pub use checkpoint::Checkpoint;
pub use config::Config;
pub use error::ModelError;
pub use experts::{ExpertMeter, ExpertReport};
pub use model::Model;
pub use probe::Probe;
pub use split::{Split, SplitModel};
pub use weights::Progress;
