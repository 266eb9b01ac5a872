//! Attention over the paged cache, a page at a time.
//!
//! Each query goes through its request's pages in order, and its softmax is rescaled only between
//! pages. Page boundaries are fixed by absolute position, so it doesn't matter how the prompt was
//! cut into chunks.

use std::ops::Range;

use half::bf16;
use laneway_device::check::reserved;
use laneway_device::{Batch, Heads, Result, Workspace};
use parking_lot::Mutex;

use super::Machine;
use crate::cache::{Cache, PAGE};
use crate::grid::Operand;
use crate::kernels::{Ahead, LANES, Line, Panels, Softmax, TILE, Tile, tiles};
use crate::memory::{Heap, Memory};

/// The rows of one span that fall in one page.
pub struct PageRun {
    pub rows: Range<usize>,
    /// The position of the first row in its request.
    pub position: usize,
    /// The index at which the request's page list starts in the step's table, which holds all of
    /// the step's page lists.
    pub pages_at: usize,
}

/// What rope and attention know about a step, and their scratch memory.
pub struct Attending {
    pub(super) heads: Heads,
    pub(super) runs: Vec<PageRun>,
    /// The position of each row.
    pub(super) positions: Vec<u32>,
    /// The step's table, which holds the page lists.
    pub(super) table: Vec<u32>,
    /// Scratch memory for each thread.
    pub(super) scratch: Vec<Mutex<Scratch>>,
}

/// Memory for one task of attention: the queries of one [`PageRun`] that share a KV head.
pub(super) struct Scratch {
    /// Each query's weighted sum of values. Rope and the norm of heads use it as scratch memory
    /// too.
    pub numbers: Memory<f32>,
    queries: Memory<f32>,
    softmaxes: Memory<Softmax>,
}

impl Attending {
    pub fn new(heap: &Heap, heads: Heads, workspace: &Workspace, threads: usize) -> Result<Self> {
        let (purpose, queries) = ("attention", PAGE * (heads.query / heads.kv));
        let scratch = |_| {
            Ok(Mutex::new(Scratch {
                numbers: heap.sparse(purpose, &[queries, heads.size.next_multiple_of(LANES)])?,
                queries: heap.sparse(purpose, &[queries, heads.size.next_multiple_of(LANES)])?,
                softmaxes: heap.sparse(purpose, &[queries])?,
            }))
        };
        Ok(Self {
            heads,
            runs: reserved(purpose, workspace.rows.get())?,
            positions: reserved(purpose, workspace.rows.get())?,
            table: reserved(purpose, workspace.table_words)?,
            scratch: (0..threads).map(scratch).collect::<Result<_>>()?,
        })
    }

    /// Starts a step: copies its table, and cuts its spans at page boundaries.
    pub fn begin(&mut self, batch: &Batch) {
        batch.table().clone_into(&mut self.table);
        self.runs.clear();
        self.positions.clear();
        for span in batch.spans() {
            self.positions.extend(span.position..span.position + span.rows);
            let (mut row, mut position) = (span.first_row as usize, span.position as usize);
            while row < self.positions.len() {
                let height = (PAGE - position % PAGE).min(self.positions.len() - row);
                let pages_at = span.pages_at as usize;
                self.runs.push(PageRun { rows: row..row + height, position, pages_at });
                (row, position) = (row + height, position + height);
            }
        }
    }
}

