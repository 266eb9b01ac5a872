//! Running the scheduler's steps on one queue of a stage's device.

use std::ops::Range;
use std::sync::Arc;

use laneway_core::plan::uploads::{self, Upload};
use laneway_core::{Bytes, Capabilities, Encoding, Fault, Lane, Lanes, PictureContent, Rows, Step};
use laneway_device::{Batch, Device, DeviceError, Queue, Target};
use laneway_engine::Sampled;
use parking_lot::{Mutex, MutexGuard};

use super::samplers::{self, Samplers};
use crate::experts::Pass;
use crate::forward::Forward;
use crate::ring::Ring;
use crate::vision;

/// What a lane's thread can be asked, whatever its device.
pub(crate) trait Runner: Send {
    /// Runs throwaway steps of up to `rows` rows, and of any encoder's first `parts`, so that the
    /// first real ones pay for no loading.
    fn warm_up(&mut self, rows: Rows, parts: u32) -> Result<(), Fault>;

    /// Grows the slots of its upload ring to `slot_size`, or shrinks them if it `may_shrink`.
    fn reserve(&mut self, slot_size: Bytes, may_shrink: bool) -> Result<(), Fault>;

    /// Runs its stage's layers of `step`. The hidden states come in `parcel` if the step began on
    /// an earlier stage, and are left there if it goes on to a later one.
    fn run(&mut self, step: &Step, parcel: &mut [f32]) -> Result<Vec<Sampled>, Fault>;

    /// Gives any expert cache its slots back, and fills them for as long as the lane `is_idle`.
    fn refill(&mut self, is_idle: &dyn Fn() -> bool);
}

/// What both lanes work on. The scheduler keeps them off each other's pages and rows.
pub(super) struct Shared<D: Device> {
    /// Its place among the stages.
    pub(super) stage: usize,
    pub(super) capabilities: Capabilities,
    pub(super) cache: D::Cache,
    pub(super) carries: Vec<Mutex<D::Hidden>>,
}

impl<D: Device> Shared<D> {
    fn carry(&self, step: &Step) -> Result<MutexGuard<'_, D::Hidden>, DeviceError> {
        let Some(carry) = step.carry.and_then(|index| self.carries.get(index as usize)) else {
            let cause = format!("layers {:?} with carry {:?}", step.layers, step.carry);
            return Err(DeviceError::BadArguments(cause));
        };
        Ok(carry.lock())
    }
}

pub(super) struct DeviceRunner<D: Device> {
    lane: Lane,
    batch: Batch,
    samplers: Samplers,
    ring: Ring<D>,
    shared: Arc<Shared<D>>,
    forward: Forward<D>,
    encoder: Option<vision::Forward<D>>,
}

impl<D: Device> DeviceRunner<D> {
    pub(super) fn new(
        lane: Lane,
        forward: Forward<D>,
        encoder: Option<vision::Forward<D>>,
        shared: Arc<Shared<D>>,
    ) -> Self {
        let samplers = Samplers::new(lane, forward.model.device().info().lanes);
        Self {
            lane,
            batch: Batch::default(),
            samplers,
            ring: Ring::new(),
            shared,
            forward,
            encoder,
        }
    }

    /// Runs this stage's layers of `step`, up to its fence.
    fn run_layers(&mut self, step: &Step, parcel: &mut [f32]) -> Result<Vec<Sampled>, Fault> {
        let (model, mut chosen) = (self.forward.model.clone(), None);
        let queued = self.enqueue(step, parcel).and_then(|()| {
            if model.is_last() {
                chosen = samplers::on_device::<D>(&mut self.forward.queue, step)?;
            }
            Ok(())
        });
        let logits = self.forward.fence(queued).map_err(fault)?;
        if let Some(tokens) = chosen {
            return Ok(tokens);
        }
        if !model.is_last() {
            if layers_of(step).end >= model.layers().end {
                let numbers = self.numbers_in(step);
                self.forward.leave(&mut parcel[..numbers]).map_err(fault)?;
            }
            return Ok(Vec::new());
        }
        let wanted = step.sampled().count() * self.shared.capabilities.vocabulary as usize;
        if logits.len() != wanted {
            return Err(Fault::step(format!(
                "the device gave {} of {wanted} logits",
                logits.len()
            )));
        }
        Ok(self.samplers.sample(step, logits))
    }

