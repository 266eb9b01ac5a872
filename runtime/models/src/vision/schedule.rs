//! Cuts a tile's encoding into the parts that the scheduler fills steps with. Here a block is a
//! range of the tile's patches, and a part is one `Task` on one block.
//!
//! The cuts depend on the device alone, so a tile's rows are the same to the bit however many parts
//! each step takes.

use laneway_core::plan::uploads::{PICTURE_RUN, TABLE_RUN};
use laneway_core::{Bytes, Encoder, EncoderTask, Rows};
use laneway_device::{Heads, Info};

use super::config::{CHANNELS, Family, Vision};
use super::program::KV_LAYERS;
use crate::blocks::ATTENTION_EFFICIENCY;

/// Reads that overtake a half-encoded tile need hidden buffers for their own tiles. There are enough
/// for this many of the largest tiles, or for this many rows if that takes fewer.
const OVERTAKING_TILES: usize = 7;
const OVERTAKING_ROWS: usize = 2048;

/// The bytes of host memory that cache encoded tiles, for pictures that are sent again.
const CACHE: usize = 64 << 20;

/// The same where a tile is a whole picture, whose rows can take tens of megabytes.
const CACHE_FOR_WHOLE_PICTURES: usize = 256 << 20;

/// The device's best step height is divided by this to give the patches in a block. That is few
/// enough for a part to fit between two decode steps, and enough to be worth fetching the weights
/// for.
const BLOCKS_IN_A_STEP: usize = 4;

/// What one encoder part does to one block of a tile's patches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Task {
    /// Uploads the block's pixels and embeds them.
    Embed,
    /// Makes the block's queries, keys and values for a layer.
    Project(usize),
    /// Runs a layer's attention for the block's queries, over the keys of the whole tile.
    Attend(usize),
    /// Runs the block of patches through a layer's feed-forward network.
    FeedForward(usize),
    /// Runs the connector, which turns patches into rows of the text model's width, on the block of
    /// patches. The results join the tile's rows.
    Connect,
}

impl Task {
    /// The task's section in the program of an encoder that has `layers` layers. The connector has
    /// several sections, and this is its first.
    pub(super) fn section(self, layers: usize) -> usize {
        match self {
            Self::Embed => 0,
            Self::Project(layer) => 3 * layer + 1,
            Self::Attend(layer) => 3 * layer + 2,
            Self::FeedForward(layer) => 3 * layer + 3,
            Self::Connect => 3 * layers + 1,
        }
    }
}

/// How an encoder's work and memory are divided on one device.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Schedule {
    vision: Vision,
    /// The heads as the device runs them.
    heads: Heads,
    /// How many rows the largest tile becomes.
    pub(super) tile_rows: usize,
    /// How many of a tile's rows one block of patches makes. A hidden buffer holds one block.
    pub(super) block_rows: usize,
}

impl Schedule {
    /// The schedule for tiles of up to `most_rows`, unless all the encoder's tiles have one size.
    pub(crate) fn new(encoder: &super::Encoder, info: &Info, most_rows: Rows) -> Self {
        let (vision, heads) = (encoder.vision, encoder.heads);
        let tile_rows = match vision.family {
            Family::Idefics3 { .. } => (vision.across / vision.merge).pow(2),
            Family::Qwen { .. } => most_rows.get(),
        };
        // The pixels of one block of patches must fit in one upload, and so must the patches'
        // positions.
        let most = (PICTURE_RUN.get() / vision.patch_bytes()).min(TABLE_RUN);
        let wanted = (info.best_rows.get() / BLOCKS_IN_A_STEP).min(most) / vision.patches_per_row();
        // Each block has its own pages of keys and values, so all but a tile's last must fill them.
        let fills_pages =
            |rows: &usize| (rows * vision.patches_per_row()).is_multiple_of(info.page_size.get());
        let block_rows = (1..=wanted).rev().find(fills_pages).or_else(|| (1..).find(fills_pages));
        Self { vision, heads, tile_rows, block_rows: block_rows.unwrap_or(1).min(tile_rows) }
    }

