//! Seeded random numbers, and matrices of them in any dtype.

use half::{bf16, f16};

use super::reference::{self, Table};
use crate::quantised::Coding;
use crate::{Dtype, Tensor};

/// A seeded source of random numbers.
pub struct Rng(pub u64);

impl Rng {
    /// A number below `bound`.
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (((self.0 >> 32) * bound as u64) >> 32) as usize
    }

    /// Numbers with a mean of 0 and a standard deviation of `spread`.
    pub fn numbers(&mut self, count: usize, spread: f32) -> Vec<f32> {
        let mut unit = || self.below(1 << 24) as f32 / (1 << 23) as f32 - 1.0;
        (0..count).map(|_| unit() * spread * 3_f32.sqrt()).collect()
    }

    pub fn bytes(&mut self, count: usize) -> Vec<u8> {
        (0..count).map(|_| self.below(256) as u8).collect()
    }
}

/// A matrix of weights, both as a checkpoint stores it and as a table for the reference.
#[derive(Clone)]
pub struct Matrix {
    dtype: Dtype,
    /// The first byte is padding, so that the numbers are misaligned.
    bytes: Vec<u8>,
    pub size: (usize, usize),
    pub table: Table,
}

impl Matrix {
    /// Random weights, scaled so that a matmul's outputs have about the standard deviation of its
    /// inputs. The reference table has the weights rounded to bf16, unless `exact` says that the
    /// device doesn't round them.
    pub fn seeded(rng: &mut Rng, dtype: Dtype, size: (usize, usize), exact: bool) -> Self {
        let (count, spread) = (size.0 * size.1, (size.1 as f32).sqrt().recip());
        let stored = match dtype.coding() {
            Some(coding) => blocks(rng, dtype, &coding, count, spread),
            None => floats(dtype, &rng.numbers(count, spread)),
        };
        Self::new(dtype, size, &stored, exact)
    }

    pub fn filled(number: f32, size: (usize, usize)) -> Self {
        Self::new(Dtype::Bf16, size, &floats(Dtype::Bf16, &vec![number; size.0 * size.1]), false)
    }

    /// The identity matrix. Its `table`, the float64 copy for the reference computation, is left
    /// empty, because it could be very large.
    pub fn identity(width: usize) -> Self {
        let mut bytes = vec![0; 1 + 2 * width * width];
        for number in bytes[1..].chunks_mut(2).step_by(width + 1) {
            number.copy_from_slice(&bf16::ONE.to_le_bytes());
        }
        Self { dtype: Dtype::Bf16, size: (width, width), bytes, table: Table::new() }
    }

    fn new(dtype: Dtype, size: (usize, usize), stored: &[u8], exact: bool) -> Self {
        let mut numbers = view(dtype, size, stored).to_f32();
        if !exact {
            numbers.iter_mut().for_each(|number| *number = bf16::from_f32(*number).to_f32());
        }
        Self {
            dtype,
            size,
            bytes: [&[0], stored].concat(),
            table: reference::table(&numbers, size.1),
        }
    }

    pub fn tensor(&self) -> Tensor<'_> {
        view(self.dtype, self.size, &self.bytes[1..])
    }
}

fn view(dtype: Dtype, (rows, columns): (usize, usize), bytes: &[u8]) -> Tensor<'_> {
    Tensor::new(dtype, rows, columns, bytes).expect("the bytes were made for this size")
}

fn floats(dtype: Dtype, numbers: &[f32]) -> Vec<u8> {
    match dtype {
        Dtype::Bf16 => numbers.iter().flat_map(|&x| bf16::from_f32(x).to_le_bytes()).collect(),
        Dtype::F16 => numbers.iter().flat_map(|&x| f16::from_f32(x).to_le_bytes()).collect(),
        _ => numbers.iter().flat_map(|x| x.to_le_bytes()).collect(),
    }
}

/// Quantised blocks of random bytes that hold `count` numbers. Their scales have either sign, and
/// give the numbers a standard deviation of about `spread`.
fn blocks(rng: &mut Rng, dtype: Dtype, coding: &Coding, count: usize, spread: f32) -> Vec<u8> {
    let (scale_at, offset_at) = dtype.scales_at();
    // The offset is about half the range of the codes, which centres the weights on zero. Q4_1 and
    // Q5_1 add their offset and the others subtract it, so the sign differs.
    let centre = ((1 << coding.bits) - 1) as f32 / if coding.block == 32 { -2.0 } else { 2.0 };
    let mut make = |count: usize, typical: f32| {
        let mut bytes = rng.bytes(count / coding.block * dtype.size());
        for block in bytes.chunks_mut(dtype.size()) {
            let scale = rng.numbers(1, typical)[0];
            let offset = offset_at.map(|at| (at, scale * centre + rng.numbers(1, typical)[0]));
            for (at, number) in offset.into_iter().chain([(scale_at, scale)]) {
                block[at..][..2].copy_from_slice(&f16::from_f32(number).to_le_bytes());
            }
        }
        bytes
    };
    let trial = view(dtype, (1, 4096), &make(4096, 1.0)).to_f32();
    make(count, spread / reference::rms(&reference::table(&trial, 4096)[0]) as f32)
}
