//! A tile's work, cut into the parts that the scheduler fills steps with.
//!
//! The cuts depend on the device alone, so a tile's rows are the same to the bit however many parts
//! each step takes.

use std::ops::Range;

use laneway_core::plan::uploads::{PICTURE_RUN, TABLE_RUN};
use laneway_core::{Bytes, Encoder, EncoderPart, Rows};
use laneway_device::{Info, Shape};

use super::Vision;

/// How many tiles can rest half encoded: one for each read that has given way inside a tile.
const CARRIES: u32 = 8;

/// The host memory for the rows of tiles that may come again.
const CACHE: usize = 64 << 20;

/// A block is this many times shorter than the device's best step: short enough for a part to fit
/// between two decode steps, and tall enough to be worth reading its weights for.
const BLOCKS_IN_A_STEP: usize = 4;

/// What one part does to one block of patches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Task {
    /// Uploads its pixels and embeds them.
    Embed,
    /// Makes its queries, keys and values for a layer.
    Project(usize),
    /// Attends to the whole tile in a layer.
    Attend(usize),
    /// Goes through a layer's feed-forward block.
    FeedForward(usize),
    /// Adds its terms to the tile's rows.
    Connect,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Part {
    pub(super) task: Task,
    pub(super) block: usize,
}

#[derive(Clone, Debug)]
pub(crate) struct Parts {
    pub(super) vision: Vision,
    /// The patches of each block. None is taller than the first.
    pub(super) blocks: Vec<Range<usize>>,
    pub(super) all: Vec<Part>,
}

impl Parts {
    pub(crate) fn new(vision: Vision, info: &Info) -> Self {
        let (patches, layers) = (vision.patches(), vision.shape.layers);
        // A block's pixels go up in one run, and so do its positions.
        let most = (PICTURE_RUN.get() / vision.patch_bytes()).min(TABLE_RUN);
        let height = (info.best_rows.get() / BLOCKS_IN_A_STEP).clamp(1, most);
        let block = |start| start..patches.min(start + height);
        let blocks: Vec<_> = (0..patches).step_by(height).map(block).collect();

        // A block goes on until it needs the others' keys. So any run of parts has about the same
        // mix of work, and the scheduler can time one step by the last.
        let layer = |index| {
            let next = if index + 1 < layers { Task::Project(index + 1) } else { Task::Connect };
            vec![Task::Attend(index), Task::FeedForward(index), next]
        };
        let mut all = Vec::new();
        for tasks in [vec![Task::Embed, Task::Project(0)]].into_iter().chain((0..layers).map(layer))
        {
            for block in 0..blocks.len() {
                all.extend(tasks.iter().map(|&task| Part { task, block }));
            }
        }
        Self { vision, blocks, all }
    }

    /// Describes them to the scheduler. `cost` is that of some multiply-adds in matmuls, and some
    /// in attention.
    pub(crate) fn declare(&self, cost: impl Fn(f64, f64) -> u32) -> Encoder {
        let vision = &self.vision;
        let Shape { width, inner, .. } = vision.shape;
        let part = |&Part { task, block }: &Part| {
            let (outputs, attended) = match task {
                Task::Embed => (vision.patch_bytes(), 0),
                Task::Project(_) => (3 * width, 0),
                Task::Attend(_) => (width, 2 * vision.patches()),
                Task::FeedForward(_) => (2 * inner, 0),
                Task::Connect => (vision.out_width, 0),
            };
            let rows = self.blocks[block].len();
            let numbers = (rows * width) as f64;
            let pixels = if task == Task::Embed { rows * vision.patch_bytes() } else { 0 };
            let cost = cost(numbers * outputs as f64, numbers * attended as f64);
            EncoderPart::new(Bytes::of(pixels), cost)
        };
        let (rows, parts) = (Rows::of(vision.rows()), self.all.iter().map(part));
        let cached = CACHE / (vision.rows() * vision.out_width * size_of::<f32>());
        Encoder::new(rows, Bytes::of(vision.tile_bytes()), parts.collect::<Vec<_>>())
            .carries(CARRIES)
            .cached_tiles(cached.min(1 << 10) as u32)
    }

    /// How many tiles' buffers a back end needs: the carries, and one for a tile done in one step.
    pub(super) fn tiles(&self) -> usize {
        CARRIES as usize + 1
    }
}
