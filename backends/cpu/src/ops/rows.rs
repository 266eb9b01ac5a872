//! Cheap operations on whole rows, and the loops that share rows among threads.

use std::ops::Range;

use laneway_device::Activation;

use super::Machine;
use crate::grid::{Grid, Hidden, Operand};
use crate::kernels::STRIP;

impl Machine {
    /// `x = activation(x + bias)`.
    pub fn bias(&self, x: &mut Operand, rows: usize, bias: &[f32], activation: Activation) {
        self.each_row(&mut x.0, rows, |_, words, _| {
            self.rewrite(words, bias.len(), |columns, old, numbers| {
                self.kernels.widen(old, &mut numbers[..columns.len()]);
                numbers.iter_mut().zip(&bias[columns]).for_each(|(number, bias)| *number += bias);
                match activation {
                    Activation::Identity => {}
                    Activation::Gelu => self.kernels.gelu(numbers),
                }
            });
        });
    }

    /// `sum += bias`.
    pub fn bias_add(&self, bias: &[f32], rows: usize, sum: &mut Hidden) {
        self.each_row(sum, rows, |_, sums, _| {
            sums.iter_mut().zip(bias).for_each(|(sum, bias)| *sum += bias);
        });
    }

    /// `out *= sigmoid(x · weights)`, row by row.
    pub fn sigmoid_gate(&self, x: &Operand, rows: usize, weights: &[f32], out: &mut Operand) {
        let width = out.0.width();
        self.each_row(&mut out.0, rows, |row, words, _| {
            // The dot product keeps `STRIP` separate partial sums, so that the loop vectorises.
            let (mut inputs, mut sums) = ([0.0; STRIP], [0.0; STRIP]);
            for (weights, start) in weights.chunks(STRIP).zip((0..).step_by(STRIP)) {
                let strip = &x.0.row(row)[self.kernels.words(start..start + weights.len())];
                self.kernels.widen(strip, &mut inputs[..weights.len()]);
                let terms = inputs.iter().zip(weights).map(|(input, weight)| input * weight);
                sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
            }
            let gate = (1.0 + (-sums.iter().sum::<f32>()).exp()).recip();
            self.rewrite(words, width, |columns, old, numbers| {
                self.kernels.widen(old, &mut numbers[..columns.len()]);
                numbers.iter_mut().for_each(|number| *number *= gate);
            });
        });
    }

    /// `out *= sigmoid(gates)`, number by number.
    pub fn gate_each(
        &self,
        Operand(gates, _): &Operand,
        rows: usize,
        Operand(out, _): &mut Operand,
    ) {
        self.each_row(out, rows, |row, words, _| {
            self.rewrite(words, gates.width(), |columns, old, numbers| {
                let opened = &mut [0.0; STRIP][..columns.len()];
                self.kernels.read(gates.row(row), columns.start, opened);
                self.kernels.sigmoid(opened);
                self.kernels.widen(old, &mut numbers[..columns.len()]);
                numbers.iter_mut().zip(opened).for_each(|(number, opened)| *number *= *opened);
            });
        });
    }

    /// `out = silu(scale * x)`, for as many numbers as `out` has.
    pub fn silu(&self, Operand(x, _): &Operand, rows: usize, scale: f32, out: &mut Operand) {
        let width = out.0.width();
        self.each_row(&mut out.0, rows, |row, words, _| {
            self.rewrite(words, width, |columns, _, numbers| {
                let numbers = &mut numbers[..columns.len()];
                self.kernels.read(x.row(row), columns.start, numbers);
                numbers.iter_mut().for_each(|number| *number *= scale);
                self.kernels.silu(numbers);
            });
        });
    }

    /// `out = x`.
    pub fn round(&self, x: &Hidden, rows: usize, Operand(out, _): &mut Operand) {
        self.each_row(out, rows, |row, words, _| {
            self.kernels.narrow(&x.row(row)[..x.width()], words)
        });
    }

    /// `sum += x`.
    pub fn add(&self, Operand(x, _): &Operand, rows: usize, sum: &mut Hidden) {
        self.each_row(sum, rows, |row, sums, _| {
            for (sums, start) in sums[..x.width()].chunks_mut(STRIP).zip((0..).step_by(STRIP)) {
                let terms = &mut [0.0; STRIP][..sums.len()];
                self.kernels.read(x.row(row), start, terms);
                sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += *term);
            }
        });
    }

    /// Centres the pixels on zero: `out = byte - 127.5`.
    pub fn pixels(&self, bytes: &[u8], rows: usize, Operand(out, _): &mut Operand) {
        let width = out.width();
        self.each_row(out, rows, |row, words, _| {
            self.rewrite(words, width, |columns, _, numbers| {
                for (number, &byte) in numbers.iter_mut().zip(&bytes[row * width..][columns]) {
                    *number = f32::from(byte) - 127.5;
                }
            });
        });
    }

    /// Calls `job(row, thread)` on the thread pool for each of `rows`.
    pub(super) fn by_rows(&self, rows: Range<usize>, job: impl Fn(usize, usize) + Sync) {
        self.by_runs(rows, |run, thread| run.for_each(|row| job(row, thread)));
    }

    /// Calls `job(rows, thread)` on the thread pool, for 16 rows at a time. The work is so cheap
    /// that fewer rows would not be worth a task.
    pub(super) fn by_runs(&self, rows: Range<usize>, job: impl Fn(Range<usize>, usize) + Sync) {
        const RUN: usize = 16;
        let start = |task: usize| rows.end.min(rows.start + task * RUN);
        let run = |task, thread| job(start(task)..start(task + 1), thread);
        self.pool.run(rows.len().div_ceil(RUN), run);
    }

    /// Calls `job(row, words, thread)` on each of the first `rows` of `grid`.
    pub(super) fn each_row(
        &self,
        grid: &mut Grid,
        rows: usize,
        job: impl Fn(usize, &mut [f32], usize) + Sync,
    ) {
        let grid = grid.disjoint();
        // SAFETY: each row is given to one task.
        self.by_rows(0..rows, |row, thread| job(row, unsafe { grid.row(row) }, thread));
    }

    /// Replaces the first `width` numbers in an operand's `words`, `STRIP` columns at a time.
    /// `fill(columns, old_words, numbers)` must write the new numbers of those columns.
    pub(super) fn rewrite(
        &self,
        words: &mut [f32],
        width: usize,
        fill: impl Fn(Range<usize>, &[f32], &mut [f32; STRIP]),
    ) {
        let mut numbers = [0.0; STRIP];
        for start in (0..width).step_by(STRIP) {
            let columns = start..width.min(start + STRIP);
            let words = &mut words[self.kernels.words(columns.clone())];
            fill(columns.clone(), words, &mut numbers);
            self.kernels.narrow(&numbers[..columns.len()], words);
        }
    }
}
