//! Runs the scheduler's steps on one queue of a stage's device.

use std::ops::Range;
use std::sync::Arc;

use laneway_core::plan::uploads::{self, Upload};
use laneway_core::{
    Bytes, Capabilities, Encoding, Fault, Lane, Lanes, PictureContent, Rows, StateAccess, StateId,
    Step,
};
use laneway_device::{Batch, Device, DeviceError, Queue, Target};
use laneway_engine::Sampled;
use laneway_offload::StageStep;
use parking_lot::{Mutex, MutexGuard};

use crate::forward::Forward;
use crate::ngrams::Text;
use crate::ring::Ring;
use crate::samplers::{Choices, Samplers};
use crate::score::Scorer;
use crate::vision;

/// The work of one lane's thread on one stage. The trait hides the device's type.
pub(crate) trait Runner: Send {
    /// Runs throwaway steps of `rows` rows, and the first `parts` of any encoder, so that the first
    /// real step doesn't wait for kernels to load.
    fn warm_up(&mut self, rows: Rows, parts: u32) -> Result<(), Fault>;

    /// Grows the slots of the lane's upload ring to `slot_size`. Larger slots shrink to that size
    /// only if `may_shrink` is set.
    fn reserve(&mut self, slot_size: Bytes, may_shrink: bool) -> Result<(), Fault>;

    /// Runs the layers of `step` that this stage holds. The hidden states come in `handoff` if the
    /// step began on an earlier stage, and are left there if it goes on to a later one.
    fn run(&mut self, step: &Step, handoff: &mut [f32]) -> Result<Vec<Sampled>, Fault>;

    /// If the stage has an expert cache, gives any borrowed expert slots back to it. Then uploads
    /// often-used experts into its empty slots, until it is full or `is_idle` returns false.
    fn refill(&mut self, is_idle: &dyn Fn() -> bool);
}

/// The memory that a stage's two lanes share. The scheduler never gives both lanes the same rows
/// to write.
pub(super) struct Shared<D: Device> {
    /// The stage's number in the split.
    pub(super) stage: usize,
    pub(super) capabilities: Capabilities,
    pub(super) cache: D::Cache,
    /// The hidden states of reads that are paused between two layers.
    pub(super) hidden_buffers: Vec<Mutex<D::Hidden>>,
}

impl<D: Device> Shared<D> {
    fn hidden_buffer(&self, step: &Step) -> Result<MutexGuard<'_, D::Hidden>, DeviceError> {
        let Step { layers, hidden_buffer, .. } = step;
        let buffer = hidden_buffer.and_then(|index| self.hidden_buffers.get(index as usize));
        let cause = || format!("layers {layers:?} with hidden buffer {hidden_buffer:?}");
        buffer.map(Mutex::lock).ok_or_else(|| DeviceError::BadArguments(cause()))
    }
}

pub(super) struct DeviceRunner<D: Device> {
    batch: Batch,
    samplers: Samplers,
    scorer: Scorer,
    ring: Ring<D>,
    shared: Arc<Shared<D>>,
    forward: Forward<D>,
    encoder: Option<vision::Forward<D>>,
}

impl<D: Device> DeviceRunner<D> {
    pub(super) fn boxed(
        forward: Forward<D>,
        encoder: Option<vision::Forward<D>>,
        shared: Arc<Shared<D>>,
    ) -> Box<dyn Runner> {
        let samplers =
            Samplers::new(shared.capabilities.vocabulary, forward.model.device().info().lanes);
        let (batch, scorer, ring) = (Batch::default(), Scorer::default(), Ring::new());
        Box::new(Self { batch, samplers, scorer, ring, shared, forward, encoder })
    }

