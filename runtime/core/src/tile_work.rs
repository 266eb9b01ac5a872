//! The parts that a tile's encoding is cut into. A large tile has tens of thousands, so they are
//! computed from their indices and never stored.

use std::ops::Range;

use crate::{Bytes, Encoder, EncoderTask, Rows};

/// An [`Encoder`]'s work on a tile of one size, as a list of parts that run in order.
#[derive(Clone, Copy, Debug)]
pub struct TileWork<'a> {
    encoder: &'a Encoder,
    rows: Rows,
    patches: u32,
    block: u32,
}

/// The smallest piece of a tile's encoding that a step can run: one task on one block of patches.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct EncoderPart {
    /// The task's index among the tasks of all [`Encoder::passes`](Encoder#structfield.passes).
    pub task: usize,
    /// The block, as a range of the tile's patches.
    pub patches: Range<u32>,
    /// How many bytes of the tile's pixels the part uploads, in one copy.
    pub pixels: Bytes,
    /// The part's cost, as the number of rows of text that could go through one layer in the same
    /// time.
    pub cost: u32,
}

/// The share of one pass in a range of parts.
struct Pass<'a> {
    tasks: &'a [EncoderTask],
    /// How many tasks the earlier passes have.
    first_task: usize,
    /// The range's parts that belong to this pass, counted from the pass's first.
    parts: Range<u64>,
}

impl<'a> TileWork<'a> {
    pub(crate) fn new(encoder: &'a Encoder, rows: Rows) -> Self {
        Self { encoder, rows, patches: encoder.patches(rows), block: encoder.block.max(1) }
    }

    /// The indices of all the parts.
    pub fn whole(self) -> Range<u32> {
        let tasks: usize = self.encoder.passes.iter().map(Vec::len).sum();
        0..(self.blocks() * tasks as u64).try_into().unwrap_or(u32::MAX)
    }

    /// The parts with these indices.
    pub fn parts(self, indices: Range<u32>) -> impl Iterator<Item = EncoderPart> + 'a {
        self.passes(indices).flat_map(move |Pass { tasks, first_task, parts }| {
            parts.map(move |index| {
                let (block, nth) = (index / tasks.len() as u64, index as usize % tasks.len());
                let (task, patches) = (&tasks[nth], self.patches_of(block));
                let uploaded = if task.takes_pixels { patches.len() as u32 } else { 0 };
                let (pixels, cost) = (self.encoder.pixels_of(uploaded), self.cost_of(task, block));
                EncoderPart { task: first_task + nth, patches, pixels, cost }
            })
        })
    }

    /// The total cost of the parts with these indices. Its time doesn't grow with the tile's size.
    pub fn cost(self, indices: Range<u32>) -> u64 {
        let of_pass = |Pass { tasks, parts, .. }: Pass<'_>| -> u64 {
            let of_task = |(nth, task)| {
                // The blocks whose part for this task lies in the range. All cost the same, except
                // perhaps the tile's last, which can only be the last of these.
                let [first, end] = [parts.start, parts.end]
                    .map(|index| index.saturating_sub(nth).div_ceil(tasks.len() as u64));
                let cost = |block| u64::from(self.cost_of(task, block));
                if first < end { (end - 1 - first) * cost(first) + cost(end - 1) } else { 0 }
            };
            (0..).zip(tasks).map(of_task).sum()
        };
        self.passes(indices).map(of_pass).sum()
    }

    /// How many hidden buffers the tile has in a step that runs the parts with these indices.
    pub fn hidden_buffers(self, indices: &Range<u32>) -> u32 {
        match self.encoder.buffers_for(self.rows) {
            _ if self.encoder.hidden_buffers == 0 => 0,
            1 if *indices == self.whole() => 0,
            buffers => buffers,
        }
    }

    fn blocks(self) -> u64 {
        self.patches.div_ceil(self.block).into()
    }

    fn patches_of(self, block: u64) -> Range<u32> {
        let start = block as u32 * self.block;
        start..self.patches.min(start.saturating_add(self.block))
    }

    fn cost_of(self, task: &EncoderTask, block: u64) -> u32 {
        let each =
            u128::from(task.per_patch) + u128::from(task.per_pair) * u128::from(self.patches);
        let work = each * self.patches_of(block).len() as u128;
        work.div_ceil(self.encoder.unit.max(1).into()).try_into().unwrap_or(u32::MAX)
    }

    /// The passes that have some of the parts with these indices.
    fn passes(self, indices: Range<u32>) -> impl Iterator<Item = Pass<'a>> {
        let mut next_task = 0;
        self.encoder.passes.iter().filter_map(move |tasks| {
            let first_task = next_task;
            next_task += tasks.len();
            let [first, last] = [first_task, next_task].map(|task| task as u64 * self.blocks());
            let [start, end] =
                [indices.start, indices.end].map(|it| u64::from(it).clamp(first, last) - first);
            (start < end).then_some(Pass { tasks, first_task, parts: start..end })
        })
    }
}
