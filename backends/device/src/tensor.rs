//! Weights in host memory, as a checkpoint stores them.

use std::ops::Range;

use half::{bf16, f16};

use crate::quantised::Block;
use crate::{Dtype, Result, check};

/// A row-major matrix of little-endian numbers, or of quantised blocks, at any alignment.
///
/// As a weight it has one row for each output and one column for each input.
#[derive(Clone, Copy, Debug)]
pub struct Tensor<'a> {
    dtype: Dtype,
    rows: usize,
    columns: usize,
    bytes: &'a [u8],
}

impl<'a> Tensor<'a> {
    /// Views `bytes` as a matrix. Fails unless they are exactly that many numbers, and each row is
    /// whole [blocks](Dtype::block).
    pub fn new(dtype: Dtype, rows: usize, columns: usize, bytes: &'a [u8]) -> Result<Self> {
        let (block, given) = (dtype.block(), bytes.len());
        check::that(columns.is_multiple_of(block), || {
            format!("a row of {columns} numbers is not whole {dtype} blocks of {block}")
        })?;
        let size = rows.checked_mul(columns).and_then(|len| dtype.size_of(len as u64));
        check::that(size == Some(given as u64), || {
            format!("{given} bytes are not {rows} × {columns} numbers in {dtype}")
        })?;
        Ok(Self { dtype, rows, columns, bytes })
    }

    /// How the numbers are stored.
    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    /// How many rows there are.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// How many numbers are in a row.
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// The numbers as they are stored.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// A view of some of the rows.
    ///
    /// # Panics
    ///
    /// If the range goes past the last row.
    pub fn slice(&self, rows: Range<usize>) -> Self {
        let row = self.columns / self.dtype.block() * self.dtype.size();
        Self { rows: rows.len(), bytes: &self.bytes[rows.start * row..rows.end * row], ..*self }
    }

    /// The numbers as f32, which holds them exactly.
    pub fn to_f32(&self) -> Vec<f32> {
        if let Some(coding) = self.dtype.coding() {
            let mut numbers = vec![0.0; self.rows * self.columns];
            self.each_block(|at, block| {
                coding.widen(block, &mut numbers[at * coding.block..][..coding.block]);
            });
            return numbers;
        }
        match self.dtype {
            Dtype::Bf16 => self.numbers(bf16::from_le_bytes).map(bf16::to_f32).collect(),
            Dtype::F16 => self.numbers(f16::from_le_bytes).map(f16::to_f32).collect(),
            _ => self.numbers(f32::from_le_bytes).collect(),
        }
    }

    /// Calls `visit` with the index and contents of each quantised block. It does nothing unless
    /// the tensor is quantised.
    pub fn each_block(&self, mut visit: impl FnMut(usize, &Block)) {
        let mut block = Block::default();
        let bytes = if self.dtype.is_quantised() { self.bytes } else { &[] };
        for (index, bytes) in bytes.chunks_exact(self.dtype.size()).enumerate() {
            block.read(self.dtype, bytes);
            visit(index, &block);
        }
    }

    fn numbers<T, const N: usize>(&self, read: impl Fn([u8; N]) -> T) -> impl Iterator<Item = T> {
        self.bytes.as_chunks().0.iter().map(move |&number| read(number))
    }
}
