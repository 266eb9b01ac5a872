//! Sparse attention and its indexer.
//!
//! A row that is early enough to see every group attends as in plain attention. A later row chooses
//! its groups, gathers their keys and values into a page's worth of scratch memory at a time, and
//! attends to that. Which way a row goes depends only on its position.

use laneway_device::{Heads, Indexer, Result, Workspace, check};

use super::attention::Queries;
use super::norm::norm_in_place;
use super::rope::Rope;
use super::{Attending, Machine, Reach};
use crate::cache::{Cache, PAGE};
use crate::grid::{Grid, Operand};
use crate::index_keys::IndexKeys;
use crate::kernels::{Ahead, Line, TILE, Tile, tiles};
use crate::memory::{Disjoint, Heap, Memory};
use crate::scratch::{PerThread, parts};

/// The scratch memory of sparse attention.
pub struct Choosing {
    indexer: Indexer,
    /// The step's rows that have more groups than they may see.
    choosers: Vec<Chooser>,
    /// The groups that each of `choosers` sees, in order of position.
    chosen: Memory<u32>,
    /// One row's groups, each as its [rank].
    ranks: PerThread<u64>,
    /// A block of gathered keys and values.
    gathered: PerThread<Line>,
}

struct Chooser {
    row: usize,
    /// How many positions the row's request has, up to and including the row's own.
    length: usize,
    /// The index at which the request's page list starts in the step's table.
    pages_at: usize,
}

impl Choosing {
    pub fn new(
        heap: &Heap,
        (heads, indexer): (Heads, Indexer),
        workspace: &Workspace,
        threads: usize,
    ) -> Result<Self> {
        let (purpose, rows) = ("sparse attention", workspace.rows.get());
        let most_groups = workspace.context.get() / indexer.group;
        Ok(Self {
            indexer,
            choosers: check::reserved(purpose, rows)?,
            chosen: heap.sparse(purpose, &[rows, indexer.groups.min(most_groups)])?,
            ranks: PerThread::new(heap, purpose, threads, most_groups)?,
            gathered: PerThread::new(heap, purpose, threads, Cache::block_lines(heads))?,
        })
    }
}

/// A number that is lower for a group with a higher `score`, and for the earlier of two groups with
/// the same score. Its low half is the group. A score is never negative, so its bits sort as it does.
fn rank(score: f32, group: usize) -> u64 {
    u64::from(!score.to_bits()) << 32 | group as u64
}

impl Machine {
    /// Applies RMS norm and then rope to each of the indexer's queries, in place.
    pub fn index_queries(
        &self,
        (Operand(index, _), indexer): (&mut Operand, Indexer),
        (gains, epsilon): (&[f32], f32),
        rope: Rope<'_>,
        step: &Attending,
        scratch: &PerThread<f32>,
    ) {
        self.each_row(index, step.positions.len(), |row, words, thread| {
            let scratch = &mut scratch.of(thread);
            let [query, angles] = parts(scratch, [indexer.size; 2]);
            let rotation = rope.at(step.coordinates(row, rope), angles);
            for at in (0..indexer.heads).map(|head| head * indexer.size) {
                self.kernels.read(words, at, query);
                norm_in_place(query, gains, epsilon);
                rotation.apply(query);
                self.kernels.write(query, words, at);
            }
        });
    }

    /// Writes each row's key for the indexer to the cache, and the key of each group that a row
    /// completes. There is only one key a row, so this is not worth sharing among threads.
    pub fn index_keys(
        &self,
        (Operand(index, _), indexer): (&Operand, Indexer),
        (gains, epsilon): (&[f32], f32),
        rope: Rope<'_>,
        (keys, layer): (&mut IndexKeys, usize),
        step: &Attending,
        scratch: &mut [f32],
    ) {
        let [key, angles] = parts(scratch, [indexer.size; 2]);
        for run in &step.runs {
            let block = keys.block(step.table[run.pages_at + run.position / PAGE], layer);
            for (row, place) in run.rows.clone().zip(run.position % PAGE..) {
                self.kernels.read(index.row(row), indexer.heads * indexer.size, key);
                if let Some(start) = keys.write((block, place), step.coordinates(row, rope), key) {
                    norm_in_place(key, gains, epsilon);
                    rope.at(start, angles).apply(key);
                    keys.write_group((block, place), key);
                }
            }
        }
    }

