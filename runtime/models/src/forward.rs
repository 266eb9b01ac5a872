//! The forward pass: runs sections of a stage's program on one lane.

use std::ops::Range;

use laneway_core::plan::uploads::run_rows;
use laneway_core::{Bytes, Rows, StateAccess, TokenId, Tokens};
use laneway_device::{Batch, Device, DeviceError, Lane, Queue, Result, Target, Workspace};
use laneway_offload::StageStep;

use crate::decoder::Decoder;
use crate::lane::LaneQueue;
use crate::ngrams::{Gatherer, Text};
use crate::transfer::HiddenTransfer;
use crate::{Model, score};

pub(crate) struct Forward<D: Device> {
    pub(crate) lane: LaneQueue<D>,
    pub(crate) transfer: HiddenTransfer<D>,
    pub(crate) model: Model<D>,
    /// The sizes of the largest step that the lane takes.
    pub(crate) workspace: Workspace,
    pub(crate) page_size: Tokens,
    /// Set if the stage has an n-gram table.
    gatherer: Option<Gatherer>,
}

impl<D: Device> Forward<D> {
    pub(crate) fn new(model: &Model<D>, lane: Lane, workspace: &Workspace) -> Result<Self> {
        let workspace = &if lane == Lane::Read { score::with_room(*workspace) } else { *workspace };
        let has_tables = !model.weights().tables.is_empty();
        Ok(Self {
            gatherer: has_tables.then(|| Gatherer::new(lane)).transpose()?,
            lane: LaneQueue::new(model, lane, workspace)?,
            transfer: HiddenTransfer::new(model, workspace.rows)?,
            model: model.clone(),
            workspace: *workspace,
            page_size: model.device().info().page_size,
        })
    }

    pub(crate) fn queue_and_hidden(&mut self) -> Result<(&mut D::Queue, &mut D::Hidden)> {
        let (queue, buffers) = self.lane.queue_and_buffers()?;
        Ok((queue, &mut buffers[self.model.placement().decoder.hidden]))
    }

    /// The queue, and the buffer that holds the rows' embeddings until the first layer runs.
    pub(crate) fn queue_and_embeddings(&mut self) -> Result<(&mut D::Queue, &mut D::Hidden)> {
        let (queue, buffers) = self.lane.queue_and_buffers()?;
        Ok((queue, &mut buffers[self.model.placement().decoder.sum]))
    }

