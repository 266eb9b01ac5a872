//! What a stage's two lanes share: the slab, which is the device memory of all its expert slots,
//! and the planner's record of what each slot holds.

use std::sync::Arc;

use laneway_core::{Bytes, Rows};
use laneway_device::Device;
use laneway_offload::{CacheState, ExpertReport, Layout};
use parking_lot::{Condvar, Mutex};

use crate::{Limits, Model, ModelError};

pub(crate) struct ExpertCache<D: Device> {
    pub(super) slab: D::Slab,
    /// The size of `slab`, the device memory that holds all the expert slots.
    pub(crate) size: Bytes,
    pub(crate) layout: Layout,
    /// An estimate of the seconds that one upload takes.
    pub(super) upload_time: f64,
    /// The cache's state, by which both lanes plan their moves. An [`ExpertMeter`] also reads it.
    pub(crate) state: Arc<Mutex<CacheState>>,
    /// Wakes a read that is waiting for the decode lane to unpin the slots that the read has
    /// borrowed.
    changed: Condvar,
    model: Model<D>,
}

impl<D: Device> ExpertCache<D> {
    /// Allocates an empty cache for steps of up to `max_rows`. Returns `None` if all experts are
    /// resident.
    pub(crate) fn new(
        model: &Model<D>,
        limits: &Limits,
        max_rows: Rows,
    ) -> Result<Option<Arc<Self>>, ModelError> {
        let Some((budget, device)) = model.placement().budget.as_ref().zip(model.device().slots())
        else {
            return Ok(None);
        };
        let (layout, taken) = budget.fit(&model.device().info(), limits, max_rows)?;
        let (threshold, sizes) = (limits.stream_all_threshold(), budget.sizes.clone());
        let state = CacheState::new(layout, threshold, sizes, budget.link_rate);
        Ok(Some(Arc::new(Self {
            slab: device.slab(layout.slots(), budget.slot_size)?,
            size: taken,
            layout,
            upload_time: budget.slot_size.0 as f64 / budget.link_rate,
            state: Arc::new(Mutex::new(state)),
            changed: Condvar::new(),
            model: model.clone(),
        })))
    }

    /// Whether decode steps may compute absent experts on the host's cores instead of uploading
    /// them.
    pub(crate) fn runs_on_host(&self) -> bool {
        self.layout.lending.absent(0) > 0
            && self.model.device().slots().is_some_and(|device| device.runs_on_host())
    }

    /// The copies of `layer`'s experts outside the cache, from which they are uploaded.
    pub(super) fn stored(&self, layer: u32) -> &D::Stored {
        &self.model.weights().stored[layer as usize]
    }

    /// Runs `plan` with the shared state locked. `plan` must not wait for the device.
    pub(super) fn plan<T>(&self, plan: impl FnOnce(&mut CacheState) -> T) -> T {
        let planned = plan(&mut self.state.lock());
        self.changed.notify_all();
        planned
    }

    /// Blocks until no decode step is using an expert in the slots that are lent.
    pub(super) fn wait_for_loan(&self) {
        self.changed.wait_while(&mut self.state.lock(), |state| !state.is_loan_clear());
    }
}

/// Reads the counters of a back end's expert caches, also while an engine owns the back end.
#[derive(Clone, Debug, Default)]
pub struct ExpertMeter(pub(crate) Vec<Arc<Mutex<CacheState>>>);

impl ExpertMeter {
    /// A report for each stage that has a cache, in order.
    pub fn read(&self) -> Vec<ExpertReport> {
        self.0.iter().map(|state| state.lock().report().clone()).collect()
    }

    /// Sets the counters to zero.
    pub fn restart(&self) {
        self.0.iter().for_each(|state| state.lock().restart_report());
    }
}