    /// How many patches a full block has.
    pub(super) fn block(&self) -> usize {
        self.block_rows * self.vision.patches_per_row()
    }

    /// How many hidden buffers the scheduler hands out: those of the largest tile, and some for
    /// tiles that overtake it.
    pub(super) fn hidden_buffers(&self) -> usize {
        let largest = self.tile_rows.div_ceil(self.block_rows);
        largest + (OVERTAKING_TILES * largest).min(OVERTAKING_ROWS.div_ceil(self.block_rows))
    }

    /// About how much device memory the encoder needs besides its checkpoint's tensors.
    pub(crate) fn memory(&self) -> Bytes {
        let (Vision { layers, width, inner, out_width, .. }, heads) = (self.vision, self.heads);
        let merged = width * self.vision.patches_per_row();
        let kept = 4 * width + 2 * heads.qkv_width() + 4 * KV_LAYERS * heads.kv_width();
        let buffer = self.block() * kept + self.block_rows * 4 * out_width;
        let passing =
            self.block() * (2 * (inner + heads.query_width()) + 10 * merged + 8 * out_width);
        let padding = layers * 2 * 4 * width * (heads.query_width() - width);
        Bytes::of((self.hidden_buffers() + 2) * buffer + passing + padding)
    }

    /// The tasks of each pass over a tile.
    ///
    /// Each block of patches goes through consecutive tasks until it needs the other blocks' keys,
    /// and then the next block does the same. So any range of parts has about the same mix of work,
    /// and the scheduler can predict a step's time from the previous step's.
    pub(super) fn passes(&self) -> impl Iterator<Item = Vec<Task>> + use<> {
        let layers = self.vision.layers;
        let layer = move |index| {
            let next = if index + 1 < layers { Task::Project(index + 1) } else { Task::Connect };
            vec![Task::Attend(index), Task::FeedForward(index), next]
        };
        [vec![Task::Embed, Task::Project(0)]].into_iter().chain((0..layers).map(layer))
    }

    /// Describes the encoder's parts to the scheduler. `unit` is the multiply-adds in the
    /// scheduler's unit of cost: a row of text through one layer.
    pub(crate) fn declare(&self, unit: u64) -> Encoder {
        let (vision, heads, rows) = (&self.vision, self.heads, Rows::of(self.tile_rows));
        let Vision { width, inner, out_width, .. } = *vision;
        let patches = vision.patches_per_row();
        let (tile, connector, varies) = match vision.family {
            Family::Idefics3 { side } => (CHANNELS * side * side, out_width, false),
            Family::Qwen { .. } => {
                (self.tile_rows * patches * vision.patch_bytes(), patches * width + out_width, true)
            }
        };
        let declare = |task: Task| {
            let (outputs, attended) = match task {
                Task::Embed => (vision.patch_bytes(), 0),
                Task::Project(_) => (heads.qkv_width(), 0),
                Task::Attend(_) => (heads.query_width(), 2 * heads.query_width()),
                Task::FeedForward(_) => (2 * inner, 0),
                Task::Connect => (connector, 0),
            };
            EncoderTask::new((width * outputs) as u64)
                .per_pair((attended as f64 / ATTENTION_EFFICIENCY) as u64)
                .takes_pixels(task == Task::Embed)
        };
        let passes = self.passes().map(|tasks| tasks.into_iter().map(declare).collect());
        let cached = if varies { CACHE_FOR_WHOLE_PICTURES } else { CACHE };
        Encoder::new(rows, Bytes::of(tile), Vec::from_iter(passes))
            .fewest_rows(if varies { Rows(1) } else { rows })
            .needs_columns(varies)
            .patches_per_row(patches as u32)
            .block(self.block() as u32)
            .unit(unit)
            .hidden_buffers(self.hidden_buffers() as u32)
            .buffer_rows(Rows::of(self.block_rows))
            .cached_tiles(1 << 10)
            .cached_rows(Rows::of(cached / (out_width * size_of::<f32>())))
    }
}
