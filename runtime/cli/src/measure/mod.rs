//! Times reads, decoding and stalls from where a user stands: at the engine's public API.

mod prompt;
mod stall;
mod streams;
mod turns;

use std::ops::Range;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use futures::future::{Either, select};
use laneway::{Decode, Engine, Progress, Request, Rules, TokenId, Tokens, policies};
pub use prompt::Prompt;
use smol::Timer;
pub use stall::{Order, Phase, Stall};
use streams::Streams;
pub use turns::Turns;

use crate::bars::TICK;

/// What tables call [`text_only`].
pub const TEXT_ONLY: &str = "text only";

/// What happens during a measurement, for those who show it.
pub enum Event {
    /// A stall's measurement has come to this.
    Phase(Phase),
    /// The long prompt is read this far.
    Read(Progress),
    /// A stream has a new token.
    Token { stream: usize, id: TokenId },
}

/// When `prompt` was sent, and when its first token came. None of it comes from a cache.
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
    /// From before its pictures were decoded.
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

/// The policy that reads text beside the streams, and makes them wait for a picture.
pub fn text_only() -> Result<Rules> {
    Ok(policies::parse(include_str!("text_only.lane"))?)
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

/// A cache salt that no other request has.
fn new_salt() -> String {
    fastrand::u128(..).to_string()
}
