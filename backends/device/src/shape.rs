//! The sizes that a device needs to know ahead of the first step.

use crate::{Rows, Tokens};

/// The attention heads of one layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heads {
    /// How many query heads there are: a multiple of `kv`. Consecutive ones share a KV head.
    pub query: usize,
    /// How many key heads there are, and as many value heads.
    pub kv: usize,
    /// The numbers in one head. It is even.
    pub size: usize,
}

impl Heads {
    /// The width of a row of queries, and of attention's result.
    pub fn query_width(&self) -> usize {
        self.query * self.size
    }

    /// The width of a row of keys, and of a row of values.
    pub fn kv_width(&self) -> usize {
        self.kv * self.size
    }

    /// The width of a row of queries, keys and values side by side.
    pub fn qkv_width(&self) -> usize {
        self.query_width() + 2 * self.kv_width()
    }
}

/// The experts of one layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExpertShape {
    /// How many there are.
    pub count: usize,
    /// How many each row is routed to.
    pub per_row: usize,
}

/// The sizes of a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// Its depth.
    pub layers: usize,
    /// The width of a hidden state.
    pub width: usize,
    /// The inner width of a feed-forward block, or of one expert.
    pub inner: usize,
    /// Its attention heads.
    pub heads: Heads,
    /// Its experts, unless it is dense.
    pub experts: Option<ExpertShape>,
    /// How many token ids there are.
    pub vocabulary: usize,
}

/// The largest step that a queue must be able to run without allocating.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Workspace {
    /// The most rows.
    pub rows: Rows,
    /// The most spans.
    pub spans: usize,
    /// The longest sequence that a row can attend to.
    pub context: Tokens,
    /// The most words in a table.
    pub table_words: usize,
}