    /// Runs this stage's layers of `step`, and waits for the device to finish them.
    fn run_layers(&mut self, step: &Step, handoff: &mut [f32]) -> Result<Vec<Sampled>, Fault> {
        let (model, mut choices) = (self.forward.model.clone(), Choices::default());
        let placement = model.placement();
        let preparing = placement.is_last().then(|| self.samplers.prepare(step));
        let queued = self.enqueue(step, handoff).and_then(|()| {
            if let Some(preparing) = preparing {
                choices = preparing.on_device::<D>(&mut self.forward.lane.queue)?;
            }
            Ok(())
        });
        let logits = self.forward.lane.fence(queued).map_err(fault)?;
        if !placement.is_last() {
            if layers_of(step).end >= placement.layers.end {
                let numbers = self.numbers_in(step);
                self.forward.download_hidden(&mut handoff[..numbers]).map_err(fault)?;
            }
            return Ok(Vec::new());
        }
        self.samplers.finish(choices, logits).map_err(fault)
    }

    /// On the last stage, appends the results of the step's scored rows to those that it `sampled`.
    fn add_scores(
        &mut self,
        step: &Step,
        mut sampled: Vec<Sampled>,
    ) -> Result<Vec<Sampled>, Fault> {
        if step.work.scored > 0 && self.forward.model.placement().is_last() {
            let wanted: Vec<_> = step.scored().map(|it| (it.row, it.id, it.top_logprobs)).collect();
            let Self { scorer, forward, ring, samplers, .. } = self;
            let scores = scorer.score(forward, ring, samplers, step.beside, &wanted);
            sampled.extend(scores.map_err(fault)?);
        }
        Ok(sampled)
    }

    /// Queues all that this stage does for `step`, without waiting for it.
    fn enqueue(&mut self, step: &Step, handoff: &[f32]) -> Result<(), DeviceError> {
        let (own, asked) = (self.forward.model.placement().layers.clone(), layers_of(step));
        if asked.end == own.start {
            return self.receive_paused(step, handoff);
        }
        self.fill_batch(step);
        let layers = asked.start.saturating_sub(own.start)..asked.end.min(own.end) - own.start;
        let for_cache = StageStep {
            rows: step.rows(),
            layers: self.forward.model.placement().decoder.expert_layers(layers.clone()),
            loan: step.loans.get(self.shared.stage).copied(),
            staging: step.staging,
        };
        self.forward.lane.begin(&self.batch, step.beside, &for_cache)?;
        for upload in uploads::of(step, &self.shared.capabilities, self.shared.stage) {
            self.upload(step, upload)?;
        }
        self.read_ahead(step);
        if asked.start < own.start {
            self.forward.upload_hidden(&handoff[..self.numbers_in(step)])?;
        } else if asked.start > 0 {
            self.copy_hidden(step, Direction::Restore)?;
        }
        self.forward.layers(layers, &self.shared.cache)?;
        if asked.end < own.end {
            self.copy_hidden(step, Direction::Save)
        } else {
            self.forward.logits(&self.batch)
        }
    }

    /// Fills the device's batch with a span for each piece. A device gives logits only for a span's
    /// last row, so a decode with guesses becomes a span for each row instead. Those spans share
    /// the last one's page list.
    fn fill_batch(&mut self, step: &Step) {
        self.batch.reset(step.pieces.iter().map(|piece| 1 + piece.guesses.len()).sum());
        for piece in &step.pieces {
            let (start, guesses) = (piece.positions.start.0, piece.guesses.len() as u32);
            (start..start + guesses).for_each(|position| self.batch.push(position, 1, [], true));
            let pages = piece.pages_in_use(self.shared.capabilities.page_size);
            let pages = pages.iter().map(|page| page.0);
            self.batch.push(start + guesses, piece.rows().0 - guesses, pages, piece.samples);
        }
        if self.shared.capabilities.coordinates {
            let each = step.pieces.iter().map(|it| it.request.coordinates(it.positions.clone()));
            self.batch.set_coordinates(each.flatten());
        }
        if self.shared.capabilities.recurrence.is_some() {
            self.batch.set_states(step.pieces.iter().filter_map(|piece| piece.state.as_ref()));
        }
    }

    /// After a step has looked up its n-grams, has those of each read's next rows fetched from the
    /// disk. It takes as many rows as the read has in this step, so this at most doubles the reads.
    fn read_ahead(&mut self, step: &Step) {
        let Shared { capabilities, stage, .. } = &*self.shared;
        if capabilities.lookups_of(*stage).any(|(_, it)| step.layers.contains(&it.layer)) {
            for piece in step.pieces.iter().filter(|piece| !piece.decodes) {
                let next = piece.positions.end.get();
                self.forward.read_ahead(Text::of(piece), next..next + piece.rows().get());
            }
        }
    }

