//! What a stage's two lanes share: the slab, and the plan of which expert is in which slot.

use std::iter;
use std::ops::Range;
use std::sync::Arc;

use laneway_core::plan::lending::Lending;
use laneway_core::{Bytes, Lane, Rows};
use laneway_device::slots::{Placed, SlotQueue};
use laneway_device::{Device, DeviceError};
use laneway_offload::residency::{Expert, Relocation, Residency};
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::budget::{Budget, Division};
use super::report::ExpertReport;
use crate::{Limits, Model, ModelError};

/// What a cache that takes a card's free memory leaves, for upload rings and for the driver.
const SPARE: Bytes = Bytes(512 << 20);

/// The most refills that a new read waits for.
const REFILL_BATCH: usize = 8;

type Result<T, E = DeviceError> = std::result::Result<T, E>;

pub(crate) struct ExpertCache<D: Device> {
    pub(super) slab: D::Slab,
    pub(super) division: Division,
    pub(super) stream_all_from: Rows,
    pub(super) budget: Budget,
    residency: Mutex<Residency>,
    /// Is notified when pins are released, for a read that waits for its loan.
    released: Condvar,
    report: Arc<Mutex<ExpertReport>>,
    model: Model<D>,
}

impl<D: Device> ExpertCache<D> {
    /// Allocates an empty cache for steps of up to `max_rows`, unless all experts are resident.
    pub(crate) fn new(
        model: &Model<D>,
        limits: &Limits,
        max_rows: Rows,
    ) -> Result<Option<Arc<Self>>, ModelError> {
        let Some((budget, device)) = model.budget().zip(model.device().slots()) else {
            return Ok(None);
        };
        let (info, least) = (model.device().info(), budget.least());
        let most = info.free_memory.unwrap_or(Bytes::MAX);
        let given = limits.expert_memory.or(budget.memory).unwrap_or((most - SPARE).max(least));
        let mut division = budget.divide(given, max_rows);
        let taken = budget.taken(given, max_rows);
        if given < least || taken > most {
            let given = if given == Bytes::MAX { taken } else { given };
            return Err(ModelError::ExpertMemory { given, least, most, device: info.name });
        }
        let lending = &mut division.lending;
        if let Some(rows) = limits.lendable_rows {
            lending.kept = lending.kept.max(lending.slots.saturating_sub(lending.loan(rows)));
        }
        let (slots, layers) = (lending.slots, budget.sizes.len() as u32);
        let report = ExpertReport {
            slots,
            slot_size: budget.slot_size,
            link_rate: budget.link_rate,
            uses: vec![0; lending.experts as usize],
            ..ExpertReport::default()
        };
        Ok(Some(Arc::new(Self {
            slab: device.slab(division.slots(), budget.slot_size)?,
            division,
            stream_all_from: limits.stream_all_threshold(),
            budget: budget.clone(),
            residency: Mutex::new(Residency::new(layers, budget.per_layer, slots)),
            released: Condvar::new(),
            report: Arc::new(Mutex::new(report)),
            model: model.clone(),
        })))
    }

    pub(crate) fn lending(&self) -> Lending {
        self.division.lending
    }

    pub(crate) fn size(&self) -> Bytes {
        self.budget.size_of(self.division.slots())
    }

    pub(crate) fn meter(&self) -> Arc<Mutex<ExpertReport>> {
        self.report.clone()
    }

