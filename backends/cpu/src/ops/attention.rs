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
use crate::grid::{Grid, Operand};
use crate::kernels::{Ahead, LANES, Line, Panels, Softmax, TILE, Tile, tiles};
use crate::memory::{Disjoint, Heap, Memory};

/// The rows of one span that fall in one page.
pub struct PageRun {
    pub rows: Range<usize>,
    /// The position of the first row in its request.
    pub position: usize,
    /// The index at which the request's page list starts in the step's table, which holds all of
    /// the step's page lists.
    pub pages_at: usize,
}

/// Which positions of its request a row attends to.
#[derive(Clone, Copy)]
pub enum Reach {
    /// Every row sees so many positions.
    Fixed(usize),
    /// A row sees the positions up to and including its own. If those are more than this, the row is
    /// left out.
    CausalUpTo(usize),
}

/// What rope and attention know about a step, and their scratch memory.
pub struct Attending {
    pub(super) heads: Heads,
    pub(super) runs: Vec<PageRun>,
    /// The position of each row.
    pub(super) positions: Vec<u32>,
    /// The step's table, which holds the page lists.
    pub(super) table: Vec<u32>,
    /// Where the rows' coordinates start in the table, if it has them.
    pub(super) coordinates_at: Option<usize>,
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
            coordinates_at: None,
            scratch: (0..threads).map(scratch).collect::<Result<_>>()?,
        })
    }

    /// Starts a step: copies its table, and cuts its spans at page boundaries.
    pub fn begin(&mut self, batch: &Batch, coordinates_at: Option<usize>) {
        self.coordinates_at = coordinates_at;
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

/// The queries of some consecutive rows that share a KV head, on their way through the pages.
pub(super) struct Queries<'a> {
    machine: &'a Machine,
    rows: Range<usize>,
    /// The query heads. They are numbered first within a row.
    heads: Range<usize>,
    size: usize,
    queries: &'a mut [f32],
    /// Each query's weighted sum of values.
    sums: &'a mut [f32],
    softmaxes: &'a mut [Softmax],
    scores: [[f32; PAGE]; TILE],
}

impl<'a> Queries<'a> {
    pub fn new(
        machine: &'a Machine,
        (qkv, rows): (&Grid, Range<usize>),
        (heads, kv_head): (Heads, usize),
        scratch: &'a mut Scratch,
    ) -> Self {
        let (group, stride) = (heads.query / heads.kv, heads.size.next_multiple_of(LANES));
        let count = rows.len() * group;
        let this = Self {
            machine,
            rows,
            heads: kv_head * group..(kv_head + 1) * group,
            size: heads.size,
            queries: &mut scratch.queries[..count * stride],
            sums: &mut scratch.numbers[..count * stride],
            softmaxes: &mut scratch.softmaxes[..count],
            scores: [[0.0; PAGE]; TILE],
        };
        for query in 0..count {
            let (row, words) = this.place(query);
            this.queries[query * stride..][..words.len()].copy_from_slice(&qkv.row(row)[words]);
        }
        this.sums.fill(0.0);
        this.softmaxes.fill(Softmax::EMPTY);
        this
    }

    /// The row and the words that hold a query, and its result.
    fn place(&self, query: usize) -> (usize, Range<usize>) {
        let first = (self.heads.start + query % self.heads.len()) * self.size;
        let words = self.machine.kernels.words(first..first + self.size);
        (self.rows.start + query / self.heads.len(), words)
    }

