//! A check's program once it is loaded on a device, and the steps that run it.

use std::ops::Range;
use std::sync::Arc;

use super::reference::{self, Table};
use crate::{
    Batch, Buffers, Device, HiddenId, Program, Queue, Result, RowBuffer, RowBuffers, Snapshot,
    StateAccess, StateId, Target, Tokens, Weights,
};

/// The size, in 32-bit words, of the ring slot that a case uploads through. It is small, so that
/// most uploads take several calls.
pub const SLOT_WORDS: usize = 61;

/// Loads one of a program's weights.
pub type Load<D> = Box<dyn FnOnce(&D, &mut Weights<D>) -> Result<()>>;

/// A program and its weights on a device.
pub struct Loaded<D: Device> {
    pub program: Program,
    pub weights: Weights<D>,
    /// The cache that all cases of this program share, if the program uses one.
    pub cache: Option<D::Cache>,
    /// What each row buffer holds before the first step. Any rows that are not given here are zero.
    pub contents: Buffers<Table, Table>,
}

/// One span of a step, before it is packed into a [`Batch`].
#[derive(Clone)]
pub struct SpanSpec {
    pub position: usize,
    pub rows: usize,
    pub pages: Vec<u32>,
    pub output: bool,
    /// Each row's coordinates. A batch has them if any of its spans does.
    pub coordinates: Option<Vec<[u32; 3]>>,
    /// The span's states. A batch has them if all its spans do.
    pub states: Option<StateAccess>,
}

impl SpanSpec {
    /// A span that wants logits.
    pub fn new(position: usize, rows: usize, pages: &[u32]) -> Self {
        Self {
            position,
            rows,
            pages: pages.to_vec(),
            output: true,
            coordinates: None,
            states: None,
        }
    }

    /// The same span with states. Each snapshot is a position and a state.
    pub fn with_states(self, from: Option<u32>, to: u32, snapshots: &[[u32; 2]]) -> Self {
        let snapshot = |&[at, state]: &[u32; 2]| Snapshot { at: Tokens(at), state: StateId(state) };
        let snapshots = snapshots.iter().map(snapshot).collect();
        Self { states: Some(StateAccess::new(from.map(StateId), StateId(to), snapshots)), ..self }
    }

    /// The coordinates of one of the span's rows, which by default are all its position.
    pub fn coordinates_of(&self, row: usize) -> [u32; 3] {
        self.coordinates.as_ref().map_or([(self.position + row) as u32; 3], |all| all[row])
    }
}

/// A queue and row buffers that run a loaded program for one lane.
pub struct Case<D: Device> {
    pub loaded: Arc<Loaded<D>>,
    pub queue: D::Queue,
    pub buffers: RowBuffers<D>,
    /// A ring slot of [`SLOT_WORDS`] words, for token ids and the batch's table.
    pub slot: D::Pinned,
    /// A ring slot that is large enough for the whole of any buffer of hidden states.
    pub rows_slot: D::Pinned,
    /// Whether steps are begun as reads that run beside the decode lane.
    pub beside: bool,
}

impl<D: Device> Case<D> {
    /// Begins a step, and uploads its table and any token `ids`.
    pub fn begin(&mut self, spans: &[SpanSpec], ids: &[u32]) -> Result<()> {
        let mut batch = Batch::default();
        batch.reset(spans.len());
        for SpanSpec { position, rows, pages, output, .. } in spans {
            batch.push(*position as u32, *rows as u32, pages.iter().copied(), *output);
        }
        if spans.iter().any(|span| span.coordinates.is_some()) {
            batch.set_coordinates(
                spans.iter().flat_map(|it| (0..it.rows).map(|row| it.coordinates_of(row))),
            );
        }
        if spans.iter().any(|span| span.states.is_some()) {
            batch.set_states(spans.iter().flat_map(|span| &span.states));
        }
        self.queue.begin(&batch, self.beside)?;
        self.upload(batch.table(), Target::Table)?;
        self.upload(ids, Target::Ids)
    }

    /// Uploads `words`, at most [`SLOT_WORDS`] at a time.
    pub fn upload(&mut self, words: &[u32], target: Target) -> Result<()> {
        let mut runs = words.chunks(SLOT_WORDS).zip((0..).step_by(SLOT_WORDS));
        runs.try_for_each(|(run, at)| self.queue.upload(&mut self.slot, run, target, at))
    }

    pub fn run(&mut self, sections: Range<usize>) -> Result<()> {
        let Loaded { program, weights, cache, .. } = &*self.loaded;
        self.queue.run(program, sections, weights, &mut self.buffers, cache.as_ref())
    }

    /// Makes `calls` in a step of their own, and returns the step's logits. The step is finished
    /// even if a call fails.
    pub fn in_step(
        &mut self,
        spans: &[SpanSpec],
        ids: &[u32],
        calls: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Vec<f32>> {
        let called = self.begin(spans, ids).and_then(|()| calls(self));
        called.and(self.queue.finish()).map(<[f32]>::to_vec)
    }

    /// Runs one section in a step of its own, and returns the step's logits.
    pub fn step(&mut self, spans: &[SpanSpec], section: usize) -> Result<Vec<f32>> {
        self.in_step(spans, &[], |case| case.run(section..section + 1))
    }

    /// Overwrites the first rows of a buffer of hidden states.
    pub fn write(&mut self, to: HiddenId, rows: &[Vec<f64>]) -> Result<()> {
        let values: Vec<f32> = rows.iter().flatten().map(|&number| number as f32).collect();
        self.queue.upload_rows(&mut self.rows_slot, &values, &mut self.buffers[to], 0)
    }

    /// Downloads a whole buffer of hidden states. Call it between steps.
    pub fn read(&mut self, from: HiddenId) -> Result<Table> {
        let (rows, width) = self.buffers[from].size();
        let mut values = vec![0.0; rows * width];
        self.queue.download_rows(&mut self.rows_slot, &self.buffers[from], 0, &mut values)?;
        Ok(reference::table(&values, width))
    }
}
