//! Rotating queries and keys by their positions, and writing keys and values to the cache.

use super::{Attending, Machine};
use crate::cache::{Cache, PAGE};
use crate::grid::Operand;
use crate::memory::Disjoint;

impl Machine {
    /// Rotates the queries and keys of `qkv` in place.
    pub fn rope(&self, Operand(qkv, _): &mut Operand, frequencies: &[f32], step: &Attending) {
        let heads = step.heads;
        self.each_row(qkv, step.positions.len(), |row, words, thread| {
            let scratch = &mut *step.scratch[thread].lock();
            let (head, rotations) = scratch.numbers[..2 * heads.size].split_at_mut(heads.size);
            let (sines, cosines) = rotations.split_at_mut(heads.size / 2);
            for ((sin, cos), frequency) in sines.iter_mut().zip(&mut *cosines).zip(frequencies) {
                (*sin, *cos) = (step.positions[row] as f32 * frequency).sin_cos();
            }
            let each = self.kernels.words(0..heads.size).end;
            for words in words.chunks_mut(each).take(heads.query + heads.kv) {
                self.kernels.widen(words, head);
                let (low, high) = head.split_at_mut(heads.size / 2);
                let rotations = sines.iter().zip(&*cosines);
                for ((a, b), (sin, cos)) in low.iter_mut().zip(high).zip(rotations) {
                    (*a, *b) = (*a * cos - *b * sin, *b * cos + *a * sin);
                }
                self.kernels.narrow(head, words);
            }
        });
    }

    /// Writes the keys and values of `qkv` to the cache. A task is one KV head.
    pub fn write_kv(&self, qkv: &Operand, cache: &Cache, layer: usize, step: &Attending) {
        let (heads, mut lines) = (step.heads, cache.lines.lock());
        let blocks = Disjoint::new(&mut lines, cache.block_lines);
        self.pool.run(heads.kv, |head, thread| {
            let scratch = &mut *step.scratch[thread].lock();
            let (key, value) = scratch.numbers[..2 * heads.size].split_at_mut(heads.size);
            let [keys, values] = [heads.query + head, heads.query + heads.kv + head]
                .map(|head| self.kernels.words(head * heads.size..(head + 1) * heads.size));
            for run in &step.runs {
                let page = step.table[run.pages_at + run.position / PAGE];
                // SAFETY: each task writes only the cache's blocks for its own KV head, so no two
                // tasks share a block, even if two spans name the same page.
                let block = unsafe { blocks.row(cache.block(page, layer, head)) };
                for (row, place) in run.rows.clone().zip(run.position % PAGE..) {
                    self.kernels.widen(&qkv.0.row(row)[keys.clone()], key);
                    self.kernels.widen(&qkv.0.row(row)[values.clone()], value);
                    cache.write(block, place, key, value);
                }
            }
        });
    }
}
