//! Laneway's read and decode futures, and the driver that polls them.
//!
//! An [`Engine`] takes requests in token ids, and its [`Driver`] runs them on a [`Backend`]. The
//! crate spawns no task and names no executor. To follow one request, read `engine.rs` (the
//! submit), `driver.rs` (the loop around the scheduler), `task.rs` (the request's life) and
//! `output.rs` (the tokens' way to the caller).

#![forbid(unsafe_code)]

mod adapter;
mod arrival;
mod backend;
mod budget;
mod builder;
mod clock;
mod decode;
mod driver;
mod engine;
mod error;
mod footprint;
mod guess;
mod health;
mod inbox;
mod meter;
mod notice;
mod output;
mod place;
mod read;
mod report;
mod ring;
mod semaphore;
mod span;
mod stalls;
mod task;
mod worker;

pub use adapter::Adapter;
pub use arrival::Arrival;
pub use async_trait::async_trait;
pub use backend::Backend;
pub use budget::Charge;
pub use builder::Builder;
pub use clock::{Clock, SystemClock};
pub use decode::Decode;
pub use driver::Driver;
pub use engine::Engine;
pub use error::Error;
pub use guess::Guesser;
pub use health::{Health, Shutdown};
pub use laneway_core::{Sampled, Sampler};
pub use place::{Place, Room};
pub use read::{Progress, Read, ReadHandle};
pub use report::Report;
pub use ring::UploadRing;
pub use worker::Worker;
