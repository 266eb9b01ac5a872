//! Running the scheduler's steps on one queue of a device.

use std::sync::{Arc, Mutex, PoisonError};

use laneway_device::{Batch, Device, DeviceError, Queue, Target};
use laneway_engine::plan::uploads::{self, Upload};
use laneway_engine::{Bytes, Capabilities, Fault, Lane, Lanes, Rows, Sampled, Step, UploadRing};

use super::samplers::Samplers;
use crate::forward::Forward;

/// What a lane's thread can be asked, whatever its device.
pub(super) trait Runner: Send {
    /// Runs throwaway steps of up to `rows` rows, so that the first real one pays for no loading.
    fn warm_up(&mut self, rows: Rows) -> Result<(), Fault>;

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
    ring: UploadRing<D::Pinned>,
    shared: Arc<Shared<D>>,
    forward: Forward<D>,
}

impl<D: Device> DeviceRunner<D> {
    pub(super) fn new(lane: Lane, forward: Forward<D>, shared: Arc<Shared<D>>) -> Self {
        let samplers = Samplers::new(lane, shared.capabilities.lanes);
        Self {
            lane,
            batch: Batch::default(),
            samplers,
            ring: UploadRing::default(),
            shared,
            forward,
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
        self.upload(step)?;

        match step.layers.start {
            0 => self.forward.embed()?,
            _ => self.carry(step, Direction::FromCarry)?,
        }
        let layers = step.layers.start as usize..step.layers.end as usize;
        self.forward.layers(layers, &self.shared.cache)?;
        if step.layers.end < self.shared.capabilities.layers() {
            self.carry(step, Direction::ToCarry)
        } else {
            self.forward.logits(&self.batch)
        }
    }

    fn upload(&mut self, step: &Step) -> Result<(), DeviceError> {
        for upload in uploads::of(step, &self.shared.capabilities, 0) {
            let (words, target, at) = match upload {
                Upload::Ids(_) => (&step.ids[..], Target::Ids, 0),
                Upload::Table(run) => (&self.batch.table()[run.clone()], Target::Table, run.start),
                other => return Err(DeviceError::Unsupported(format!("the upload {other:?}"))),
            };
            let slot = self.ring.lease(Bytes::of(size_of_val(words))).map_err(unfit)?;
            self.forward.queue.upload(slot, words, target, at)?;
        }
        Ok(())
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
    fn warm_up(&mut self, rows: Rows) -> Result<(), Fault> {
        let Shared { capabilities, cache, .. } = &*self.shared;
        self.batch.reset(1);
        self.batch.push(0, rows.0, 0..capabilities.pages_for(rows.tokens()).0, true);
        // Different ids go to different experts.
        let ids: Vec<_> = (0..capabilities.vocabulary).cycle().take(rows.get()).collect();
        let size = Bytes::of(size_of_val(&ids[..]).max(size_of_val(self.batch.table())));
        let mut slot = self.forward.model.device().pinned(size).map_err(fault)?;

        self.forward.run(&self.batch, &ids, false, &mut slot, cache).map_err(fault)?;
        if (self.lane, capabilities.lanes) == (Lane::Read, Lanes::Parallel) {
            self.forward.run(&self.batch, &ids, true, &mut slot, cache).map_err(fault)?;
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
        let device = self.forward.model.device();
        self.ring.resize(slot_size, |size| device.pinned(size)).map_err(fault)
    }

    fn run(&mut self, step: &Step) -> Result<Vec<Sampled>, Fault> {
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

/// The ring's refusal of an upload that is larger than its slots.
fn unfit(fault: Fault) -> DeviceError {
    DeviceError::BadArguments(match fault {
        Fault::Step(cause) => cause.to_string(),
        fault => fault.to_string(),
    })
}