    /// For a read that pauses just before this stage's first layer, uploads its hidden states
    /// straight into the buffer that its next step will start from.
    fn receive_paused(&mut self, step: &Step, mut handoff: &[f32]) -> Result<(), DeviceError> {
        let Forward { lane, transfer, model, .. } = &mut self.forward;
        let buffer = &mut *self.shared.hidden_buffer(step)?;
        step.pieces.iter().try_for_each(|piece| {
            let rows;
            (rows, handoff) =
                handoff.split_at(piece.rows().get() * model.config().spec.hidden_width());
            transfer.upload(&mut lane.queue, rows, buffer, piece.hidden_at.get())
        })
    }

    /// How many floats the hidden states of `step` hold.
    fn numbers_in(&self, step: &Step) -> usize {
        step.rows().get() * self.forward.model.config().spec.hidden_width()
    }

    /// Sends one of the step's uploads. Token ids are embedded as soon as they are sent, because
    /// the rows of pictures come next and must overwrite some of the embeddings.
    fn upload(&mut self, step: &Step, upload: Upload) -> Result<(), DeviceError> {
        let size = upload.size(&self.shared.capabilities);
        let Self { ring, batch, forward, .. } = self;
        let queue = &mut forward.lane.queue;
        match upload {
            Upload::Table(run) => {
                ring.words(queue, &batch.table()[run.clone()], Target::Table, run.start)
            }
            Upload::Ids(_) => {
                ring.words(queue, &step.ids, Target::Ids, 0)?;
                forward.embed()
            }
            Upload::Picture { piece, positions } => {
                let absent = || DeviceError::BadArguments(format!("no rows for {positions:?}"));
                let rows = step.picture_rows(piece, &positions).ok_or_else(absent)?;
                let offset = positions.start - step.pieces[piece].positions.start;
                let at = batch.spans()[piece].first_row as usize + offset.get();
                let (queue, hidden) = forward.queue_and_embeddings()?;
                queue.upload_rows(ring.lease(rows)?, rows, hidden, at)
            }
            Upload::Lookup { lookup, rows } => {
                let texts = step.pieces.iter().map(Text::of);
                forward.look_up(lookup, batch, texts, rows, ring.lease_size(size)?)
            }
            other => Err(DeviceError::Unsupported(format!("the upload {other:?}"))),
        }
    }

    /// Runs a step of the encoder, and waits for the device to finish it.
    fn encode(&mut self, step: &Step, encoding: &Encoding) -> Result<(), DeviceError> {
        let picture = step.pieces[0].request.pictures.get(encoding.picture);
        let content = picture.and_then(|picture| picture.content.as_ref());
        let (Some(encoder), Some(PictureContent::Tile(pixels))) = (&mut self.encoder, content)
        else {
            return Err(DeviceError::BadArguments(format!("nothing to encode for {encoding:?}")));
        };
        let Encoding { rows, ref parts, ref hidden_buffers, .. } = *encoding;
        let columns = picture.and_then(|picture| picture.columns).map_or(0, |it| it.get() as usize);
        let tile = vision::Tile { pixels, rows, columns, hidden_buffers };
        if let Some(rows) = encoder.run(&mut self.ring, tile, parts.clone(), step.beside)? {
            encoding.deliver(rows);
        }
        Ok(())
    }

    fn warm_up_encoder(&mut self, parts: u32, beside: bool) -> Result<(), DeviceError> {
        let (model, capabilities) = (&self.forward.model, &self.shared.capabilities);
        let (Some(encoder), Some(declared)) = (&mut self.encoder, &capabilities.encoder) else {
            return Ok(());
        };
        let (mut ring, pixels, rows) = (Ring::new(), &vec![0; declared.tile.get()], declared.rows);
        let hidden_buffers = &Vec::from_iter(0..declared.buffers_for(rows));
        let tile = vision::Tile { pixels, rows, columns: 1, hidden_buffers };
        ring.resize(model.device(), uploads::largest(capabilities, 0, true))?;
        encoder.run(&mut ring, tile, 0..parts, beside).map(drop)
    }

