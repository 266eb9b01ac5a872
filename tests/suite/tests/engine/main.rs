//! The engine as the host (the program that embeds it) sees it, mostly on the simulated back end.

mod adapter;
mod arrivals;
mod broken_policies;
mod budget;
mod conformance;
mod draws;
mod dropping;
mod executors;
mod failures;
mod guesses;
mod handles;
mod metrics;
mod room;
mod scenarios;
mod shutdown;
mod soak;
mod spans;
mod split;

use std::time::Duration;

use futures::TryStreamExt;
use futures::future::join;
use laneway_core::{Capabilities, Pages, Request, Stage, TokenId, Tokens};
use laneway_engine::{Builder, Engine, Error, Read};
use laneway_sim::Sim;

/// Runs `host` beside the driver, until both are done.
fn drive<T>(sim: &Sim, builder: Builder, host: impl AsyncFnOnce(Engine) -> T) -> T {
    let (engine, driver) = builder.build().unwrap();
    sim.block_on(join(host(engine), driver)).unwrap().0
}

/// Three slots, four layers, and a pool of 96 positions.
fn small() -> Capabilities {
    let capabilities = Capabilities::new(1000, Tokens(4096)).slots(3).stages([Stage::new(4)]);
    capabilities.hidden_buffers(2).page_size(Tokens(4)).pages(Pages(24)).shared_pages(true)
}

/// A request with these lengths of prompt and answer. `text` seeds the prompt's ids, so requests
/// with different values share no prefix.
fn request(text: u32, prompt: u32, answer: u32) -> Request {
    let ids: Vec<_> = (0..prompt).map(|position| (text * 37 + position) % 1000).collect();
    Request::new(ids).max_tokens(Tokens(answer))
}

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

async fn answer(read: Read) -> Result<Vec<TokenId>, Error> {
    read.await?.map_ok(|token| token.id).try_collect().await
}