    /// Uploads through `slot` what the model's n-gram `table` holds for some `rows` of `batch`.
    /// `texts` has the tokens of each span.
    pub(crate) fn look_up<'a>(
        &mut self,
        table: usize,
        batch: &Batch,
        texts: impl Iterator<Item = Text<'a>>,
        rows: Range<usize>,
        slot: &mut D::Pinned,
    ) -> Result<()> {
        let lookups = &self.model.placement().decoder.lookups;
        let index = lookups.iter().position(|it| it.table == table);
        let Some((index, gatherer)) = index.zip(self.gatherer.as_mut()) else {
            return Err(DeviceError::BadArguments(format!("the stage has no table {table}")));
        };
        let spans = texts.zip(batch.spans()).map(|(text, span)| {
            let (first, height) = (span.first_row as usize, span.rows as usize);
            let position =
                |row: usize| span.position as usize + row.saturating_sub(first).min(height);
            (text, position(rows.start)..position(rows.end))
        });
        let numbers = gatherer.gather(&self.model.weights().tables[index], spans)?;
        let (queue, buffers) = self.lane.queue_and_buffers()?;
        queue.upload_rows(slot, numbers, &mut buffers[lookups[index].buffer], rows.start)
    }

    /// Starts to fetch from the disk what the stage's n-gram tables hold for `positions` of `text`.
    pub(crate) fn read_ahead(&mut self, text: Text<'_>, positions: Range<usize>) {
        let Some(gatherer) = &mut self.gatherer else { return };
        for table in &self.model.weights().tables {
            gatherer.read_ahead(table, text, positions.clone());
        }
    }

    /// Sets the hidden states to the `rows` that the previous stage produced.
    pub(crate) fn upload_hidden(&mut self, rows: &[f32]) -> Result<()> {
        let (queue, buffers) = self.lane.queue_and_buffers()?;
        self.transfer.upload(queue, rows, &mut buffers[self.model.placement().decoder.hidden], 0)
    }

    /// Copies the hidden states into `rows` for the next stage. Call this only after the step's
    /// fence.
    pub(crate) fn download_hidden(&mut self, rows: &mut [f32]) -> Result<()> {
        let (queue, buffers) = self.lane.queue_and_buffers()?;
        self.transfer.download(queue, &buffers[self.model.placement().decoder.hidden], rows)
    }

    /// On the first stage, sets the hidden states to the embeddings of the uploaded ids.
    pub(crate) fn embed(&mut self) -> Result<()> {
        self.run_sections(Decoder::EMBEDDING, None)
    }

    /// Takes the hidden states through `layers`, which count from the stage's first.
    pub(crate) fn layers(&mut self, layers: Range<usize>, cache: &D::Cache) -> Result<()> {
        if self.model.placement().budget.is_none() {
            return self.run_sections(self.model.placement().decoder.sections(layers), Some(cache));
        }
        for layer in layers {
            let Range { start, end } = self.model.placement().decoder.sections(layer..layer + 1);
            self.run_sections(start..start + 1, Some(cache))?;
            let decoder = &self.model.placement().decoder;
            let (x, scale) = (decoder.input, self.model.config().spec.scales.residual);
            if let Some(layer) = decoder.expert_layers(layer..layer + 1).next() {
                self.lane.with_cache(|it, queue| it.layer(queue, layer, x, scale, decoder.sum))?;
            }
            if start + 1 < end {
                self.run_sections(start + 1..end, Some(cache))?;
            }
        }
        Ok(())
    }

    /// On the last stage, computes any logits that `batch` wants.
    pub(crate) fn logits(&mut self, batch: &Batch) -> Result<()> {
        if batch.outputs() == 0 {
            return Ok(());
        }
        self.run_sections(self.model.placement().decoder.head(), None)
    }

    fn run_sections(&mut self, sections: Range<usize>, cache: Option<&D::Cache>) -> Result<()> {
        let (program, weights) = (self.model.placement().program(), &self.model.weights().decoder);
        let (queue, buffers) = self.lane.queue_and_buffers()?;
        queue.run(program, sections, weights, buffers, cache)
    }

    /// Describes to the expert cache a step of `rows` through all the stage's layers.
    pub(crate) fn whole_step(&self, rows: Rows) -> StageStep {
        StageStep::whole(rows, self.model.placement().program().expert_layers())
    }

    /// Completes a `batch` that has no pictures with what the model needs besides its spans: the
    /// rows' coordinates, and each span's states.
    pub(crate) fn complete(&self, batch: &mut Batch, states: &[StateAccess]) {
        if self.model.config().spec.has_coordinates() {
            let positions = batch.spans().iter().flat_map(|it| it.position..it.position + it.rows);
            batch.set_coordinates(Vec::from_iter(positions.map(|position| [position; 3])));
        }
        if self.model.placement().program().state_numbers() > 0 {
            batch.set_states(states.iter());
        }
    }

    /// Allocates the pinned buffer that [`run`](Self::run) needs for up to `rows` rows, and for a
    /// table of up to `words`.
    pub(crate) fn slot(&self, rows: Rows, words: usize) -> Result<D::Pinned> {
        let lookups = self.model.config().spec.ngrams().map(|(_, it)| it.row());
        let lookups = lookups.map(|row| Bytes::of(row.get() * run_rows(row).min(rows).get()));
        let words = Bytes::of(size_of::<u32>() * words.max(rows.get()));
        self.model.device().pinned(lookups.fold(words, Bytes::max))
    }

    /// Runs a whole step outside any engine. `texts` has the tokens of each span, and `slot` comes
    /// from [`slot`](Self::slot). A stage other than the first starts from
    /// [`upload_hidden`](Self::upload_hidden)'s rows.
    pub(crate) fn run(
        &mut self,
        batch: &Batch,
        ids: &[TokenId],
        texts: &[Text<'_>],
        beside: bool,
        slot: &mut D::Pinned,
        cache: &D::Cache,
    ) -> Result<&[f32]> {
        let step = self.whole_step(Rows::of(batch.rows()));
        let queued = self.lane.begin(batch, beside, &step).and_then(|()| {
            self.lane.queue.upload(slot, batch.table(), Target::Table, 0)?;
            self.lane.queue.upload(slot, ids, Target::Ids, 0)?;
            let model = self.model.clone();
            let own = |(layer, _): &(usize, _)| model.placement().layers.contains(layer);
            for (_, ngrams) in model.config().spec.ngrams().filter(own) {
                let run = run_rows(ngrams.row()).get();
                for start in (0..ids.len()).step_by(run) {
                    let rows = start..ids.len().min(start + run);
                    self.look_up(ngrams.table, batch, texts.iter().copied(), rows, slot)?;
                }
            }
            self.embed()?;
            self.layers(0..self.model.placement().layers.len(), cache)?;
            self.logits(batch)
        });
        self.lane.fence(queued)
    }
}
