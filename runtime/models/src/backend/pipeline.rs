//! Taking one lane's steps from stage to stage.
//!
//! Each stage has a thread for the lane, and runs its steps in the order that they come. So while
//! one group of streams is decoding on the second stage, the next group can be on the first.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use laneway_core::{Bytes, Fault, Rows, Step};
use laneway_engine::{Sampled, Worker};
use parking_lot::Mutex;

use super::runner::Runner;

/// What one stage of a [`ModelBackend`](crate::ModelBackend) has done in one lane.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct StageCounts {
    /// The steps that the stage has begun.
    pub steps: u64,
    /// The steps that the stage began while another stage was at work on another step of the lane.
    pub overlaps: u64,
}

#[derive(derive_more::Debug)]
#[debug("{threads:?}")]
pub(super) struct Pipeline {
    threads: Vec<StageThread>,
    /// How many of the threads are running a step.
    busy: Arc<AtomicU64>,
    /// For each step that can be in flight, a host buffer that holds its hidden states on their way
    /// from one stage to the next.
    handoffs: Mutex<Vec<Vec<f32>>>,
    handoff_len: usize,
}

/// One stage's thread.
#[derive(Debug)]
pub(super) struct StageThread {
    layers: Range<u32>,
    worker: Worker<Box<dyn Runner>>,
    counts: Arc<Mutex<StageCounts>>,
}

impl StageThread {
    /// Gives the `runner` of a stage's `layers` a thread, and warms it up there with a step of
    /// `rows` rows and the first `parts` parts of any encoder.
    pub(super) fn start(
        name: &str,
        layers: Range<usize>,
        runner: Box<dyn Runner>,
        (rows, parts): (Rows, u32),
    ) -> Result<Self, Fault> {
        let worker = Worker::spawn(name, runner)?;
        worker.wait_for(move |runner| runner.warm_up(rows, parts))?;
        Ok(Self { layers: layers.start as u32..layers.end as u32, worker, counts: Arc::default() })
    }

    /// Whether `step` visits this stage. A step that stops just before the stage's first layer
    /// visits it too, to leave its hidden states in the buffer that the read's next step starts
    /// from. By the same rule an encoder's step, whose layers are `0..0`, visits only the first
    /// stage.
    fn is_visited_by(&self, step: &Step) -> bool {
        step.layers.start < self.layers.end && self.layers.start <= step.layers.end
    }
}

impl Pipeline {
    /// A pipeline for up to `steps` steps in flight, each with at most `numbers` floats of hidden
    /// states.
    pub(super) fn new(threads: Vec<StageThread>, steps: u32, numbers: usize) -> Self {
        let handoff_len = if threads.len() > 1 { numbers } else { 0 };
        let handoffs = Mutex::new((0..steps).map(|_| vec![0.0; handoff_len]).collect());
        Self { threads, busy: Arc::default(), handoffs, handoff_len }
    }

    /// Resolves when the last stage that `step` reaches has run it, or when any stage fails.
    pub(super) async fn run(&self, step: Arc<Step>) -> Result<Vec<Sampled>, Fault> {
        // `handoffs` has a buffer of hidden states for each step that can be in flight. One is
        // missing only if a step's future was dropped, or its thread panicked.
        let spare = self.handoffs.lock().pop();
        let mut handoff = spare.unwrap_or_else(|| vec![0.0; self.handoff_len]);
        let mut outcome = Ok(Vec::new());
        for (stage, thread) in self.threads.iter().enumerate() {
            if outcome.is_err() || !thread.is_visited_by(&step) {
                continue;
            }
            let (step, busy, counts) = (step.clone(), self.busy.clone(), thread.counts.clone());
            let visit = thread.worker.call(move |runner| {
                let others = busy.fetch_add(1, Relaxed);
                let mut counts = counts.lock();
                counts.steps += 1;
                counts.overlaps += u64::from(others > 0);
                drop(counts);
                let outcome = runner.run(&step, &mut handoff);
                busy.fetch_sub(1, Relaxed);
                Ok((outcome, handoff))
            });
            (outcome, handoff) = visit.await.map_err(|fault| self.blame(stage, fault))?;
            outcome = outcome.map_err(|fault| self.blame(stage, fault));
        }
        self.handoffs.lock().push(handoff);
        outcome
    }

    /// Makes each stage's ring slots at least as large as its entry in `sizes`, and exactly that
    /// large if they `may_shrink`.
    pub(super) async fn reserve(&self, sizes: &[Bytes], may_shrink: bool) -> Result<(), Fault> {
        let (rings, stages) = (sizes.len(), self.threads.len());
        if rings != stages {
            return Err(Fault::step(format!("{rings} rings for {stages} stages")));
        }
        for (stage, (thread, &size)) in self.threads.iter().zip(sizes).enumerate() {
            let reserved = thread.worker.call(move |runner| runner.reserve(size, may_shrink));
            reserved.await.map_err(|fault| self.blame(stage, fault))?;
        }
        Ok(())
    }

    /// Tells each stage's thread to refill its expert cache with often-used experts, for as long as
    /// `is_idle` returns true. Returns without waiting for the refills.
    pub(super) fn refill(&self, is_idle: impl Fn() -> bool + Clone + Send + 'static) {
        for thread in &self.threads {
            let is_idle = is_idle.clone();
            thread.worker.tell(move |runner| runner.refill(&is_idle));
        }
    }

    pub(super) fn counts(&self) -> Vec<StageCounts> {
        self.threads.iter().map(|thread| *thread.counts.lock()).collect()
    }

    fn blame(&self, stage: usize, fault: Fault) -> Fault {
        match fault {
            _ if self.threads.len() == 1 => fault,
            Fault::Step(cause) => Fault::step(format!("on stage {stage}, {cause}")),
            Fault::Lost(cause) => Fault::lost(format!("on stage {stage}, {cause}")),
            fault => fault,
        }
    }
}
