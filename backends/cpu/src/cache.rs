//! The cache: keys and values, the indexer's keys, and recurrent states. Keys and values are laid out
//! like packed weights, so that attention can use the matmul kernel.

use half::bf16;
use laneway_device::{CacheSize, Heads, KvCache, Result, Tokens};
use parking_lot::Mutex;

use crate::index_keys::IndexKeys;
use crate::kernels::{LANES, Line, PANELS, Panels, STRIP};
use crate::memory::{Heap, Memory};

/// How many positions a page holds. A page's keys for one head are then exactly one strip, the unit
/// of weights that the matmul kernel takes.
pub const PAGE: usize = STRIP;
pub const PAGE_SIZE: Tokens = Tokens(PAGE as u32);

/// Keys and values, in one block for each page, layer and KV head.
///
/// A block starts with its keys, with a vector lane for each position. Then come its values, with a
/// vector lane for each number of the head.
pub struct Cache {
    /// Both queues use the cache, so an operation locks it for as long as it runs.
    pub(crate) lines: Mutex<Memory<Line>>,
    /// Present if attention is sparse.
    pub(crate) index_keys: Option<Mutex<IndexKeys>>,
    /// The recurrent states, one after another.
    pub(crate) states: Mutex<Memory<f32>>,
    size: CacheSize,
    /// How many cache lines the keys take, for one page, layer and KV head.
    key_lines: usize,
    /// How many panels the values of one page, layer and KV head take. A panel covers `LANES` of
    /// the head's numbers.
    value_panels: usize,
    /// How many cache lines a whole block takes. A block is the keys and values for one page, layer
    /// and KV head.
    block_lines: usize,
}

impl KvCache for Cache {
    fn size(&self) -> CacheSize {
        self.size
    }
}

impl Cache {
    pub(crate) fn new(heap: &Heap, size: CacheSize) -> Result<Self> {
        let (layers, heads, pages) = (size.kv.layers, size.kv.heads, size.pages);
        if layers > 0 {
            heads.check()?;
        }
        let (key_lines, value_panels) = (PANELS * heads.size / 2, heads.size.div_ceil(LANES));
        let block_lines = Self::block_lines(heads);
        let lines = heap.sparse("the KV cache", &[pages.get(), layers, heads.kv, block_lines])?;
        let index_keys = size.indexer.map(|indexer| IndexKeys::new(heap, indexer, size));
        let states = heap.sparse("recurrent states", &[size.states, size.state_numbers])?;
        Ok(Self {
            lines: Mutex::new(lines.huge()),
            index_keys: index_keys.transpose()?.map(Mutex::new),
            states: Mutex::new(states.huge()),
            size,
            key_lines,
            value_panels,
            block_lines,
        })
    }

    /// How many cache lines a block takes, with such heads.
    pub(crate) fn block_lines(heads: Heads) -> usize {
        PANELS * heads.size / 2 + heads.size.div_ceil(LANES) * PAGE / 2
    }

    /// The index of the block of keys and values for this page, layer and KV head. A page's blocks
    /// are neighbours in memory, so the operating system never has to back a page that no request
    /// has used.
    pub(crate) fn block(&self, page: u32, layer: usize, head: usize) -> usize {
        (page as usize * self.size.kv.layers + layer) * self.size.kv.heads.kv + head
    }

    /// Views a block's keys and its values as panels for the matmul kernel.
    pub(crate) fn read<'a>(&self, lines: &'a [Line], block: usize) -> (Panels<'a>, Panels<'a>) {
        let block = &lines[block * self.block_lines..][..self.block_lines];
        let (keys, values) = block.split_at(self.key_lines);
        let pairs = self.size.kv.heads.size / 2;
        (
            Panels { lines: keys, count: PANELS, pairs, stride: pairs },
            Panels { lines: values, count: self.value_panels, pairs: PAGE / 2, stride: PAGE / 2 },
        )
    }

    /// Copies the keys and values of `count` positions, from `place` in `block` on, to place `to` of the
    /// block `out`. `count` divides 16 and both places.
    pub(crate) fn gather(
        &self,
        lines: &[Line],
        (block, place): (usize, usize),
        count: usize,
        out: &mut [Line],
        to: usize,
    ) {
        /// The count is a constant, so that each copy is a single move.
        fn copy_lanes<const N: usize>(from: &[Line], lane: usize, out: &mut [Line], to: usize) {
            for (from, out) in from.iter().zip(out) {
                out.0[to..][..N].copy_from_slice(&from.0[lane..][..N]);
            }
        }
        let (keys, values) = self.read(lines, block);
        let (out_keys, out_values) = out.split_at_mut(self.key_lines);
        let copy = match count {
            1 => copy_lanes::<1>,
            2 => copy_lanes::<2>,
            4 => copy_lanes::<4>,
            8 => copy_lanes::<8>,
            _ => copy_lanes::<LANES>,
        };
        let panel = &keys.lines[place / LANES * keys.pairs..][..keys.pairs];
        copy(panel, place % LANES, &mut out_keys[to / LANES * keys.pairs..], to % LANES);
        for (from, out) in values.lines.chunks(PAGE / 2).zip(out_values.chunks_mut(PAGE / 2)) {
            let (from, out) = (&from[place / 2..], &mut out[to / 2..]);
            if count == 1 {
                let pairs = out[0].0.iter_mut().zip(from[0].0);
                pairs.for_each(|(out, from)| out[to % 2] = from[place % 2]);
            } else {
                out[..count / 2].copy_from_slice(&from[..count / 2]);
            }
        }
    }

    /// Writes one position's key and value to `block`, the memory for one page, layer and KV head.
    /// `place` is the position's index within its page.
    pub(crate) fn write(&self, block: &mut [Line], place: usize, key: &[f32], value: &[f32]) {
        let (keys, values) = block.split_at_mut(self.key_lines);
        let panel = &mut keys[place / LANES * self.size.kv.heads.size / 2..];
        for (line, pair) in panel.iter_mut().zip(key.as_chunks::<2>().0) {
            line.0[place % LANES] = pair.map(bf16::from_f32);
        }
        for (panel, numbers) in values.chunks_mut(PAGE / 2).zip(value.chunks(LANES)) {
            for (pair, &number) in panel[place / 2].0.iter_mut().zip(numbers) {
                pair[place % 2] = bf16::from_f32(number);
            }
        }
    }
}
