//! RMS norm, of whole rows or of single heads, and layer norm.

use laneway_device::Gate;

use super::{Attending, Machine};
use crate::grid::{Hidden, Operand};
use crate::kernels::LANES;
use crate::scratch::{PerThread, parts};

impl Machine {
    /// For each `row` below `rows`, writes the RMS norm of row `source(row)` of `x` to that row of
    /// `out`.
    pub fn norm(
        &self,
        x: &Hidden,
        (rows, source): (usize, impl Fn(usize) -> usize + Sync),
        gains: &[f32],
        epsilon: f32,
        Operand(out, _): &mut Operand,
    ) {
        self.each_row(out, rows, |row, words, _| {
            self.norm_row(&x.row(source(row))[..x.width()], gains, epsilon, words);
        });
    }

    /// Applies RMS norm to each query head and each key head of `qkv`, in place.
    pub fn norm_heads(
        &self,
        Operand(qkv, _): &mut Operand,
        [query_gains, key_gains]: [&[f32]; 2],
        epsilon: f32,
        step: &Attending,
    ) {
        let heads = step.heads;
        self.each_row(qkv, step.positions.len(), |_, words, thread| {
            let head = &mut step.scratch[thread].lock().numbers[..heads.size];
            let each = words.chunks_mut(self.kernels.words(0..heads.size).end);
            for (number, words) in each.take(heads.query + heads.kv).enumerate() {
                self.kernels.widen(words, head);
                let gains = if number < heads.query { query_gains } else { key_gains };
                self.norm_row(head, gains, epsilon, words);
            }
        });
    }

    /// Applies RMS norm to each head of `x`, and multiplies it by `gate` of the numbers from column
    /// `gates_at` on.
    pub fn gated_norm(
        &self,
        (Operand(x, _), rows): (&mut Operand, usize),
        (Operand(gates, _), gates_at): (&Operand, usize),
        gate: Gate,
        (gains, epsilon): (&[f32], f32),
        scratch: &PerThread<f32>,
    ) {
        let width = x.width();
        self.each_row(x, rows, |row, words, thread| {
            let scratch = &mut scratch.of(thread);
            let [numbers, opened] = parts(scratch, [width; 2]);
            self.kernels.widen(words, numbers);
            numbers.chunks_mut(gains.len()).for_each(|head| norm_in_place(head, gains, epsilon));
            self.kernels.read(gates.row(row), gates_at, opened);
            match gate {
                Gate::Silu => self.kernels.silu(opened),
                Gate::Sigmoid => self.kernels.sigmoid(opened),
            }
            numbers.iter_mut().zip(opened).for_each(|(number, opened)| *number *= *opened);
            self.kernels.narrow(numbers, words);
        });
    }

    /// Writes the layer norm of the first `rows` of `x` to `out`.
    pub fn layer_norm(
        &self,
        (x, rows): (&Hidden, usize),
        [gains, bias]: [&[f32]; 2],
        epsilon: f32,
        Operand(out, _): &mut Operand,
    ) {
        self.each_row(out, rows, |row, words, _| {
            let x = &x.row(row)[..x.width()];
            let centre = mean(x, |x| x);
            let scale = (mean(x, |x| (x - centre) * (x - centre)) + epsilon).sqrt().recip();
            self.rewrite(words, x.len(), |columns, _, normed| {
                let weights = gains[columns.clone()].iter().zip(&bias[columns.clone()]);
                for ((normed, x), (gain, bias)) in normed.iter_mut().zip(&x[columns]).zip(weights) {
                    *normed = (x - centre) * scale * gain + bias;
                }
            });
        });
    }

    fn norm_row(&self, x: &[f32], gains: &[f32], epsilon: f32, words: &mut [f32]) {
        let scale = inverse_rms(x, epsilon);
        self.rewrite(words, x.len(), |columns, _, normed| {
            let inputs = x[columns.clone()].iter().zip(&gains[columns]);
            for (normed, (x, gain)) in normed.iter_mut().zip(inputs) {
                *normed = x * scale * gain;
            }
        });
    }
}

/// Applies RMS norm to `x`, with the first of `gains`.
pub(super) fn norm_in_place(x: &mut [f32], gains: &[f32], epsilon: f32) {
    let scale = inverse_rms(x, epsilon);
    x.iter_mut().zip(gains).for_each(|(x, gain)| *x = *x * scale * gain);
}

fn inverse_rms(x: &[f32], epsilon: f32) -> f32 {
    (mean(x, |x| x * x) + epsilon).sqrt().recip()
}

fn mean(x: &[f32], term: impl Fn(f32) -> f32) -> f32 {
    sum_of(x, term) / x.len() as f32
}

/// The sum of `term` over the numbers of `x`. It keeps one sum for each vector lane, so that the loop
/// vectorises.
pub(super) fn sum_of(x: &[f32], term: impl Fn(f32) -> f32) -> f32 {
    let mut sums = [0.0; LANES];
    let (whole, rest) = x.as_chunks::<LANES>();
    for numbers in whole {
        sums.iter_mut().zip(numbers).for_each(|(sum, &x)| *sum += term(x));
    }
    sums.into_iter().chain(rest.iter().map(|&x| term(x))).sum()
}
