//! Running the scheduler's steps on one queue of a device.

use std::sync::{Arc, Mutex, PoisonError};

use laneway_device::{Batch, Device, DeviceError, Queue, Target};
use laneway_engine::plan::uploads::{self, Upload};
use laneway_engine::{
    Bytes, Capabilities, Encoding, Fault, Lane, Lanes, PictureContent, Rows, Sampled, Step,
};

use super::samplers::Samplers;
use crate::forward::Forward;
use crate::ring::Ring;
use crate::vision;

/// What a lane's thread can be asked, whatever its device.
pub(super) trait Runner: Send {
    /// Runs throwaway steps of up to `rows` rows, and of any encoder's first `parts`, so that the
    /// first real ones pay for no loading.
    fn warm_up(&mut self, rows: Rows, parts: u32) -> Result<(), Fault>;

    /// Sizes the slots of its upload ring.
    fn reserve(&mut self, slot_size: Bytes) -> Result<(), Fault>;

    fn run(&mut self, step: &Step) -> Result<Vec<Sampled>, Fault>;
}

/// What both lanes work on. The scheduler keeps them off each other's pages and rows.
pub(super) struct Shared<D: Device> {
    pub(super) capabilities: Capabilities,
    pub(super) cache: D::Cache,
    pub(super) carries: Vec<Mutex<D::Hidden>>,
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
        let samplers = Samplers::new(lane, shared.capabilities.lanes);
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

    /// Queues all of `step`, without waiting for it.
    fn enqueue(&mut self, step: &Step) -> Result<(), DeviceError> {
        self.batch.reset(step.pieces.len());
        for piece in &step.pieces {
            let pages = piece.pages_in_use(self.shared.capabilities.page_size);
            let pages = pages.iter().map(|page| page.0);
            self.batch.push(piece.positions.start.0, piece.rows().0, pages, piece.samples);
        }
        self.forward.queue.begin(&self.batch, step.beside)?;
        for upload in uploads::of(step, &self.shared.capabilities, 0) {
            self.upload(step, upload)?;
        }
        if step.layers.start > 0 {
            self.carry(step, Direction::FromCarry)?;
        }
        let layers = step.layers.start as usize..step.layers.end as usize;
        self.forward.layers(layers, &self.shared.cache)?;
        if step.layers.end < self.shared.capabilities.layers() {
            self.carry(step, Direction::ToCarry)
        } else {
            self.forward.logits(&self.batch)
        }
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
                forward.queue.upload_rows(ring.lease(rows)?, rows, &mut forward.hidden, at)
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
        let Some(carry) = step.carry.and_then(|index| self.shared.carries.get(index as usize))
        else {
            let cause = format!("layers {:?} with carry {:?}", step.layers, step.carry);
            return Err(DeviceError::BadArguments(cause));
        };
        let carry = &mut *carry.lock().unwrap_or_else(PoisonError::into_inner);
        let Forward { queue, hidden, .. } = &mut self.forward;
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
        Ok(())
    }

    fn reserve(&mut self, slot_size: Bytes) -> Result<(), Fault> {
        // Decode steps upload only ids and tables, so their ring stays small and never shrinks.
        let text = uploads::largest(&self.shared.capabilities, 0, false);
        let slot_size = match self.lane {
            Lane::Read => slot_size,
            Lane::Decode => slot_size.min(text).max(self.ring.slot_size()),
        };
        self.ring.resize(self.forward.model.device(), slot_size).map_err(fault)
    }

    fn run(&mut self, step: &Step) -> Result<Vec<Sampled>, Fault> {
        if let Some(encoding) = &step.encoding {
            return self.encode(step, encoding).map(|()| Vec::new()).map_err(fault);
        }
        let queued = self.enqueue(step);
        let logits = self.forward.fence(queued).map_err(fault)?;
        let wanted = self.batch.outputs() * self.shared.capabilities.vocabulary as usize;
        if logits.len() != wanted {
            return Err(Fault::step(format!(
                "the device gave {} of {wanted} logits",
                logits.len()
            )));
        }
        Ok(self.samplers.sample(step, logits))
    }
}

fn fault(error: DeviceError) -> Fault {
    match error {
        DeviceError::Lost(cause) => Fault::lost(cause),
        error => Fault::step(error),
    }
}
