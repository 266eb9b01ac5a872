//! The buffers that hold rows between operations.

use laneway_device::{Result, RowBuffer};
use parking_lot::Mutex;

use crate::kernels::{CHUNK, Chunk, LANES};
use crate::memory::{Disjoint, Heap, Memory};

/// Rows of 32-bit words. Each row is followed by at least one zero word, which a kernel may read
/// when the row's width is odd.
pub struct Grid {
    words: Memory<f32>,
    rows: usize,
    width: usize,
    stride: usize,
}

/// Rows of hidden states, with one f32 in each word.
pub type Hidden = Grid;

/// Rows in the form that the kernels multiply: each word is one f32 or two bf16, depending on the
/// instruction set.
///
/// The second field is scratch memory. A product with quantised weights first rounds the rows to
/// whole numbers, and keeps those there.
pub struct Operand(pub(crate) Grid, pub(crate) Mutex<Memory<Chunk>>);

impl RowBuffer for Grid {
    fn size(&self) -> (usize, usize) {
        (self.rows, self.width)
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
    pub(crate) fn new(
        heap: &Heap,
        purpose: &'static str,
        rows: usize,
        width: usize,
    ) -> Result<Self> {
        let stride = Self::stride(width);
        Ok(Self { words: heap.sparse(purpose, &[rows, stride])?, rows, width, stride })
    }

    /// The distance between rows, in words. It is an odd number of cache lines, because otherwise
    /// the rows that are multiplied together would all compete for the same set of the processor's
    /// cache.
    fn stride(width: usize) -> usize {
        ((width / LANES + 1) | 1).saturating_mul(LANES)
    }

    /// The bytes that a row of `width` takes.
    pub(crate) fn row_size(width: usize) -> usize {
        Self::stride(width) * size_of::<f32>()
    }

    pub(crate) fn width(&self) -> usize {
        self.width
    }

    /// A row's words, with the zeros after them.
    pub(crate) fn row(&self, row: usize) -> &[f32] {
        &self.words[row * self.stride..][..self.stride]
    }

    pub(crate) fn row_mut(&mut self, row: usize) -> &mut [f32] {
        &mut self.words[row * self.stride..][..self.width]
    }

    pub(crate) fn disjoint(&mut self) -> Disjoint<'_, f32> {
        Disjoint::new(&mut self.words, self.stride)
    }
}
