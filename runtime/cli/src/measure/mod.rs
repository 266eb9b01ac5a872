//! Times reads, decoding and stalls through the engine's public API, as a user would see them.

mod prompt;
mod stall;
mod streams;
mod turns;

use std::ops::Range;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use futures::future::{Either, select};
use laneway::policies::Source;
use laneway::{Decode, Engine, Progress, Request, TokenId, Tokens};
pub use prompt::Prompt;
use smol::Timer;
pub use stall::{Phase, ReadOrder, Stall};
use streams::Streams;
pub use turns::Turns;

use crate::bars::TICK;

/// The name of the [`text_only`] policy in tables.
pub const TEXT_ONLY: &str = "text only";

/// An event during a measurement, for a live display such as the demo's.
pub enum Event {
    /// A stall measurement has entered this phase.
    Phase(Phase),
    /// How much of the long prompt has been read.
    Read(Progress),
    /// A stream has a new token.
    Token { stream: usize, id: TokenId },
}

/// Sends `prompt` with a new cache salt, so that none of it is cached. Returns the span from
/// sending it to its first token.
pub async fn first_token(
    engine: &Engine,
    prompt: &Prompt,
    watch: &impl Fn(Event),
) -> Result<Range<Instant>> {
    let sent = send(engine, prompt, &new_salt(), Tokens(1), watch).await?;
    let cached = sent.decode.cached();
    ensure!(cached == Tokens::ZERO, "the prefix cache supplied part of a timed prompt");
    Ok(sent.wait)
}

/// A request whose first token has come.
struct Sent {
    /// The span from just before the prompt's pictures were decoded to its first token.
    wait: Range<Instant>,
    first: TokenId,
    decode: Decode,
}

async fn send(
    engine: &Engine,
    prompt: &Prompt,
    salt: &str,
    answer: Tokens,
    watch: &impl Fn(Event),
) -> Result<Sent> {
    let start = Instant::now();
    let mut read = engine.submit(prompt.request(salt).await?.max_tokens(answer))?;
    let mut decode = loop {
        match select(&mut read, Timer::after(TICK)).await {
            Either::Left((decode, _)) => break decode?,
            Either::Right(_) => watch(Event::Read(read.progress())),
        }
    };
    let first = decode.try_next().await?.context("a read ended without a token")?.id;
    Ok(Sent { wait: start..Instant::now(), first, decode })
}

/// A policy that reads text beside the streams, but blocks them while a prompt with a picture is
/// read.
pub fn text_only() -> Source {
    Source::new("policy", include_str!("text_only.lane"))
}

/// Decodes all of `requests` together for `tokens` tokens each, and returns the mean seconds
/// between two tokens of a stream.
pub async fn decode_step(engine: &Engine, requests: &[Request], tokens: usize) -> Result<f64> {
    let mut streams = Streams::start(engine, requests, &drop)?;
    let start = streams.settle().await?;
    streams.run_until(tokens + 1, start).await?;
    let spans = streams.times_after(start).map(|times| times[tokens] - times[0]);
    Ok(spans.map(|span| span.as_secs_f64()).sum::<f64>() / (requests.len() * tokens) as f64)
}

/// The length of `span`, in seconds.
pub fn seconds(span: &Range<Instant>) -> f64 {
    (span.end - span.start).as_secs_f64()
}

/// The median of `values`, which must not be empty.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

/// A cache salt that no other request has.
fn new_salt() -> String {
    fastrand::u128(..).to_string()
}
