//! Measures how much sooner the prefix cache lets a conversation's second turn be answered than its
//! first.

use anyhow::Result;
use futures::TryStreamExt;
use laneway::{Engine, TokenId, Tokens};
use serde::Serialize;

use super::{Prompt, median, new_salt, seconds, send};
use crate::table::{Table, time};

/// The figures of two turns. The times are seconds to the first token.
#[derive(Clone, Serialize)]
pub struct Turns {
    tiles: usize,
    first_tokens: u32,
    first_seconds: f64,
    second_tokens: u32,
    second_cached_tokens: u32,
    second_seconds: f64,
}

impl Turns {
    /// The length of the first answer, and of the question that follows it.
    pub const REPLY_TOKENS: u32 = 32;

    /// Sends `first`, and then a second turn made of `first`, its answer and `question`.
    pub async fn measure(engine: &Engine, first: &Prompt, question: &[TokenId]) -> Result<Self> {
        let salt = new_salt();
        let cold = send(engine, first, &salt, Tokens(Self::REPLY_TOKENS), &drop).await?;
        let rest: Vec<_> = cold.decode.map_ok(|token| token.id).try_collect().await?;
        let news = [&[cold.first], &rest[..], question].concat();
        let second = first.clone().filled(first.len() + Tokens::of(news.len()), news)?;
        let warm = send(engine, &second, &salt, Tokens(1), &drop).await?;
        Ok(Self {
            tiles: first.tiles(),
            first_tokens: first.len().0,
            first_seconds: seconds(&cold.wait),
            second_tokens: second.len().0,
            second_cached_tokens: warm.decode.cached().0,
            second_seconds: seconds(&warm.wait),
        })
    }

    /// The median times of `runs`, which must not be empty, and the fewest cached tokens in any
    /// run.
    pub fn median(runs: &[Self]) -> Self {
        let cached = runs.iter().map(|run| run.second_cached_tokens).min();
        Self {
            first_seconds: median(runs.iter().map(|run| run.first_seconds)),
            second_seconds: median(runs.iter().map(|run| run.second_seconds)),
            second_cached_tokens: cached.unwrap_or(0),
            ..runs[0].clone()
        }
    }

    pub fn table(&self) -> Table {
        let mut table = Table::new("Conversation", ["First turn", "Second turn"]);
        table.row("Tokens", [self.first_tokens, self.second_tokens]);
        if self.tiles > 0 {
            table.row("Picture tiles", [self.tiles; 2]);
        }
        table.row("From the cache", [0, self.second_cached_tokens]);
        table.row("First token", [self.first_seconds, self.second_seconds].map(time));
        table.row("Sooner by", ["", &format!("{:.1}×", self.first_seconds / self.second_seconds)]);
        table
    }
}