impl Machine {
    /// Attends from each row to the first `length` positions of its request. Without a `length`, a
    /// row attends up to and including its own position.
    ///
    /// A task is one KV head of one [`PageRun`].
    pub fn attention(
        &self,
        Operand(qkv, _): &Operand,
        (cache, layer): (&Cache, usize),
        scale: f32,
        length: Option<usize>,
        step: &Attending,
        Operand(out, _): &mut Operand,
    ) {
        let (heads, lines) = (step.heads, cache.lines.lock());
        let (lines, out) = (&**lines, out.disjoint());
        let (group, stride) = (heads.query / heads.kv, cache.value_panels * LANES);
        self.pool.run(heads.kv * step.runs.len(), |task, thread| {
            // A span's later rows attend to more pages, and so take longer. They go first, so that
            // the threads finish together.
            let (head, run) = (task / step.runs.len(), task % step.runs.len());
            let run = &step.runs[step.runs.len() - 1 - run];
            let count = run.rows.len() * group;
            let place = |query: usize| {
                let first = (head * group + query % group) * heads.size;
                (run.rows.start + query / group, self.kernels.words(first..first + heads.size))
            };

            let scratch = &mut *step.scratch[thread].lock();
            let sums = &mut scratch.numbers[..count * stride];
            let softmaxes = &mut scratch.softmaxes[..count];
            let queries = &mut scratch.queries[..count * stride];
            for (query, copy) in queries.chunks_exact_mut(stride).enumerate() {
                let (row, words) = place(query);
                copy[..words.len()].copy_from_slice(&qkv.row(row)[words]);
            }
            sums.fill(0.0);
            softmaxes.fill(Softmax::EMPTY);

            let seen = |query: usize| length.unwrap_or(run.position + query / group + 1);
            let pages = &step.table[run.pages_at..][..seen(0).div_ceil(PAGE)];
            let block = |number: usize| cache.read(lines, cache.block(pages[number], layer, head));
            let mut scores = [[0.0; PAGE]; TILE];
            for number in 0..pages.len() {
                let last = number + 1 == pages.len();
                let (keys, values) = block(number);
                let (next_keys, _) = block(number + usize::from(!last));
                let visible = |query| if last { seen(query) - number * PAGE } else { PAGE };
                let tiles = tiles(0..count, TILE);
                let tile_count = tiles.len();
                for (index, tile) in tiles.enumerate() {
                    let sums = &mut sums[tile.start * stride..tile.end * stride];
                    let reach = visible(tile.end - 1);

                    let panels = Panels { count: reach.div_ceil(LANES), ..keys };
                    let ahead = Ahead::share_of(values, index, tile_count);
                    let mut rows: [&[f32]; TILE] = [&[]; TILE];
                    for (row, query) in rows.iter_mut().zip(tile.clone()) {
                        *row = &queries[query * stride..];
                    }
                    let (rows, out) = (&rows[..tile.len()], scores.as_flattened_mut());
                    let product = Tile { rows, panels, ahead, out, stride: PAGE, resume: false };
                    self.kernels.multiply(product);

                    let rows = scores.iter_mut().zip(sums.chunks_exact_mut(stride));
                    for (query, (scores, sums)) in tile.clone().zip(rows) {
                        let softmax = &mut softmaxes[query];
                        self.kernels.weigh(softmax, scores, visible(query), scale, sums);
                    }
                    let ahead = Ahead::share_of(next_keys, index, tile_count);
                    self.add_values(&scores[..tile.len()], values, reach, ahead, sums);
                }
            }

            for (query, sums) in sums.chunks_exact_mut(stride).enumerate() {
                // A masked position adds zero, which changes -0 into +0, and the number of masked
                // positions depends on which rows share the tile. Adding zero to every sum makes
                // the sign the same in any batch.
                let scale = softmaxes[query].total().recip();
                sums.iter_mut().for_each(|sum| *sum = *sum * scale + 0.0);
                let (row, words) = place(query);
                // SAFETY: each task has its own heads of its own rows.
                self.kernels.narrow(&sums[..heads.size], unsafe { out.part(row, words) });
            }
        });
    }

    /// Adds a page's first `reach` values, times each row's `weights`, to that row's `sums`.
    fn add_values(
        &self,
        weights: &[[f32; PAGE]],
        values: Panels<'_>,
        reach: usize,
        ahead: Ahead,
        sums: &mut [f32],
    ) {
        let (stride, pairs) = (values.count * LANES, reach / 2);
        let multiply = |skipped: usize, panels: Panels<'_>, out: &mut [f32]| {
            let mut rows: [&[f32]; TILE] = [&[]; TILE];
            let skipped = self.kernels.words(0..skipped).end;
            rows.iter_mut().zip(weights).for_each(|(row, weights)| *row = &weights[skipped..]);
            let rows = &rows[..weights.len()];
            self.kernels.multiply(Tile { rows, panels, ahead, out, stride, resume: true });
        };
        multiply(0, Panels { pairs, ..values }, sums);
        if reach % 2 == 1 {
            // Values lie in pairs of positions, and the position after the last may hold a stale
            // NaN. Even a weight of zero would spread that NaN, so the last value is copied out
            // alone.
            for panel in 0..values.count {
                let line = values.lines[panel * values.stride + pairs];
                let lines = &[Line(line.0.map(|[value, _]| [value, bf16::ZERO]))];
                let alone = Panels { lines, count: 1, pairs: 1, stride: 1 };
                multiply(reach - 1, alone, &mut sums[panel * LANES..]);
            }
        }
    }
}
