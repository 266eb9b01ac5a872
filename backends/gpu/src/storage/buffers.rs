//! The row buffers that a step reads and writes.

use std::sync::Arc;

use laneway_device::{Result, RowBuffer, check};

use super::Memory;
use crate::handles::Buffer;
use crate::require;

/// Rows of numbers of `SIZE` bytes. Each row is padded to the memory's [stride](Memory::stride).
#[derive(Debug)]
pub struct Grid<const SIZE: usize, M = Buffer> {
    pub(crate) buffer: M,
    pub(crate) rows: usize,
    pub(crate) width: usize,
}

/// Rows of hidden states, in f32.
pub type Hidden<M = Buffer> = Grid<4, M>;

/// Rows between two operations, in bf16.
pub type Operand<M = Buffer> = Grid<2, M>;

impl<const SIZE: usize, M: Memory> Grid<SIZE, M> {
    /// Allocates a grid of zeros. `purpose` names the grid in errors.
    pub fn new(
        context: &Arc<M::Context>,
        purpose: &'static str,
        rows: usize,
        width: usize,
    ) -> Result<Self> {
        Self::over(|factors| M::zeroed(context, purpose, factors), purpose, rows, width)
    }

    /// Makes a grid in the memory that `take` returns. `take` is given a list of factors, whose
    /// product is the size in bytes that the grid needs.
    pub(crate) fn over(
        take: impl FnOnce(&[usize]) -> Result<M>,
        purpose: &str,
        rows: usize,
        width: usize,
    ) -> Result<Self> {
        require!(width > 0, "{purpose} have no width");
        Ok(Self { buffer: take(&[rows, M::stride(width), SIZE])?, rows, width })
    }

    /// The grid's address. Fails unless it has at least `rows` rows of exactly `width` numbers.
    pub fn holding(&self, context: &M::Context, rows: usize, width: usize) -> Result<M::Address> {
        check::buffer("a buffer", self.size(), (rows, width))?;
        self.on(context)
    }

    /// The grid's address. Fails if it belongs to another device than that of `context`.
    pub fn on(&self, context: &M::Context) -> Result<M::Address> {
        self.row(context, 0)
    }

    /// The address of a row. The caller must check that the row exists.
    pub fn row(&self, context: &M::Context, row: usize) -> Result<M::Address> {
        self.buffer.locate(context, row * M::stride(self.width) * SIZE)
    }
}

impl<const SIZE: usize, M: Memory> RowBuffer for Grid<SIZE, M> {
    fn size(&self) -> (usize, usize) {
        (self.rows, self.width)
    }
}
