//! The KV cache. Keys and values are laid out like packed weights, so that attention can use the
//! matmul kernel.

use half::bf16;
use laneway_device::{CacheSize, KvCache, Result, Tokens};
use parking_lot::Mutex;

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
    size: CacheSize,
    /// How many cache lines the keys take, for one page, layer and KV head.
    key_lines: usize,
    /// How many panels the values of one page, layer and KV head take. A panel covers `LANES` of
    /// the head's numbers.
    pub(crate) value_panels: usize,
    /// How many cache lines a whole block takes. A block is the keys and values for one page, layer
    /// and KV head.
    pub(crate) block_lines: usize,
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
        let block_lines = key_lines + value_panels * PAGE / 2;
        let lines = heap.sparse("the KV cache", &[pages.get(), layers, heads.kv, block_lines])?;
        let lines = Mutex::new(lines.huge());
        Ok(Self { lines, size, key_lines, value_panels, block_lines })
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
