//! The operations on a model's residual streams, which lie side by side in each row.

use super::Machine;
use super::norm::{norm_in_place, sum_of};
use crate::grid::{Hidden, Operand};
use crate::scratch::{PerThread, parts};

impl Machine {
    /// Copies `x` to each residual stream of `out`.
    pub fn spread(&self, x: &Hidden, rows: usize, out: &mut Hidden) {
        let (width, all) = (x.width(), out.width());
        self.each_row(out, rows, |row, streams, _| {
            let x = &x.row(row)[..width];
            streams[..all].chunks_mut(width).for_each(|stream| stream.copy_from_slice(x));
        });
    }

    /// Writes the RMS norm of each residual stream of `x` to `out`.
    pub fn norm_streams(
        &self,
        (x, rows, streams): (&Hidden, usize, usize),
        gains: &[f32],
        epsilon: f32,
        scratch: &PerThread<f32>,
        Operand(out, _): &mut Operand,
    ) {
        let width = x.width() / streams;
        self.each_row(out, rows, |row, words, thread| {
            let numbers = &mut scratch.of(thread)[..width];
            for at in (0..x.width()).step_by(width) {
                numbers.copy_from_slice(&x.row(row)[at..][..width]);
                norm_in_place(numbers, &gains[at..], epsilon);
                self.kernels.write(numbers, words, at);
            }
        });
    }

    /// `out = mean(sigmoid(gates) * x)` over the residual streams, and `cleared = 0`.
    pub fn mix_streams(
        &self,
        [Operand(x, _), Operand(gates, _)]: [&Operand; 2],
        rows: usize,
        scratch: &PerThread<f32>,
        Operand(out, _): &mut Operand,
        cleared: &mut Hidden,
    ) {
        let (width, cleared) = (out.width(), cleared.disjoint());
        let share = ((x.width() / width) as f32).recip();
        self.each_row(out, rows, |row, words, thread| {
            let scratch = &mut scratch.of(thread);
            let [inputs, opened, sums] = parts(scratch, [width; 3]);
            sums.fill(0.0);
            for at in (0..x.width()).step_by(width) {
                self.kernels.read(x.row(row), at, inputs);
                self.kernels.read(gates.row(row), at, opened);
                self.kernels.sigmoid(opened);
                self.kernels.add_products(opened, inputs, sums);
            }
            sums.iter_mut().for_each(|sum| *sum *= share);
            self.kernels.narrow(sums, words);
            // SAFETY: each row is given to one task.
            unsafe { cleared.part(row, 0..width) }.fill(0.0);
        });
    }

    /// Adds `x` to each residual stream of `sum`, weighted by the gates from column `gates_at` on.
    pub fn inject_streams(
        &self,
        (x, rows): (&Hidden, usize),
        (Operand(gates, _), gates_at): (&Operand, usize),
        sum: &mut Hidden,
    ) {
        let (width, streams) = (x.width(), sum.width() / x.width());
        self.each_row(sum, rows, |row, sums, _| {
            for (stream, sums) in sums.chunks_mut(width).take(streams).enumerate() {
                let gate = self.kernels.number(gates.row(row), gates_at + stream);
                let weight = 2.0 / (1.0 + (-gate / streams as f32).exp());
                sums.iter_mut().zip(x.row(row)).for_each(|(sum, x)| *sum += weight * x);
            }
        });
    }

    /// Runs [`Op::GateNgrams`](laneway_device::Op::GateNgrams).
    pub fn gate_ngrams(
        &self,
        (Operand(keys_and_value, _), rows, streams): (&Operand, usize, usize),
        [key_gains, query_gains, out_gains]: [&[f32]; 3],
        epsilon: f32,
        scratch: &PerThread<f32>,
        sum: &mut Hidden,
        Operand(out, _): &mut Operand,
    ) {
        let (all, width, sum) = (sum.width(), sum.width() / streams, sum.disjoint());
        self.each_row(out, rows, |row, words, thread| {
            let scratch = &mut scratch.of(thread);
            let [key, query, gated] = parts(scratch, [width; 3]);
            for at in (0..all).step_by(width) {
                // SAFETY: each row is given to one task.
                let stream = unsafe { sum.part(row, at..at + width) };
                self.kernels.read(keys_and_value.row(row), at, key);
                norm_in_place(key, &key_gains[at..], epsilon);
                query.copy_from_slice(stream);
                norm_in_place(query, &query_gains[at..], epsilon);
                query.iter_mut().zip(&*key).for_each(|(query, key)| *query *= key);
                let score = sum_of(query, |term| term) / (width as f32).sqrt();
                let root =
                    if score == 0.0 { 0.0 } else { score.signum() * score.abs().max(1e-6).sqrt() };
                let gate = (1.0 + (-root).exp()).recip();

                self.kernels.read(keys_and_value.row(row), all, gated);
                for (sum, gated) in stream.iter_mut().zip(&mut *gated) {
                    *gated *= gate;
                    *sum += *gated;
                }
                norm_in_place(gated, &out_gains[at..], epsilon);
                self.kernels.write(gated, words, at);
            }
        });
    }
}