    /// Finds the step's rows that can't see all their groups, and chooses the best groups for each.
    pub fn choose_groups(
        &self,
        Operand(index, _): &Operand,
        (keys, layer): (&IndexKeys, usize),
        step: &Attending,
        choosing: &mut Choosing,
    ) {
        let Choosing { indexer, choosers, chosen, ranks, .. } = choosing;
        choosers.clear();
        for run in &step.runs {
            let rows = run.rows.clone().zip(run.position + 1..);
            let rows = rows.filter(|&(_, length)| length > indexer.sees_all_of());
            choosers.extend(rows.map(|(row, length)| Chooser {
                row,
                length,
                pages_at: run.pages_at,
            }));
        }
        let chosen = Disjoint::new(chosen, indexer.groups);
        self.pool.run(choosers.len(), |task, thread| {
            let Chooser { row, length, pages_at } = choosers[task];
            let ranks = &mut ranks.of(thread)[..length / indexer.group];
            let blocks = step.table[pages_at..].iter().map(|&page| keys.block(page, layer));
            self.rank_groups((index, row), *indexer, keys, blocks, ranks);
            let (best, ..) = ranks.select_nth_unstable(indexer.groups);
            // SAFETY: each task has its own row.
            let chosen = unsafe { chosen.row(task) };
            chosen.iter_mut().zip(best).for_each(|(group, rank)| *group = *rank as u32);
            chosen.sort_unstable();
        });
    }

    /// Fills `ranks` with the [rank] of each of a request's first groups, for one row of `index`.
    fn rank_groups(
        &self,
        (index, row): (&Grid, usize),
        indexer: Indexer,
        keys: &IndexKeys,
        blocks: impl Iterator<Item = usize>,
        ranks: &mut [u64],
    ) {
        let (each, mut products) = (PAGE / indexer.group, [[0.0; PAGE]; TILE]);
        let mut blocks = blocks.take(ranks.len().div_ceil(each)).map(|it| keys.read(it)).peekable();
        for (ranks, first) in ranks.chunks_mut(each).zip((0..).step_by(each)) {
            let Some(panels) = blocks.next() else { return };
            let (ahead, mut scores) =
                (Ahead::share_of(*blocks.peek().unwrap_or(&panels), 0, 1), [0.0; PAGE]);
            for tile in tiles(0..indexer.heads, TILE) {
                let mut rows: [&[f32]; TILE] = [&[]; TILE];
                for (query, head) in rows.iter_mut().zip(tile.clone()) {
                    *query = &index.row(row)[self.kernels.words(0..head * indexer.size).end..];
                }
                let (rows, out) = (&rows[..tile.len()], products.as_flattened_mut());
                self.kernels.multiply(Tile {
                    rows,
                    panels,
                    ahead,
                    out,
                    stride: PAGE,
                    resume: false,
                });
                for products in &products[..tile.len()] {
                    let pairs = scores.iter_mut().zip(&products[..each]);
                    pairs.for_each(|(score, product)| *score += product.max(0.0));
                }
            }
            for ((slot, score), group) in ranks.iter_mut().zip(scores).zip(first..) {
                *slot = rank(score, group);
            }
        }
    }

    /// Attends from each row to the groups that [`choose_groups`](Self::choose_groups) chose for it,
    /// and to the positions after its last complete group. A task is one KV head of one row.
    pub fn sparse_attention(
        &self,
        qkv: &Operand,
        (cache, layer): (&Cache, usize),
        scale: f32,
        (step, choosing): (&Attending, &Choosing),
        out: &mut Operand,
    ) {
        let Choosing { indexer, choosers, chosen, gathered, .. } = choosing;
        let (Indexer { group, groups, .. }, heads) = (*indexer, step.heads);
        self.attention(
            qkv,
            (cache, layer),
            scale,
            Reach::CausalUpTo(indexer.sees_all_of()),
            step,
            out,
        );

        let (lines, out) = (cache.lines.lock(), out.0.disjoint());
        self.pool.run(heads.kv * choosers.len(), |task, thread| {
            let (head, number) = (task / choosers.len(), task % choosers.len());
            let Chooser { row, length, pages_at } = choosers[number];
            let (scratch, gathered) = (&mut *step.scratch[thread].lock(), &mut gathered.of(thread));
            let mut queries = Queries::new(self, (&qkv.0, row..row + 1), (heads, head), scratch);
            // The incomplete group is gathered whole, and its later positions are masked.
            let seen = groups * group + length % group;
            let complete = chosen[number * groups..][..groups].iter().map(|&it| it as usize);
            let mut starts = complete.chain([length / group]).map(|it| it * group);
            for visible in (0..seen).step_by(PAGE).map(|done| PAGE.min(seen - done)) {
                for (to, start) in (0..visible).step_by(group).zip(&mut starts) {
                    let block = cache.block(step.table[pages_at + start / PAGE], layer, head);
                    cache.gather(&lines, (block, start % PAGE), group, gathered, to);
                }
                let (keys, values) = cache.read(gathered, 0);
                queries.attend([keys, values, keys], scale, |_| visible);
            }
            // SAFETY: each task has its own heads of its own row.
            unsafe { queries.finish(&out) };
        });
    }
}
