//! Runs language models inside your async service, with a scheduler that you program.
//!
//! ```no_run
//! use futures::StreamExt;
//! use laneway::{Limits, Loader, Message, Tokens, policies};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let model = Loader::new("ibm-granite/granite-3.1-1b-a400m-instruct").load()?;
//! let (engine, driver) = model.start(policies::load("default")?, Limits::default())?;
//! smol::spawn(driver).detach(); // or tokio::spawn
//!
//! smol::block_on(async {
//!     let request = engine.chat_async([Message::user("Why is the sky blue?")]).await?;
//!     let mut answer = engine.submit(request.max_tokens(Tokens(200)))?;
//!     while let Some(delta) = answer.next().await {
//!         print!("{}", delta?.text);
//!     }
//!     Ok(())
//! })
//! # }
//! ```
//!
//! - [`Loader`] finds a model and puts it on a device.
//! - [`TextEngine`] takes chats, text or token ids, and gives an [`Answer`]: a stream of text.
//!   A [`Chat`] may offer [`Tool`]s, and hold its reply to a [`Grammar`].
//! - [`Engine`] is the scheduler underneath. It runs any [`Backend`], and an [`Adapter`] makes one
//!   from your own model's `forward` function.
//! - [`policies`] has the rules that decide who computes when, and [`Policy`] is how to add one.
//!
//! The root holds what a service and a rule need. The less common types are in [`policy`], [`backend`],
//! `device` and [`error`].
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `text` | `TextEngine` and `Tokenizer`, over any back end |
//! | `models` | `Loader` and `Model`. Each device turns this on |
//! | `cpu` | The CPU device |
//! | `cuda` | The CUDA device. CUDA is loaded at run time, so this builds and runs without it |
//! | `hip` | The HIP device. It links ROCm |
//! | `sycl` | The SYCL device. It needs Intel's DPC++ compiler and oneMKL |
//! | `conformance` | `FoundDevice::test`: the checks that every device must pass |
//! | `hub` | Models by name from the Hugging Face hub. It brings in HTTP and tokio |
//! | `server` | `server`: OpenAI's and Anthropic's routes for your axum app. It brings them in too |
//! | `tower` | `EngineService`: an engine as a `tower::Service` |
//!
//! `cpu`, `cuda` and `hub` are on by default. With no feature it is the engine and the policies,
//! which is all that a crate of rules needs.

#![forbid(unsafe_code)]

pub mod backend;
#[cfg(feature = "models")]
pub mod device;
pub mod error;
#[cfg(feature = "models")]
mod hardware;
#[cfg(feature = "hub")]
mod hub;
#[cfg(feature = "models")]
mod load_error;
#[cfg(feature = "models")]
mod loader;
#[cfg(feature = "models")]
mod locate;
#[cfg(feature = "models")]
mod model;
pub mod policy;
#[cfg(feature = "models")]
mod progress;
#[cfg(feature = "tower")]
mod service;
#[cfg(feature = "models")]
mod template_file;
#[cfg(feature = "models")]
mod watcher;

// Units.
pub use laneway_core::{Bytes, Pages, RequestId, Rows, Time, TokenId, Tokens};
// Requests, and how they end.
pub use laneway_core::{
    Constraint, ConstraintError, Failure, Fault, Finish, Picture, Refusal, Request, Sampling,
    Scoring, Token,
};
// The `Policy` trait, and the types in its questions and answers.
pub use laneway_core::{
    Admit, Basis, Boundary, Compose, Cut, Displace, Draft, Event, Job, Lane, Limit, Occasion, Pace,
    Pause, Phase, Policy, Purpose, Question, Questions, Rules, Settings, Share, Span, Term, Terms,
    View, Work,
};
// What a back end declares and is given.
pub use laneway_core::{Capabilities, LinearCosts, Piece, Step};
#[cfg(feature = "cpu")]
pub use laneway_cpu::Isa;
pub use laneway_engine::{
    Adapter, Arrival, Backend, Builder, Charge, Decode, Driver, Engine, Error, Health, Place,
    Progress, Read, ReadHandle, Report, Room, Sampled, Sampler, Shutdown, Worker, async_trait,
};
#[doc(inline)]
pub use laneway_policies as policies;
#[cfg(feature = "server")]
#[doc(inline)]
pub use laneway_server as server;
#[cfg(feature = "text")]
pub use laneway_text::{
    Answer, Delta, EncodedRows, Message, Part, PictureFile, Role, TextEngine, TextError, Tokenizer,
};
#[cfg(feature = "text")]
pub use laneway_text::{
    CallDelta, Chat, Grammar, Tool, ToolCall, ToolChoice, schemars, serde_json,
};
#[cfg(feature = "tower")]
pub use service::EngineService;
#[cfg(feature = "models")]
pub use {
    hardware::{DeviceChoice, FoundDevice, LayerSplit, devices},
    laneway_models::{ExpertReport, Limits, ModelBackend},
    load_error::LoadError,
    loader::Loader,
    locate::locate,
    model::{Model, Weights},
    progress::LoadProgress,
};
