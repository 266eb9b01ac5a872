//! The sizes that a device needs to know before the first step.

use crate::{Result, Rows, Tokens, check};

/// The attention heads of one layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heads {
    /// How many query heads there are: a multiple of `kv`. Consecutive query heads share a KV head.
    pub query: usize,
    /// How many key heads there are. There are as many value heads.
    pub kv: usize,
    /// How many numbers are in one head. It must be even, because rope rotates pairs.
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

    /// Checks that attention with these heads is well defined.
    pub fn check(&self) -> Result<()> {
        let Self { query, kv, size } = *self;
        check::size("the number of query heads", query)?;
        check::size("the number of KV heads", kv)?;
        check::size("the head size", size)?;
        check::that(size.is_multiple_of(2), || format!("the head size, {size}, is odd"))?;
        check::that(query.is_multiple_of(kv), || {
            format!("{query} query heads can't share {kv} KV heads evenly")
        })
    }
}

/// The shape of the keys and values that a KV cache holds for each position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KvShape {
    /// How many layers keep keys and values. Layers without attention are not counted.
    pub layers: usize,
    /// The attention heads of each layer that keeps keys and values.
    pub heads: Heads,
}

/// The routed experts of one layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExpertShape {
    /// How many experts there are.
    pub count: usize,
    /// How many experts each row is routed to.
    pub per_row: usize,
    /// The width of an expert's input and of its output.
    pub width: usize,
    /// The width between an expert's gated product and its down product.
    pub inner: usize,
}

impl ExpertShape {
    /// Checks that a layer of such experts is well defined.
    pub fn check(&self) -> Result<()> {
        let Self { count, per_row, width, inner } = *self;
        check::size("the number of experts", count)?;
        check::size("the number of experts for each row", per_row)?;
        check::size("the experts' width", width)?;
        check::size("the experts' inner width", inner)?;
        check::that(per_row <= count, || format!("a row can't go to {per_row} of {count} experts"))
    }
}

/// The largest step that a queue must be able to run without allocating.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Workspace {
    /// The most rows in a step.
    pub rows: Rows,
    /// The most spans in a step.
    pub spans: usize,
    /// The longest sequence that a row can attend to.
    pub context: Tokens,
    /// The most words in a step's [table](crate::Batch::table).
    pub table_words: usize,
}
