//! The sizes that a device needs to know before the first step.

use crate::{Pages, Result, Rows, Tokens, check};

/// The attention heads of one layer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KvShape {
    /// How many layers keep keys and values. Layers without attention are not counted.
    pub layers: usize,
    /// The attention heads of each layer that keeps keys and values.
    pub heads: Heads,
}

/// All that a [cache](crate::Device::cache) holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CacheSize {
    /// The keys and values of each position. A program without attention has no layers of them.
    pub kv: KvShape,
    /// The indexer, if attention is sparse. Each page of each KV layer then holds its keys too.
    pub indexer: Option<Indexer>,
    /// How many pages there are.
    pub pages: Pages,
    /// How many f32 numbers one recurrent state has, over all layers.
    pub state_numbers: usize,
    /// How many recurrent states there are.
    pub states: usize,
}

impl CacheSize {
    /// A cache of only keys and values.
    pub fn paged(kv: KvShape, pages: Pages) -> Self {
        Self { kv, pages, ..Self::default() }
    }
}

/// The small attention with which [sparse attention](crate::Op::SparseAttention) chooses positions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Indexer {
    /// How many query heads there are. They share one key.
    pub heads: usize,
    /// How many numbers are in one head.
    pub size: usize,
    /// How many consecutive positions make a group, counting from position 0. A group is chosen
    /// whole. This divides 16, so that no group straddles two pages.
    pub group: usize,
    /// The most groups that a row sees.
    pub groups: usize,
}

impl Indexer {
    /// The width of a row of queries followed by the key.
    pub fn width(&self) -> usize {
        (self.heads + 1) * self.size
    }

    /// The most positions that a request can have while its last row still sees every one.
    pub fn sees_all_of(&self) -> usize {
        (self.groups + 1) * self.group - 1
    }

    /// Checks that such an indexer is well defined.
    pub fn check(&self) -> Result<()> {
        let Self { heads, size, group, groups } = *self;
        Heads { query: heads, kv: 1, size }.check()?;
        check::size("the number of groups that a row sees", groups)?;
        check::that(16_usize.is_multiple_of(group), || {
            format!("the indexer's groups of {group} positions don't divide 16")
        })
    }
}

/// Which of a row's three coordinates each of rope's frequencies turns with. Bit `i` of a mask
/// stands for frequency `i`, and a frequency that is in neither mask turns with time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axes {
    /// The frequencies that turn with the row's height, unless they are also in `width`.
    pub height: u64,
    /// The frequencies that turn with the row's width.
    pub width: u64,
}

impl Axes {
    /// The most frequencies that rope with axes can have.
    pub const MOST_FREQUENCIES: usize = u64::BITS as usize;

    /// The index of the coordinate that `frequency` turns with.
    pub fn of(&self, frequency: usize) -> usize {
        if self.width >> frequency & 1 == 1 { 2 } else { (self.height >> frequency & 1) as usize }
    }
}

/// The heads of one [delta net](crate::Op::DeltaRule).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeltaHeads {
    /// How many key heads there are. There are as many query heads.
    pub keys: usize,
    /// How many value heads there are: a multiple of `keys`.
    pub values: usize,
    /// How many numbers are in a key head or a query head.
    pub key_size: usize,
    /// How many numbers are in a value head.
    pub value_size: usize,
    /// Whether the value heads take the key heads in rotation, as in most GGUF files. Otherwise
    /// consecutive value heads share a key head.
    pub rotates: bool,
}

impl DeltaHeads {
    /// The key head and query head that `value_head` uses.
    pub fn key_head(&self, value_head: usize) -> usize {
        if self.rotates { value_head % self.keys } else { value_head / (self.values / self.keys) }
    }

    /// The width of a row of keys, and of a row of queries.
    pub fn key_width(&self) -> usize {
        self.keys * self.key_size
    }

    /// The width of a row of values, and of the delta rule's result.
    pub fn value_width(&self) -> usize {
        self.values * self.value_size
    }

    /// The width of a row of queries, keys and values side by side.
    pub fn qkv_width(&self) -> usize {
        2 * self.key_width() + self.value_width()
    }

    /// How many numbers the heads' matrices hold together.
    pub fn state_numbers(&self) -> usize {
        self.value_width().saturating_mul(self.key_size)
    }

    /// Checks that a delta net with these heads is well defined.
    pub fn check(&self) -> Result<()> {
        let Self { keys, values, key_size, value_size, .. } = *self;
        check::size("the number of key heads", keys)?;
        check::size("the number of value heads", values)?;
        check::size("the size of a key head", key_size)?;
        check::size("the size of a value head", value_size)?;
        check::that(values.is_multiple_of(keys), || {
            format!("{values} value heads can't share {keys} key heads evenly")
        })
    }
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
