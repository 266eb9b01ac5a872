//! Counts the tokens of one reply.

use std::collections::BTreeMap;

use crate::choices::ChoiceDelta;

/// A reply's tokens so far, over all its choices.
#[derive(Default)]
pub(crate) struct Usage {
    /// The prompts' tokens. Each prompt counts once, however many choices it has.
    pub input: u64,
    /// How many of `input` the prefix cache supplied.
    pub cached: u64,
    pub output: u64,
    /// How many of `output` are reasoning.
    pub reasoning: u64,
    /// For each prompt, the fewest cached tokens that any of its choices had. That is the true
    /// cache hit, since the other choices may have reused pages that this request itself filled.
    cached_by_prompt: BTreeMap<usize, u64>,
}

impl Usage {
    pub fn new(input: u64) -> Self {
        Self { input, ..Self::default() }
    }

    pub fn total(&self) -> u64 {
        self.input + self.output
    }

    pub fn add(&mut self, delta: &ChoiceDelta) {
        self.output += u64::from(delta.token.is_some());
        self.reasoning += u64::from(delta.reasoning_tokens.0);
        let before = self.cached_by_prompt.get(&delta.prompt).copied();
        let least = u64::from(delta.cached.0).min(before.unwrap_or(u64::MAX));
        self.cached_by_prompt.insert(delta.prompt, least);
        self.cached = self.cached + least - before.unwrap_or(0);
    }
}