    /// Attends to one page, and prefetches the keys of the next. `visible` says how many of the page's
    /// positions a row sees, given its index among these rows. No row sees fewer than the one before.
    pub fn attend(
        &mut self,
        [keys, values, next_keys]: [Panels<'_>; 3],
        scale: f32,
        visible: impl Fn(usize) -> usize,
    ) {
        let (kernels, stride, group) =
            (&self.machine.kernels, values.count * LANES, self.heads.len());
        let tiles = tiles(0..self.softmaxes.len(), TILE);
        let tile_count = tiles.len();
        for (index, tile) in tiles.enumerate() {
            let sums = &mut self.sums[tile.start * stride..tile.end * stride];
            let reach = visible((tile.end - 1) / group);

            let panels = Panels { count: reach.div_ceil(LANES), ..keys };
            let ahead = Ahead::share_of(values, index, tile_count);
            let mut rows: [&[f32]; TILE] = [&[]; TILE];
            for (row, query) in rows.iter_mut().zip(tile.clone()) {
                *row = &self.queries[query * stride..];
            }
            let (rows, out) = (&rows[..tile.len()], self.scores.as_flattened_mut());
            kernels.multiply(Tile { rows, panels, ahead, out, stride: PAGE, resume: false });

            let rows = self.scores.iter_mut().zip(sums.chunks_exact_mut(stride));
            for (query, (scores, sums)) in tile.clone().zip(rows) {
                kernels.weigh(
                    &mut self.softmaxes[query],
                    scores,
                    visible(query / group),
                    scale,
                    sums,
                );
            }
            let ahead = Ahead::share_of(next_keys, index, tile_count);
            self.machine.add_values(&self.scores[..tile.len()], values, reach, ahead, sums);
        }
    }

    /// Writes the results to `out`.
    ///
    /// # Safety
    ///
    /// No other thread may be using these heads of these rows of `out`.
    pub unsafe fn finish(self, out: &Disjoint<'_, f32>) {
        let stride = self.size.next_multiple_of(LANES);
        for query in 0..self.softmaxes.len() {
            let (row, words) = self.place(query);
            // A masked position adds zero, which changes -0 into +0, and the number of masked
            // positions depends on which rows share the tile. Adding zero to every sum makes the
            // sign the same in any batch.
            let scale = self.softmaxes[query].total().recip();
            let sums = &mut self.sums[query * stride..][..self.size];
            sums.iter_mut().for_each(|sum| *sum = *sum * scale + 0.0);
            // SAFETY: the caller has these heads of these rows alone.
            self.machine.kernels.narrow(sums, unsafe { out.part(row, words) });
        }
    }
}

impl Machine {
    /// Attends from each row to the positions within its `reach`. A task is one KV head of one
    /// [`PageRun`].
    pub fn attention(
        &self,
        Operand(qkv, _): &Operand,
        (cache, layer): (&Cache, usize),
        scale: f32,
        reach: Reach,
        step: &Attending,
        Operand(out, _): &mut Operand,
    ) {
        let (heads, lines) = (step.heads, cache.lines.lock());
        let (lines, out) = (&**lines, out.disjoint());
        self.pool.run(heads.kv * step.runs.len(), |task, thread| {
            // A span's later rows attend to more pages, and so take longer. They go first, so that
            // the threads finish together.
            let (head, run) = (task / step.runs.len(), task % step.runs.len());
            let run = &step.runs[step.runs.len() - 1 - run];
            let (length, height) = match reach {
                Reach::Fixed(length) => (Some(length), run.rows.len()),
                Reach::CausalUpTo(most) => {
                    (None, run.rows.len().min(most.saturating_sub(run.position)))
                }
            };
            if height == 0 {
                return;
            }
            let (rows, scratch) =
                (run.rows.start..run.rows.start + height, &mut step.scratch[thread].lock());
            let mut queries = Queries::new(self, (qkv, rows), (heads, head), scratch);

            let seen = |row: usize| length.unwrap_or(run.position + row + 1);
            let pages = &step.table[run.pages_at..][..seen(0).div_ceil(PAGE)];
            let block = |number: usize| cache.read(lines, cache.block(pages[number], layer, head));
            for number in 0..pages.len() {
                let ((keys, values), (next_keys, _)) =
                    (block(number), block((number + 1).min(pages.len() - 1)));
                queries.attend([keys, values, next_keys], scale, |row| {
                    PAGE.min(seen(row) - number * PAGE)
                });
            }
            // SAFETY: each task has its own heads of its own rows.
            unsafe { queries.finish(&out) };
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