    /// Copies each piece's hidden states to or from its rows of the step's hidden buffer.
    fn copy_hidden(&mut self, step: &Step, direction: Direction) -> Result<(), DeviceError> {
        let buffer = &mut *self.shared.hidden_buffer(step)?;
        let (queue, hidden) = self.forward.queue_and_hidden()?;
        for (piece, span) in step.pieces.iter().zip(self.batch.spans()) {
            let (row, at, rows) =
                (span.first_row as usize, piece.hidden_at.get(), piece.rows().get());
            match direction {
                Direction::Restore => queue.copy(buffer, at..at + rows, hidden, row)?,
                Direction::Save => queue.copy(hidden, row..row + rows, buffer, at)?,
            }
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
enum Direction {
    Restore,
    Save,
}

impl<D: Device> Runner for DeviceRunner<D> {
    fn warm_up(&mut self, rows: Rows, parts: u32) -> Result<(), Fault> {
        let Shared { capabilities, cache, .. } = &*self.shared.clone();
        self.batch.reset(1);
        self.batch.push(0, rows.0, 0..capabilities.pages_for(rows.tokens()).0, true);
        // The ids differ so that the rows are routed to many experts.
        let ids: Vec<_> = (0..capabilities.vocabulary).cycle().take(rows.get()).collect();
        // The n-grams are all alike, so that hardly any of a table is read from the disk.
        let texts = [Text { prompt: &vec![0; rows.get()], ..Text::default() }];
        self.forward.complete(&mut self.batch, &[StateAccess::new(None, StateId(0), Vec::new())]);
        let mut slot = self.forward.slot(rows, self.batch.table().len()).map_err(fault)?;

        let runs_beside =
            (self.forward.lane.kind, capabilities.lanes) == (Lane::Read, Lanes::Parallel);
        for beside in [false].into_iter().chain(runs_beside.then_some(true)) {
            self.forward.run(&self.batch, &ids, &texts, beside, &mut slot, cache).map_err(fault)?;
            self.warm_up_encoder(parts, beside).map_err(fault)?;
        }
        self.forward.lane.refill(&|| true).map_err(fault)
    }

    fn reserve(&mut self, slot_size: Bytes, may_shrink: bool) -> Result<(), Fault> {
        // Decode steps upload no pictures, so their ring stays small.
        let text = uploads::largest(&self.shared.capabilities, self.shared.stage, false);
        let reads = self.forward.lane.kind == Lane::Read;
        let wanted = if reads { slot_size } else { slot_size.min(text) };
        let least = if may_shrink { Bytes::ZERO } else { self.ring.slot_size() };
        self.ring.resize(self.forward.model.device(), wanted.max(least)).map_err(fault)
    }

    fn run(&mut self, step: &Step, handoff: &mut [f32]) -> Result<Vec<Sampled>, Fault> {
        if let Some(encoding) = &step.encoding {
            return self.encode(step, encoding).map(|()| Vec::new()).map_err(fault);
        }
        let sampled = self.run_layers(step, handoff).and_then(|it| self.add_scores(step, it));
        let end = self.forward.model.placement().layers.end as u32;
        if sampled.is_err() || !StageStep::keeps_loan(step, end) {
            self.forward.lane.repay().map_err(fault)?;
        }
        sampled
    }

    fn refill(&mut self, is_idle: &dyn Fn() -> bool) {
        // An error can be ignored: empty slots only cause misses, and if the device is broken the
        // next step will say so.
        let _ = self.forward.lane.refill(is_idle);
    }
}

fn layers_of(step: &Step) -> Range<usize> {
    step.layers.start as usize..step.layers.end as usize
}

fn fault(error: DeviceError) -> Fault {
    match error {
        DeviceError::Lost(cause) => Fault::lost(cause),
        error => Fault::step(error),
    }
}