    /// Queues all that this stage does for `step`, without waiting for it.
    fn enqueue(&mut self, step: &Step, parcel: &[f32]) -> Result<(), DeviceError> {
        let (own, asked) = (self.forward.model.layers(), layers_of(step));
        if asked.end == own.start {
            return self.rest(step, parcel);
        }
        self.batch.reset(step.pieces.len());
        for piece in &step.pieces {
            let pages = piece.pages_in_use(self.shared.capabilities.page_size);
            let pages = pages.iter().map(|page| page.0);
            self.batch.push(piece.positions.start.0, piece.rows().0, pages, piece.samples);
        }
        let layers = asked.start.saturating_sub(own.start)..asked.end.min(own.end) - own.start;
        let pass = Pass {
            rows: step.rows(),
            layers: layers.start as u32..layers.end as u32,
            loan: step.loans.get(self.shared.stage).copied(),
            staging: step.staging,
        };
        self.forward.begin(&self.batch, step.beside, &pass)?;
        for upload in uploads::of(step, &self.shared.capabilities, self.shared.stage) {
            self.upload(step, upload)?;
        }
        if asked.start < own.start {
            self.forward.enter(&parcel[..self.numbers_in(step)])?;
        } else if asked.start > 0 {
            self.carry(step, Direction::FromCarry)?;
        }
        self.forward.layers(layers, &self.shared.cache)?;
        if asked.end < own.end {
            self.carry(step, Direction::ToCarry)
        } else {
            self.forward.logits(&self.batch)
        }
    }

    /// Puts rows that stop just short of this stage's layers straight into its carry.
    fn rest(&mut self, step: &Step, mut parcel: &[f32]) -> Result<(), DeviceError> {
        let Forward { queue, crossing, model, .. } = &mut self.forward;
        let carry = &mut *self.shared.carry(step)?;
        step.pieces.iter().try_for_each(|piece| {
            let rows;
            (rows, parcel) = parcel.split_at(piece.rows().get() * model.shape().width);
            crossing.enter(queue, rows, carry, piece.carry_at.get())
        })
    }

    /// How many numbers the hidden states of `step` are.
    fn numbers_in(&self, step: &Step) -> usize {
        step.rows().get() * self.forward.model.shape().width
    }

    /// Sends one upload. The ids are embedded at once, for the pictures' rows to go over them.
    fn upload(&mut self, step: &Step, upload: Upload) -> Result<(), DeviceError> {
        let Self { ring, batch, forward, .. } = self;
        match upload {
            Upload::Table(run) => ring.words(
                &mut forward.queue,
                &batch.table()[run.clone()],
                Target::Table,
                run.start,
            ),
            Upload::Ids(_) => {
                ring.words(&mut forward.queue, &step.ids, Target::Ids, 0)?;
                forward.embed()
            }
            Upload::Picture { piece, positions } => {
                let absent = || DeviceError::BadArguments(format!("no rows for {positions:?}"));
                let rows = step.picture_rows(piece, &positions).ok_or_else(absent)?;
                let offset = positions.start - step.pieces[piece].positions.start;
                let at = batch.spans()[piece].first_row as usize + offset.get();
                let (queue, hidden) = forward.stream()?;
                queue.upload_rows(ring.lease(rows)?, rows, hidden, at)
            }
            other => Err(DeviceError::Unsupported(format!("the upload {other:?}"))),
        }
    }

    /// Runs a step of the encoder, up to its fence.
    fn encode(&mut self, step: &Step, encoding: &Encoding) -> Result<(), DeviceError> {
        let picture = step.pieces[0].request.pictures.get(encoding.picture);
        let content = picture.and_then(|picture| picture.content.as_ref());
        let (Some(encoder), Some(weights), Some(PictureContent::Tile(tile))) =
            (&mut self.encoder, &self.forward.model.weights().vision, content)
        else {
            return Err(DeviceError::BadArguments(format!("nothing to encode for {encoding:?}")));
        };
        let (parts, carry) = (encoding.parts.clone(), encoding.carry);
        if let Some(rows) = encoder.run(weights, &mut self.ring, tile, parts, carry, step.beside)? {
            encoding.deliver(rows);
        }
        Ok(())
    }

