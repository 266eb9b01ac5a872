//! The forward pass: runs sections of a stage's program on one lane.

use std::ops::Range;

use laneway_core::{Rows, TokenId, Tokens};
use laneway_device::{Batch, Device, Lane, Queue, Result, Target, Workspace};
use laneway_offload::StageStep;

use crate::decoder::Decoder;
use crate::lane::LaneQueue;
use crate::transfer::HiddenTransfer;
use crate::{Model, score};

pub(crate) struct Forward<D: Device> {
    pub(crate) lane: LaneQueue<D>,
    pub(crate) transfer: HiddenTransfer<D>,
    pub(crate) model: Model<D>,
    /// The sizes of the largest step that the lane takes.
    pub(crate) workspace: Workspace,
    pub(crate) page_size: Tokens,
}

impl<D: Device> Forward<D> {
    pub(crate) fn new(model: &Model<D>, lane: Lane, workspace: &Workspace) -> Result<Self> {
        let workspace = &if lane == Lane::Read { score::with_room(*workspace) } else { *workspace };
        Ok(Self {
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
            return self.run_sections(Decoder::sections(layers), Some(cache));
        }
        for layer in layers {
            self.run_sections(Decoder::sections(layer..layer + 1), Some(cache))?;
            let decoder = &self.model.placement().decoder;
            let (x, scale) = (decoder.normed, self.model.config().spec.scales.residual);
            if let Some(layer) = decoder.expert_layers(layer..layer + 1).next() {
                self.lane
                    .with_cache(|it, queue| it.layer(queue, layer, x, scale, decoder.hidden))?;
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

    /// Runs a whole step outside any engine. `slot` is a pinned buffer for the uploads, and must be
    /// large enough for the ids and for the batch's table. A stage other than the first starts from
    /// [`upload_hidden`](Self::upload_hidden)'s rows.
    pub(crate) fn run(
        &mut self,
        batch: &Batch,
        ids: &[TokenId],
        beside: bool,
        slot: &mut D::Pinned,
        cache: &D::Cache,
    ) -> Result<&[f32]> {
        let step = self.whole_step(Rows::of(batch.rows()));
        let queued = self.lane.begin(batch, beside, &step).and_then(|()| {
            self.lane.queue.upload(slot, batch.table(), Target::Table, 0)?;
            self.lane.queue.upload(slot, ids, Target::Ids, 0)?;
            self.embed()?;
            self.layers(0..self.model.placement().layers.len(), cache)?;
            self.logits(batch)
        });
        self.lane.fence(queued)
    }
}