    pub(super) fn report(&self) -> MutexGuard<'_, ExpertReport> {
        self.report.lock()
    }

    pub(super) fn residency(&self) -> MutexGuard<'_, Residency> {
        self.residency.lock()
    }

    pub(super) fn layers(&self) -> Range<u32> {
        0..self.budget.sizes.len() as u32
    }

    pub(super) fn experts_of(&self, layer: u32) -> impl Iterator<Item = Expert> + Clone + use<D> {
        (0..self.budget.per_layer).map(move |index| Expert { layer, index })
    }

    /// Pins all of a layer's experts that are there, and returns each one's slot.
    pub(super) fn pin_layer(&self, lane: Lane, layer: u32) -> Vec<Option<u32>> {
        let mut residency = self.residency();
        self.experts_of(layer).map(|expert| residency.pin(lane, expert)).collect()
    }

    /// Hears that `lane` has finished with the experts of `layers`.
    pub(super) fn release(&self, lane: Lane, layers: Range<u32>) {
        self.residency().release(lane, layers);
        self.released.notify_all();
    }

    /// Forgets what `lane` was doing, after a failure.
    pub(super) fn abandon(&self, lane: Lane) {
        self.residency().abandon(lane);
        self.released.notify_all();
    }

    /// Learns from `layer`'s part of a queue's `tallies`, and returns that.
    pub(super) fn learn<'a>(&self, lane: Lane, layer: u32, tallies: &'a [u32]) -> &'a [u32] {
        let per_layer = self.budget.per_layer as usize;
        let rows = tallies.chunks(per_layer).nth(layer as usize).unwrap_or_default();
        let mut residency = self.residency();
        let before = residency.tally();
        residency.note(lane, layer, rows);
        if lane == Lane::Decode {
            let (after, report) = (residency.tally(), &mut *self.report());
            report.hits += after.hits - before.hits;
            report.misses += after.misses - before.misses;
            let uses = report.uses[layer as usize * per_layer..].iter_mut();
            uses.zip(rows).for_each(|(uses, &rows)| *uses += u64::from(rows > 0));
        }
        rows
    }

    /// Starts an upload for a step of `lane`.
    pub(super) fn fetch(
        &self,
        queue: &mut dyn SlotQueue<D>,
        lane: Lane,
        layer: u32,
        placed: Placed,
    ) -> Result<()> {
        self.upload(queue, layer, placed)?;
        match lane {
            Lane::Read => self.report().read_uploads += 1,
            Lane::Decode => self.report().decode_uploads += 1,
        }
        Ok(())
    }

    fn upload(&self, queue: &mut dyn SlotQueue<D>, layer: u32, placed: Placed) -> Result<()> {
        queue.fetch(&self.model.weights().stored[layer as usize], &self.slab, placed)?;
        self.report().uploaded += self.budget.sizes[layer as usize];
        Ok(())
    }

    pub(super) fn run(
        &self,
        queue: &mut dyn SlotQueue<D>,
        x: &D::Operand,
        layer: u32,
        window: &[Placed],
    ) -> Result<()> {
        if window.is_empty() {
            return Ok(());
        }
        queue.run(x, &self.model.weights().stored[layer as usize], &self.slab, window)
    }

    /// Whether decode steps may leave absent experts to the host's cores.
    pub(crate) fn runs_on_host(&self) -> bool {
        self.lending().absent(0) > 0
            && self.model.device().slots().is_some_and(|device| device.runs_on_host())
    }

    pub(super) fn run_on_host(
        &self,
        queue: &mut dyn SlotQueue<D>,
        layer: u32,
        experts: &[u32],
    ) -> Result<()> {
        if experts.is_empty() {
            return Ok(());
        }
        self.report().hosted += experts.len() as u64;
        queue.run_on_host(&self.model.weights().stored[layer as usize], experts)
    }

    /// Lends the read lane, which must have no pins, so many `slots`. It moves hot experts out of
    /// them, and waits for any decode step that is still using one.
    pub(super) fn lend(&self, queue: &mut dyn SlotQueue<D>, slots: u32) -> Result<Range<u32>> {
        let relocations = self.residency().lend(slots);
        for &Relocation { from, to, .. } in &relocations {
            queue.relocate(&self.slab, from, to)?;
        }
        let mut residency = self.residency();
        self.released.wait_while(&mut residency, |plan| !plan.is_loan_clear());
        let lent = residency.lent();
        drop(residency);
        let report = &mut *self.report();
        report.loans += 1;
        report.largest_loan = report.largest_loan.max(slots);
        report.relocations += relocations.len() as u64;
        Ok(lent)
    }

    /// Fills the empty slots with the hottest absent experts, for as long as the read lane, whose
    /// link it takes, `is_idle`.
    pub(super) fn refill(
        &self,
        queue: &mut dyn SlotQueue<D>,
        is_idle: &dyn Fn() -> bool,
    ) -> Result<()> {
        while is_idle() {
            let next = || self.residency().refill(Lane::Read);
            let batch: Vec<_> = iter::from_fn(next).take(REFILL_BATCH).collect();
            if batch.is_empty() {
                break;
            }
            for (Expert { layer, index }, slot) in batch {
                self.upload(queue, layer, Placed { expert: index, slot })?;
                self.report().refills += 1;
            }
            queue.settle()?;
            self.release(Lane::Read, self.layers());
        }
        Ok(())
    }
}
