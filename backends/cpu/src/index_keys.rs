//! The part of the cache that holds the indexer's keys, for sparse attention.

use half::bf16;
use laneway_device::{CacheSize, Indexer, Result};

use crate::cache::PAGE;
use crate::kernels::{LANES, Line, Panels};
use crate::memory::{Heap, Memory};

/// The indexer's keys, in one block for each page and KV layer.
pub struct IndexKeys {
    indexer: Indexer,
    layers: usize,
    /// Each position's key.
    positions: Memory<bf16>,
    /// Each complete group's key, laid out like packed weights, with a vector lane for each group.
    groups: Memory<Line>,
    /// The coordinates of each group's first row. The row that completes the group needs them, and
    /// may come in a later step.
    starts: Memory<[u32; 3]>,
}

impl IndexKeys {
    pub fn new(heap: &Heap, indexer: Indexer, size: CacheSize) -> Result<Self> {
        indexer.check()?;
        let (purpose, pages, layers) = ("the indexer's keys", size.pages.get(), size.kv.layers);
        let groups = PAGE / indexer.group;
        Ok(Self {
            indexer,
            layers,
            positions: heap.sparse(purpose, &[pages, layers, PAGE, indexer.size])?,
            groups: heap
                .sparse(purpose, &[pages, layers, groups.div_ceil(LANES), indexer.size / 2])?,
            starts: heap.sparse(purpose, &[pages, layers, groups])?,
        })
    }

    /// The index of the block for this page and KV layer.
    pub fn block(&self, page: u32, layer: usize) -> usize {
        page as usize * self.layers + layer
    }

    /// Keeps the key of the row at `place` in a block's page.
    ///
    /// If that completes a group, this replaces `key` with the mean of the group's keys, and returns
    /// the coordinates of the group's first row.
    pub fn write(
        &mut self,
        (block, place): (usize, usize),
        coordinates: [u32; 3],
        key: &mut [f32],
    ) -> Option<[u32; 3]> {
        let (Indexer { size, group, .. }, at) = (self.indexer, block * PAGE + place);
        let kept = self.positions[at * size..].iter_mut();
        kept.zip(&*key).for_each(|(kept, &number)| *kept = bf16::from_f32(number));
        if at.is_multiple_of(group) {
            self.starts[at / group] = coordinates;
        }
        if !(at + 1).is_multiple_of(group) {
            return None;
        }
        key.fill(0.0);
        for member in self.positions[(at + 1 - group) * size..(at + 1) * size].chunks(size) {
            key.iter_mut().zip(member).for_each(|(sum, it)| *sum += it.to_f32() / group as f32);
        }
        Some(self.starts[at / group])
    }

    /// Keeps the key of the group that holds `place` in a block's page.
    pub fn write_group(&mut self, (block, place): (usize, usize), key: &[f32]) {
        let (Panels { count, pairs, .. }, number) = (self.read(block), place / self.indexer.group);
        let panel = &mut self.groups[(block * count + number / LANES) * pairs..];
        for (line, pair) in panel.iter_mut().zip(key.as_chunks::<2>().0) {
            line.0[number % LANES] = pair.map(bf16::from_f32);
        }
    }

    /// Views the keys of a block's groups as panels for the matmul kernel.
    pub fn read(&self, block: usize) -> Panels<'_> {
        let (count, pairs) = ((PAGE / self.indexer.group).div_ceil(LANES), self.indexer.size / 2);
        let lines = &self.groups[block * count * pairs..][..count * pairs];
        Panels { lines, count, pairs, stride: pairs }
    }
}
