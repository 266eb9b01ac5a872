//! Cuts a tile's encoding into the parts that the scheduler fills steps with. Here a block is a
//! range of the tile's patches, and a part is one `Task` on one block.
//!
//! The cuts depend on the device alone, so a tile's rows are the same to the bit however many parts
//! each step takes.

use std::ops::Range;

use laneway_core::plan::uploads::{PICTURE_RUN, TABLE_RUN};
use laneway_core::{Bytes, Encoder, EncoderTask, Rows};
use laneway_device::Info;

use super::Vision;
use crate::blocks::ATTENTION_EFFICIENCY;

/// How many tiles can be paused half encoded: one for each read that has given way inside a tile.
const PAUSED_TILES: u32 = 8;

/// The bytes of host memory that cache encoded tiles, for pictures that are sent again.
const CACHE: usize = 64 << 20;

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
    /// a section for each group of patches, and this is its first.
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

#[derive(Clone, Debug)]
pub(crate) struct Schedule {
    pub(super) vision: Vision,
    /// The range of the tile's patches that each block covers. No block has more patches than the
    /// first.
    pub(super) blocks: Vec<Range<usize>>,
    /// The encoder parts in the order that they run. Each is a task, and the index in `blocks` of
    /// the patches that it runs on.
    pub(super) parts: Vec<(Task, usize)>,
    passes: Vec<Vec<Task>>,
}

impl Schedule {
    /// How many tiles a back end needs buffers for: those that wait half encoded between steps, and
    /// one more that is encoded in a single step.
    pub(super) const TILES: usize = PAUSED_TILES as usize + 1;

    pub(crate) fn new(vision: Vision, info: &Info) -> Self {
        let (patches, layers) = (vision.patches(), vision.layers);
        // The pixels of one block of patches must fit in one upload, and so must the patches'
        // positions.
        let most = (PICTURE_RUN.get() / vision.patch_bytes()).min(TABLE_RUN);
        let height = (info.best_rows.get() / BLOCKS_IN_A_STEP).clamp(1, most);
        let block = |start| start..patches.min(start + height);
        let blocks: Vec<_> = (0..patches).step_by(height).map(block).collect();

        // Each block of patches goes through consecutive tasks until it needs the other blocks'
        // keys, and then the next block does the same. So any range of parts has about the same mix
        // of work, and the scheduler can predict a step's time from the previous step's.
        let layer = |index| {
            let next = if index + 1 < layers { Task::Project(index + 1) } else { Task::Connect };
            vec![Task::Attend(index), Task::FeedForward(index), next]
        };
        let mut parts = Vec::new();
        let first = [vec![Task::Embed, Task::Project(0)]];
        let passes: Vec<_> = first.into_iter().chain((0..layers).map(layer)).collect();
        for tasks in &passes {
            for block in 0..blocks.len() {
                parts.extend(tasks.iter().map(|&task| (task, block)));
            }
        }
        Self { vision, blocks, parts, passes }
    }

    /// Describes the encoder's parts to the scheduler. `unit` is the multiply-adds in the
    /// scheduler's unit of cost: a row of text through one layer.
    pub(crate) fn declare(&self, unit: u64) -> Encoder {
        let vision = &self.vision;
        let Vision { width, inner, .. } = *vision;
        let declare = |&task: &Task| {
            let (outputs, attended) = match task {
                Task::Embed => (vision.patch_bytes(), 0),
                Task::Project(_) => (3 * width, 0),
                Task::Attend(_) => (width, 2 * width),
                Task::FeedForward(_) => (2 * inner, 0),
                Task::Connect => (vision.out_width, 0),
            };
            EncoderTask::new((width * outputs) as u64)
                .per_pair((attended as f64 / ATTENTION_EFFICIENCY) as u64)
                .takes_pixels(task == Task::Embed)
        };
        let passes = self.passes.iter().map(|tasks| tasks.iter().map(declare).collect());
        let cached = CACHE / (vision.rows() * vision.out_width * size_of::<f32>());
        Encoder::new(
            Rows::of(vision.rows()),
            Bytes::of(vision.tile_bytes()),
            Vec::from_iter(passes),
        )
        .patches_per_row((vision.patches() / vision.rows()) as u32)
        .block(self.blocks[0].len() as u32)
        .unit(unit)
        .hidden_buffers(PAUSED_TILES)
        .cached_tiles(cached.min(1 << 10) as u32)
    }
}
