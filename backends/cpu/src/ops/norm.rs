//! The root-mean-square norm.

use super::Machine;
use crate::grid::{Hidden, Operand};
use crate::kernels::{LANES, STRIP};

impl Machine {
    /// Norms row `source(row)` of `x` into each of the first `rows` of `out`.
    pub fn norm(
        &self,
        Hidden(x): &Hidden,
        (rows, source): (usize, impl Fn(usize) -> usize + Sync),
        gains: &[f32],
        epsilon: f32,
        Operand(out): &mut Operand,
    ) {
        let out = out.disjoint();
        self.by_rows(rows, |rows, _| {
            for row in rows {
                // SAFETY: each task has its own rows.
                let out = unsafe { out.row(row) };
                self.norm_row(&x.row(source(row))[..x.width()], gains, epsilon, out);
            }
        });
    }

    fn norm_row(&self, x: &[f32], gains: &[f32], epsilon: f32, out: &mut [f32]) {
        let mut squares = [0.0; LANES];
        let (whole, rest) = x.as_chunks::<LANES>();
        for numbers in whole {
            squares.iter_mut().zip(numbers).for_each(|(sum, x)| *sum += x * x);
        }
        let total: f32 = squares.into_iter().chain(rest.iter().map(|x| x * x)).sum();
        let scale = (total / x.len() as f32 + epsilon).sqrt().recip();

        let mut normed = [0.0; STRIP];
        let words = out.chunks_mut(self.kernels.words(0..STRIP).end);
        for ((x, gains), words) in x.chunks(STRIP).zip(gains.chunks(STRIP)).zip(words) {
            for ((normed, x), gain) in normed.iter_mut().zip(x).zip(gains) {
                *normed = x * scale * gain;
            }
            self.kernels.narrow(&normed[..x.len()], words);
        }
    }
}
