//! A set of streams that decode until they are dropped, with the arrival time of each token.

use std::convert::Infallible;
use std::time::Instant;

use anyhow::{Context, Result};
use futures::stream::{self, BoxStream, SelectAll};
use futures::{StreamExt, TryFutureExt};
use laneway::{Engine, Error, Request, Token};

use super::{Event, new_salt};

/// A stream's index, and its next token, or `None` when it has ended.
type Arrival = (usize, Option<Result<Token, Error>>);

pub struct Streams<'a, W> {
    arrivals: SelectAll<BoxStream<'static, Arrival>>,
    /// When each stream's tokens came.
    pub times: Vec<Vec<Instant>>,
    watch: &'a W,
}

impl<'a, W: Fn(Event)> Streams<'a, W> {
    /// Submits `requests`, with their stop tokens removed so that they don't end early.
    pub fn start(engine: &Engine, requests: &[Request], watch: &'a W) -> Result<Self> {
        let mut arrivals = SelectAll::new();
        for (index, request) in requests.iter().enumerate() {
            let request = request.clone().cache_salt(new_salt()).stop_tokens([]);
            let tokens = engine.submit(request)?.try_flatten_stream();
            let then_end = tokens.map(Some).chain(stream::iter([None]));
            arrivals.push(then_end.map(move |token| (index, token)).boxed());
        }
        Ok(Self { arrivals, times: vec![Vec::new(); requests.len()], watch })
    }

    /// Waits until every prompt has been read and every stream is decoding, and returns that time.
    pub async fn settle(&mut self) -> Result<Instant> {
        while self.times.iter().any(|times| times.len() < 2) {
            self.advance().await?;
        }
        Ok(Instant::now())
    }

    /// Waits until every stream has had `tokens` tokens after `start`.
    pub async fn run_until(&mut self, tokens: usize, start: Instant) -> Result<()> {
        while self.times_after(start).any(|times| times.len() < tokens) {
            self.advance().await?;
        }
        Ok(())
    }

    /// Takes the streams' tokens until this future is dropped.
    pub async fn run(&mut self) -> Result<Infallible> {
        loop {
            self.advance().await?;
        }
    }

    /// For each stream, the times of its tokens that came after `start`.
    pub fn times_after(&self, start: Instant) -> impl Iterator<Item = &[Instant]> {
        self.times.iter().map(move |times| &times[times.partition_point(|&at| at <= start)..])
    }

    /// Waits for the next token of any stream. A stream that ends is an error, because the others
    /// would then look faster and their pauses shorter.
    async fn advance(&mut self) -> Result<()> {
        let arrival = self.arrivals.next().await.and_then(|(stream, token)| Some((stream, token?)));
        let (stream, token) = arrival.context(
            "a stream filled the context or the KV pool before the measurement ended: \
             ask for fewer tokens, or raise --kv-tokens",
        )?;
        self.times[stream].push(Instant::now());
        (self.watch)(Event::Token { stream, id: token?.id });
        Ok(())
    }
}
