//! The rows that a step reads and writes.

use std::ops::Deref;
use std::sync::Arc;

use half::bf16;
use laneway_device::{Result, Rows, check};

use super::Memory;
use crate::handles::Buffer;
use crate::require;

/// Rows of numbers of `SIZE` bytes, each row padded to the memory's [stride](Memory::stride).
#[derive(Debug)]
pub struct Grid<const SIZE: usize, M = Buffer> {
    pub(crate) buffer: M,
    pub(crate) rows: usize,
    pub(crate) width: usize,
}

/// Rows of the residual stream, in f32.
#[derive(Debug)]
pub struct Hidden<M = Buffer>(pub(crate) Grid<4, M>);

/// Rows between two operations, in bf16.
#[derive(Debug)]
pub struct Operand<M = Buffer>(pub(crate) Grid<2, M>);

impl<const SIZE: usize, M: Memory> Grid<SIZE, M> {
    /// Allocates one, of zeros.
    pub fn new(
        context: &Arc<M::Context>,
        purpose: &'static str,
        rows: usize,
        width: usize,
    ) -> Result<Self> {
        Self::over(|factors| M::zeroed(context, purpose, factors), purpose, rows, width)
    }

    /// Lays one over the memory that `take` gives for the product of some factors.
    pub(crate) fn over(
        take: impl FnOnce(&[usize]) -> Result<M>,
        purpose: &str,
        rows: usize,
        width: usize,
    ) -> Result<Self> {
        require!(width > 0, "{purpose} have no width");
        Ok(Self { buffer: take(&[rows, M::stride(width), SIZE])?, rows, width })
    }

    /// Its rows, and the numbers in each.
    pub fn size(&self) -> (usize, usize) {
        (self.rows, self.width)
    }

    /// Its address, if it has at least `rows` rows of exactly `width`.
    pub fn holding(&self, context: &M::Context, rows: usize, width: usize) -> Result<M::Address> {
        check::buffer("a buffer", self.size(), (rows, width))?;
        self.row(context, 0)
    }

    /// The address of a row. It is only of use if there is such a row.
    pub fn row(&self, context: &M::Context, row: usize) -> Result<M::Address> {
        self.buffer.locate(context, row * M::stride(self.width) * SIZE)
    }

    fn numbers(&self, number: impl Fn([u8; SIZE]) -> f32) -> Result<Vec<f32>> {
        let bytes = self.buffer.get()?;
        let rows = bytes.as_chunks().0.chunks(M::stride(self.width));
        Ok(rows.flat_map(|row| &row[..self.width]).map(|&bytes| number(bytes)).collect())
    }
}

impl<M: Memory> Hidden<M> {
    /// Allocates one, of zeros.
    pub fn new(context: &Arc<M::Context>, rows: Rows, width: usize) -> Result<Self> {
        Grid::new(context, "hidden states", rows.get(), width).map(Self)
    }

    /// All its numbers, which no queue may be writing.
    pub fn read(&self) -> Result<Vec<f32>> {
        self.numbers(f32::from_le_bytes)
    }

    /// Overwrites its first rows, which no queue may be using.
    pub fn write(&mut self, values: &[f32]) -> Result<()> {
        check::write(values, self.size(), 0)?;
        let padding = vec![0.0; M::stride(self.width) - self.width];
        let padded = values.chunks(self.width).flat_map(|row| row.iter().chain(&padding));
        let bytes: Vec<_> = padded.flat_map(|number| number.to_le_bytes()).collect();
        self.0.buffer.put(0, &bytes)
    }
}

impl<M: Memory> Operand<M> {
    /// Allocates one, of zeros.
    pub fn new(context: &Arc<M::Context>, rows: Rows, width: usize) -> Result<Self> {
        Grid::new(context, "operands", rows.get(), width).map(Self)
    }

    /// All its numbers, which no queue may be writing.
    pub fn read(&self) -> Result<Vec<f32>> {
        self.numbers(|bytes| bf16::from_le_bytes(bytes).to_f32())
    }
}

impl<M> Deref for Hidden<M> {
    type Target = Grid<4, M>;

    fn deref(&self) -> &Grid<4, M> {
        &self.0
    }
}

impl<M> Deref for Operand<M> {
    type Target = Grid<2, M>;

    fn deref(&self) -> &Grid<2, M> {
        &self.0
    }
}
