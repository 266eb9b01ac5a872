//! Taking one lane's steps from stage to stage.
//!
//! Each stage has a thread for the lane, and runs its steps in the order that they come. So while
//! one batch group is on the second stage, the next can be on the first.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use laneway_core::{Bytes, Fault, Step};
use laneway_engine::{Sampled, Worker};
use parking_lot::Mutex;

use super::runner::Runner;

/// What one stage of a [`ModelBackend`](crate::ModelBackend) has done in one lane.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct StageCounts {
    /// The steps that it has begun.
    pub steps: u64,
    /// Those that it began while another stage was at work on another step of the lane.
    pub overlaps: u64,
}

pub(super) struct Pipeline {
    stations: Vec<Station>,
    /// How many of the stations are at work.
    busy: Arc<AtomicU64>,
    /// For each step that can be in flight, the host memory in which its rows go between stages.
    parcels: Mutex<Vec<Vec<f32>>>,
    /// The numbers in a parcel.
    parcel: usize,
}

/// One stage's thread.
pub(super) struct Station {
    layers: Range<u32>,
    worker: Worker<Box<dyn Runner>>,
    counts: Arc<Mutex<StageCounts>>,
}

impl Station {
    pub(super) fn new(layers: Range<usize>, worker: Worker<Box<dyn Runner>>) -> Self {
        Self { layers: layers.start as u32..layers.end as u32, worker, counts: Arc::default() }
    }

    /// A step that stops just short of its layers comes too, to leave its rows in the carry where
    /// the next will look. So an encoder's step, of layers `0..0`, comes to the first stage alone.
    fn is_called_at(&self, step: &Step) -> bool {
        step.layers.start < self.layers.end && self.layers.start <= step.layers.end
    }
}

impl Pipeline {
    /// For so many `steps` in flight, whose hidden states are at most so many `numbers`.
    pub(super) fn new(stations: Vec<Station>, steps: u32, numbers: usize) -> Self {
        let parcel = if stations.len() > 1 { numbers } else { 0 };
        let parcels = Mutex::new((0..steps).map(|_| vec![0.0; parcel]).collect());
        Self { stations, busy: Arc::default(), parcels, parcel }
    }

    /// Resolves when the last stage that `step` reaches is done with it, or the first has failed.
    pub(super) async fn run(&self, step: Arc<Step>) -> Result<Vec<Sampled>, Fault> {
        // A parcel is missing only if a step's future was dropped, or its thread panicked.
        let spare = self.parcels.lock().pop();
        let mut parcel = spare.unwrap_or_else(|| vec![0.0; self.parcel]);
        let mut outcome = Ok(Vec::new());
        for (stage, station) in self.stations.iter().enumerate() {
            if outcome.is_err() || !station.is_called_at(&step) {
                continue;
            }
            let (step, busy, counts) = (step.clone(), self.busy.clone(), station.counts.clone());
            let visit = station.worker.call(move |runner| {
                let others = busy.fetch_add(1, Relaxed);
                counts.lock().begin(others);
                let outcome = runner.run(&step, &mut parcel);
                busy.fetch_sub(1, Relaxed);
                Ok((outcome, parcel))
            });
            (outcome, parcel) = visit.await.map_err(|fault| self.blame(stage, fault))?;
            outcome = outcome.map_err(|fault| self.blame(stage, fault));
        }
        self.parcels.lock().push(parcel);
        outcome
    }

    /// Makes each stage's ring at least that large and, if it `may_shrink`, no larger.
    pub(super) async fn reserve(&self, sizes: &[Bytes], may_shrink: bool) -> Result<(), Fault> {
        let (rings, stages) = (sizes.len(), self.stations.len());
        if rings != stages {
            return Err(Fault::step(format!("{rings} rings for {stages} stages")));
        }
        for (stage, (station, &size)) in self.stations.iter().zip(sizes).enumerate() {
            let reserved = station.worker.call(move |runner| runner.reserve(size, may_shrink));
            reserved.await.map_err(|fault| self.blame(stage, fault))?;
        }
        Ok(())
    }

    /// Has each stage refill its expert cache while the lane `is_idle`, and doesn't wait.
    pub(super) fn refill(&self, is_idle: impl Fn() -> bool + Clone + Send + 'static) {
        for station in &self.stations {
            let is_idle = is_idle.clone();
            station.worker.tell(move |runner| runner.refill(&is_idle));
        }
    }

    pub(super) fn counts(&self) -> Vec<StageCounts> {
        self.stations.iter().map(|station| *station.counts.lock()).collect()
    }

    fn blame(&self, stage: usize, fault: Fault) -> Fault {
        match fault {
            _ if self.stations.len() == 1 => fault,
            Fault::Step(cause) => Fault::step(format!("on stage {stage}, {cause}")),
            Fault::Lost(cause) => Fault::lost(format!("on stage {stage}, {cause}")),
            fault => fault,
        }
    }
}

impl StageCounts {
    fn begin(&mut self, others: u64) {
        self.steps += 1;
        self.overlaps += u64::from(others > 0);
    }
}

impl fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.stations.iter().map(|it| (&it.layers, &it.worker))).finish()
    }
}
