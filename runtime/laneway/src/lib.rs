//! Runs language models inside your async service, with a scheduler that you program.

#![forbid(unsafe_code)]

mod device;
mod error;
#[cfg(feature = "hub")]
mod hub;
mod loader;
mod locate;
mod model;
mod progress;

pub use device::{DeviceChoice, UnknownDevice};
pub use error::LoadError;
pub use laneway_device::DeviceError;
pub use laneway_engine::*;
pub use laneway_models::{Config, Limits, ModelBackend, ModelError};
pub use laneway_policies as policies;
pub use laneway_text::{Message, Role, TextError, Tokenizer};
pub use loader::Loader;
pub use locate::locate;
pub use model::{Model, Weights};
pub use progress::LoadProgress;
