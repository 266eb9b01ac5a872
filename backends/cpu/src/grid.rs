//! The buffers that hold rows between operations.

use laneway_device::{Result, RowBuffer};
use parking_lot::Mutex;

use crate::kernels::{CHUNK, Chunk, LANES};
use crate::memory::{Disjoint, Heap, Memory};

/// Rows of 32-bit words, each row followed by at least one zero.
pub struct Grid {
    words: Memory<f32>,
    rows: usize,
    width: usize,
    stride: usize,
}

/// Rows of the residual stream: one f32 to a word.
pub struct Hidden(pub(crate) Grid);

/// Rows as the kernels multiply them: one f32, or two bf16, to a word.
///
/// A product with quantised weights first rounds them into the chunks, which nothing else touches.
pub struct Operand(pub(crate) Grid, pub(crate) Mutex<Memory<Chunk>>);

impl RowBuffer for Hidden {
    fn size(&self) -> (usize, usize) {
        self.0.size()
    }
}

impl RowBuffer for Operand {
    fn size(&self) -> (usize, usize) {
        self.0.size()
    }
}

impl Operand {
    pub(crate) fn new(
        heap: &Heap,
        purpose: &'static str,
        rows: usize,
        width: usize,
    ) -> Result<Self> {
        let grid = Grid::new(heap, purpose, rows, width)?;
        Ok(Self(grid, Mutex::new(heap.sparse(purpose, &[rows, width / CHUNK])?)))
    }

    /// The bytes that a row of `width` takes.
    pub(crate) fn row_size(width: usize) -> usize {
        Grid::row_size(width) + width / CHUNK * size_of::<Chunk>()
    }
}

impl Grid {
    pub fn new(heap: &Heap, purpose: &'static str, rows: usize, width: usize) -> Result<Self> {
        let stride = Self::stride(width);
        Ok(Self { words: heap.sparse(purpose, &[rows, stride])?, rows, width, stride })
    }

    /// An odd number of cache lines, or a tile's rows would compete for one set of the cache.
    fn stride(width: usize) -> usize {
        ((width / LANES + 1) | 1).saturating_mul(LANES)
    }

    /// The bytes that a row of `width` takes.
    pub fn row_size(width: usize) -> usize {
        Self::stride(width) * size_of::<f32>()
    }

    /// Its rows, and the numbers in each.
    pub fn size(&self) -> (usize, usize) {
        (self.rows, self.width)
    }

    pub fn width(&self) -> usize {
        self.width
    }

    /// A row's words, with the zeros after them.
    pub fn row(&self, row: usize) -> &[f32] {
        &self.words[row * self.stride..][..self.stride]
    }

    pub fn row_mut(&mut self, row: usize) -> &mut [f32] {
        &mut self.words[row * self.stride..][..self.width]
    }

    pub fn disjoint(&mut self) -> Disjoint<'_, f32> {
        Disjoint::new(&mut self.words, self.stride)
    }
}
