//! Rotating queries and keys by their positions, and writing keys and values to the cache.

use laneway_device::Axes;

use super::{Attending, Machine};
use crate::cache::{Cache, PAGE};
use crate::grid::Operand;
use crate::memory::Disjoint;
use crate::scratch::parts;

/// How fast each pair of a head's numbers turns, and with which coordinate.
#[derive(Clone, Copy)]
pub struct Rope<'a> {
    pub frequencies: &'a [f32],
    pub axes: Option<Axes>,
}

/// The sine and cosine of each pair's angle, for one row.
pub(super) struct Rotation<'a> {
    sines: &'a [f32],
    cosines: &'a [f32],
}

impl Rope<'_> {
    /// Works out, in `scratch`, the rotation of a row with these `coordinates`.
    pub(super) fn at<'a>(&self, coordinates: [u32; 3], scratch: &'a mut [f32]) -> Rotation<'a> {
        let [sines, cosines] = parts(scratch, [self.frequencies.len(); 2]);
        for (pair, frequency) in self.frequencies.iter().enumerate() {
            let coordinate = coordinates[self.axes.map_or(0, |axes| axes.of(pair))];
            (sines[pair], cosines[pair]) = (coordinate as f32 * frequency).sin_cos();
        }
        Rotation { sines, cosines }
    }
}

impl Rotation<'_> {
    /// Rotates the first numbers of `head`, two for each frequency.
    pub fn apply(&self, head: &mut [f32]) {
        let (low, high) = head.split_at_mut(self.sines.len());
        let angles = self.sines.iter().zip(self.cosines);
        for ((a, b), (sin, cos)) in low.iter_mut().zip(high).zip(angles) {
            (*a, *b) = (*a * cos - *b * sin, *b * cos + *a * sin);
        }
    }
}

impl Attending {
    /// The coordinates that `rope` turns a row by. Without axes, they are all the row's position.
    pub(super) fn coordinates(&self, row: usize, rope: Rope<'_>) -> [u32; 3] {
        match rope.axes.and(self.coordinates_at) {
            Some(at) => self.table[at..].as_chunks().0[row],
            None => [self.positions[row]; 3],
        }
    }
}

impl Machine {
    /// Rotates the queries and keys of `qkv` in place.
    pub fn rope(&self, Operand(qkv, _): &mut Operand, rope: Rope<'_>, step: &Attending) {
        let heads = step.heads;
        self.each_row(qkv, step.positions.len(), |row, words, thread| {
            let scratch = &mut *step.scratch[thread].lock();
            let [rotated, angles] = parts(&mut scratch.numbers, [2 * rope.frequencies.len(); 2]);
            let rotation = rope.at(step.coordinates(row, rope), angles);
            let each = self.kernels.words(0..heads.size).end;
            for words in words.chunks_mut(each).take(heads.query + heads.kv) {
                self.kernels.widen(words, rotated);
                rotation.apply(rotated);
                self.kernels.narrow(rotated, words);
            }
        });
    }

    /// Writes the keys and values of `qkv` to the cache. A task is one KV head.
    pub fn write_kv(&self, qkv: &Operand, cache: &Cache, layer: usize, step: &Attending) {
        let (heads, mut lines) = (step.heads, cache.lines.lock());
        let blocks = Disjoint::new(&mut lines, Cache::block_lines(heads));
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
