//! A Laneway back end in virtual time.
//!
//! The real engine runs on a [`Sim`]. Its steps take the time that a cost model predicts, and its
//! tokens are a hash of what the KV pages and recurrent states hold, so a wrong page, a stale state
//! or a skipped row changes the answer. The simulator checks every step, and keeps each
//! [`Violation`]. A [`Profile`] makes it stand for a real machine, a [`Mishap`] injects a fault,
//! and a planted [`Bug`] shows that a test can fail.
//!
//! ```
//! use futures::{TryStreamExt, join};
//! use laneway_core::{Capabilities, Request, Tokens};
//! use laneway_engine::Engine;
//! use laneway_sim::Sim;
//!
//! let sim = Sim::new(Capabilities::new(1000, Tokens(4096)));
//! let (engine, driver) = Engine::builder(sim.clone()).build()?;
//! let request = Request::new([5, 6, 7]).max_tokens(Tokens(3));
//! let expected = sim.answer(&request);
//!
//! let client = async move { engine.submit(request)?.await?.map_ok(|it| it.id).try_collect().await };
//! let (answer, ()): (Result<Vec<_>, _>, _) = sim.block_on(async { join!(client, driver) })?;
//! assert_eq!(answer?, expected);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod arrival;
mod backend;
mod bug;
mod cache;
mod clock;
mod device;
mod experts;
mod findings;
mod jitter;
mod judge;
mod mishap;
mod model;
mod pipeline;
mod profile;
mod routing;
mod setup;
mod sharing;
mod speeds;
mod timing;

pub use backend::Sim;
pub use bug::Bug;
pub use clock::{Deadlock, VirtualClock};
pub use experts::Experts;
pub use findings::{Tally, Violation};
#[doc(hidden)]
pub use judge::run_is_full;
pub use mishap::Mishap;
pub use profile::{Measurements, Profile, ProfileError};
pub use timing::{Stopwatch, Timing};
#[doc(hidden)]
pub use {cache::ExpertReplay, laneway_offload::Move};
