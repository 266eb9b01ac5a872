//! Weights in host memory, as a checkpoint stores them.

use std::ops::Range;

use half::{bf16, f16};

use crate::{DeviceError, Result};

/// How a checkpoint stores one number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dtype {
    /// Brain floating point, 16 bits.
    Bf16,
    /// IEEE half precision.
    F16,
    /// IEEE single precision.
    F32,
}

impl Dtype {
    /// The bytes that one number takes.
    pub fn size(self) -> usize {
        match self {
            Self::Bf16 | Self::F16 => 2,
            Self::F32 => 4,
        }
    }
}

/// A row-major matrix of little-endian numbers, at any alignment.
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
    /// Views `bytes` as a matrix. Fails unless they are exactly that many numbers.
    pub fn new(dtype: Dtype, rows: usize, columns: usize, bytes: &'a [u8]) -> Result<Self> {
        let size = rows.checked_mul(columns).and_then(|len| len.checked_mul(dtype.size()));
        if size != Some(bytes.len()) {
            let given = bytes.len();
            let cause = format!("{given} bytes are not {rows} × {columns} numbers in {dtype:?}");
            return Err(DeviceError::BadArguments(cause));
        }
        Ok(Self { dtype, rows, columns, bytes })
    }

    /// How its numbers are stored.
    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    /// Its height.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// Its width.
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// Its numbers as they are stored.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// Some of its rows.
    ///
    /// # Panics
    ///
    /// If it has no such rows.
    pub fn slice(&self, rows: Range<usize>) -> Self {
        let row = self.columns * self.dtype.size();
        Self { rows: rows.len(), bytes: &self.bytes[rows.start * row..rows.end * row], ..*self }
    }

    /// Appends its numbers to `out`, each rounded to the nearest bf16.
    pub fn extend_bf16(&self, out: &mut Vec<bf16>) {
        match self.dtype {
            Dtype::Bf16 => out.extend(self.numbers(bf16::from_le_bytes)),
            Dtype::F16 | Dtype::F32 => out.extend(self.to_f32().into_iter().map(bf16::from_f32)),
        }
    }

    /// Its numbers, exactly.
    pub fn to_f32(&self) -> Vec<f32> {
        match self.dtype {
            Dtype::Bf16 => self.numbers(bf16::from_le_bytes).map(bf16::to_f32).collect(),
            Dtype::F16 => self.numbers(f16::from_le_bytes).map(f16::to_f32).collect(),
            Dtype::F32 => self.numbers(f32::from_le_bytes).collect(),
        }
    }

    fn numbers<T, const N: usize>(&self, read: impl Fn([u8; N]) -> T) -> impl Iterator<Item = T> {
        self.bytes.as_chunks().0.iter().map(move |&number| read(number))
    }
}
