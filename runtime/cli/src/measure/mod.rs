//! Times reads, decoding and stalls from where a user stands: at the engine's public API.

mod stall;
mod streams;

use std::ops::Range;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use futures::future::{Either, select};
use laneway::{Engine, Progress, Request, TokenId, Tokens};
use smol::Timer;
pub use stall::{Phase, Stall};
use streams::Streams;

use crate::bars::TICK;

/// What happens during a measurement, for those who show it.
pub enum Event {
    /// A stall's measurement has come to this.
    Phase(Phase),
    /// The long prompt is read this far.
    Read(Progress),
    /// A stream has a new token.
    Token { stream: usize, id: TokenId },
}

/// When `request` was sent, and when its first token came.
pub async fn first_token(
    engine: &Engine,
    request: &Request,
    watch: &impl Fn(Event),
) -> Result<Range<Instant>> {
    let request = uncached(request).max_tokens(Tokens(1));
    let sent = Instant::now();
    let mut read = engine.submit(request)?;
    let mut decode = loop {
        match select(&mut read, Timer::after(TICK)).await {
            Either::Left((decode, _)) => break decode?,
            Either::Right(_) => watch(Event::Read(read.progress())),
        }
    };
    ensure!(decode.cached() == Tokens::ZERO, "the prefix cache supplied part of a timed prompt");
    decode.try_next().await?.context("a read ended without a token")?;
    Ok(sent..Instant::now())
}

/// The seconds between one stream's tokens while all of `requests` decode, over `tokens` of each.
pub async fn decode_step(engine: &Engine, requests: &[Request], tokens: usize) -> Result<f64> {
    let mut streams = Streams::start(engine, requests, &drop)?;
    let start = streams.settle().await?;
    streams.run_until(tokens + 1, start).await?;
    let spans = streams.times_after(start).map(|times| times[tokens] - times[0]);
    Ok(spans.map(|span| span.as_secs_f64()).sum::<f64>() / (requests.len() * tokens) as f64)
}

/// The seconds that `span` lasts.
pub fn seconds(span: &Range<Instant>) -> f64 {
    (span.end - span.start).as_secs_f64()
}

/// The middle one of `values`, or the mean of the middle two. There must be some.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

/// A copy that shares no cached pages with any other request, so that all of it is read.
fn uncached(request: &Request) -> Request {
    request.clone().cache_salt(fastrand::u128(..).to_string())
}