    fn warm_up_encoder(&mut self, parts: u32, beside: bool) -> Result<(), DeviceError> {
        let (model, capabilities) = (&self.forward.model, &self.shared.capabilities);
        let (Some(encoder), Some(weights), Some(declared)) =
            (&mut self.encoder, &model.weights().vision, &capabilities.encoder)
        else {
            return Ok(());
        };
        let (mut ring, tile) = (Ring::new(), vec![0; declared.tile.get()]);
        ring.resize(model.device(), uploads::largest(capabilities, 0, true))?;
        encoder.run(weights, &mut ring, &tile, 0..parts, None, beside).map(drop)
    }

    /// Moves each piece's rows between the residual stream and its place in the step's carry.
    fn carry(&mut self, step: &Step, direction: Direction) -> Result<(), DeviceError> {
        let carry = &mut *self.shared.carry(step)?;
        let (queue, hidden) = self.forward.stream()?;
        for (piece, span) in step.pieces.iter().zip(self.batch.spans()) {
            let (row, at, rows) =
                (span.first_row as usize, piece.carry_at.get(), piece.rows().get());
            match direction {
                Direction::FromCarry => queue.copy(carry, at..at + rows, hidden, row)?,
                Direction::ToCarry => queue.copy(hidden, row..row + rows, carry, at)?,
            }
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
enum Direction {
    FromCarry,
    ToCarry,
}

impl<D: Device> Runner for DeviceRunner<D> {
    fn warm_up(&mut self, rows: Rows, parts: u32) -> Result<(), Fault> {
        let Shared { capabilities, cache, .. } = &*self.shared.clone();
        self.batch.reset(1);
        self.batch.push(0, rows.0, 0..capabilities.pages_for(rows.tokens()).0, true);
        // Different ids go to different experts.
        let ids: Vec<_> = (0..capabilities.vocabulary).cycle().take(rows.get()).collect();
        let size = Bytes::of(size_of_val(&ids[..]).max(size_of_val(self.batch.table())));
        let mut slot = self.forward.model.device().pinned(size).map_err(fault)?;

        let runs_beside = (self.lane, capabilities.lanes) == (Lane::Read, Lanes::Parallel);
        for beside in [false].into_iter().chain(runs_beside.then_some(true)) {
            self.forward.run(&self.batch, &ids, beside, &mut slot, cache).map_err(fault)?;
            self.warm_up_encoder(parts, beside).map_err(fault)?;
        }
        self.forward.refill().map_err(fault)
    }

    fn reserve(&mut self, slot_size: Bytes, may_shrink: bool) -> Result<(), Fault> {
        // Decode steps upload only ids and tables, so their ring stays small.
        let text = uploads::largest(&self.shared.capabilities, self.shared.stage, false);
        let wanted = if self.lane == Lane::Read { slot_size } else { slot_size.min(text) };
        let least = if may_shrink { Bytes::ZERO } else { self.ring.slot_size() };
        self.ring.resize(self.forward.model.device(), wanted.max(least)).map_err(fault)
    }

    fn run(&mut self, step: &Step, parcel: &mut [f32]) -> Result<Vec<Sampled>, Fault> {
        if let Some(encoding) = &step.encoding {
            return self.encode(step, encoding).map(|()| Vec::new()).map_err(fault);
        }
        let sampled = self.run_layers(step, parcel);
        // A read by layers keeps its loan until it has been through the last of this stage's.
        let is_through = layers_of(step).end >= self.forward.model.layers().end;
        if sampled.is_err() || step.staging.is_none_or(|it| it.ends_layer && is_through) {
            self.forward.repay().map_err(fault)?;
        }
        sampled
    }

    fn refill(&mut self, is_idle: &dyn Fn() -> bool) {
        // Slots that stay empty cost only misses, and the next step reports a fault that lasts.
        let _ = self.forward.refill_while(is_idle);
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
