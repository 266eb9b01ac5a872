//! A model as an engine's back end.

mod costs;
mod estimate;
mod limits;
mod memory;
mod pipeline;
mod pool;
mod roofline;
mod runner;
mod setup;
mod states;

use std::sync::Arc;
use std::time::Duration;

use laneway_core::{
    Bytes, Capabilities, CostModel, ExpertCounts, Fault, Lane, RequestId, Rows, Step, Tokens, Work,
};
use laneway_engine::{Backend, Sampled, async_trait};
use laneway_offload::{ExpertReport, UnfinishedReads};
use parking_lot::Mutex;

use self::costs::Costs;
pub use self::estimate::{DataSheet, Estimate};
pub use self::limits::Limits;
use self::limits::longest;
pub(crate) use self::limits::{PICTURE_ROWS, Reserve};
pub use self::memory::StageMemory;
pub use self::pipeline::StageCounts;
use self::pipeline::{Pipeline, StageThread};
use self::pool::Sizer;
pub(crate) use self::roofline::Roofline;
pub(crate) use self::setup::{Buffers, Unpooled};
use crate::error::{ModelError, Result};
use crate::host_memory::HostMemory;
use crate::offload::ExpertMeter;
use crate::split::{LoadedStage, PlacedStage};
use crate::vision;

/// About how long the read that warms a device up may take.
const WARM_UP: Duration = Duration::from_millis(50);

/// A model that runs an engine's steps, on a thread for each lane of each stage.
///
/// [`Model::backend`](crate::Model::backend) and
/// [`SplitModel::backend`](crate::SplitModel::backend) make one. All its memory is allocated by
/// then, except the upload rings, which the engine sizes.
#[derive(Debug)]
pub struct ModelBackend {
    capabilities: Capabilities,
    costs: Arc<Costs>,
    /// The reads that are under way. This field comes before the two pipelines so that it is
    /// dropped first. That stops any refill of the caches, so the device's memory is free as soon
    /// as the back end is dropped.
    reads: Arc<Mutex<UnfinishedReads>>,
    read: Pipeline,
    decode: Pipeline,
    experts: ExpertMeter,
    memory: Vec<StageMemory>,
    spare: Bytes,
}

impl ModelBackend {
    pub(crate) fn new(stages: &[Box<dyn LoadedStage>], limits: Limits) -> Result<Self> {
        let config = &stages[0].placement().config;
        let placed = Vec::from_iter(stages.iter().map(|stage| &**stage as &dyn PlacedStage));
        let (sizer, mut capabilities) = declare(&placed, limits, HostMemory::find())?;
        let layers = |index: usize| stages[index].placement().layers.clone();
        let blame = |index| ModelError::on_stage(index, layers(index), stages.len());
        let allocate = |index: usize| stages[index].allocate(index, &capabilities);
        let buffers = (0..stages.len()).map(|index| allocate(index).map_err(blame(index)));
        let buffers = buffers.collect::<Result<Vec<_>>>()?;

        // The states and the pool come next, and take their shares of what the buffers have left.
        // Two stages may be on one card, so the free memory is measured again after each stage's
        // pool.
        let mut pooled = Vec::new();
        for (index, buffers) in buffers.into_iter().enumerate() {
            let states = sizer.settle(&mut capabilities, index)?;
            pooled.push(buffers.with_pool(capabilities.pages, states).map_err(blame(index))?);
        }
        let (max_rows, mut experts) = (capabilities.max_rows, ExpertMeter::default());
        let caches = pooled.iter_mut().enumerate().map(|(index, stage)| {
            stage.add_expert_cache(&limits, &mut capabilities, &mut experts).map_err(blame(index))
        });
        let caches = caches.collect::<Result<Vec<_>>>()?;
        let (memory, spare) = (sizer.report(&capabilities, &caches), sizer.spare(&capabilities));
        let costs = Arc::new(Costs::new(&placed, &capabilities));

        let warm_up = (warm_up_rows(&capabilities, &costs), warm_up_parts(&capabilities, &costs));
        let (mut read_threads, mut decode_threads) = (Vec::new(), Vec::new());
        for (index, stage) in pooled.into_iter().enumerate() {
            let [read, decode] = stage.into_runners(&capabilities);
            let read = StageThread::start("laneway-read", layers(index), read, warm_up);
            read_threads.push(read.map_err(ModelError::Start)?);
            let decode = StageThread::start("laneway-decode", layers(index), decode, (Rows(1), 0));
            decode_threads.push(decode.map_err(ModelError::Start)?);
        }
        let (groups, decode_rows) = (capabilities.batch_groups, capabilities.decode_rows());
        let width = config.spec.hidden_width();
        let read = Pipeline::new(read_threads, 1, max_rows.get() * width);
        let decode = Pipeline::new(decode_threads, groups, decode_rows.get() * width);
        experts.restart();
        let reads = Arc::default();
        Ok(Self { capabilities, costs, reads, read, decode, experts, memory, spare })
    }

    /// How each stage's memory is divided among weights, expert cache, KV pool, states and the rest.
    pub fn memory(&self) -> &[StageMemory] {
        &self.memory
    }

    /// A handle to the counters of the back end's expert caches. It gives no reports if all experts
    /// are resident.
    pub fn expert_meter(&self) -> ExpertMeter {
        self.experts.clone()
    }

    /// Starts to refill the expert caches. The refill stops as soon as another read begins.
    fn refill(&self) {
        let reads = Arc::downgrade(&self.reads);
        self.read.refill(move || reads.upgrade().is_some_and(|reads| reads.lock().is_empty()));
    }

    /// What each stage has done so far in `lane`. To ask while an engine runs, give the engine an
    /// `Arc` of the back end.
    pub fn stage_counts(&self, lane: Lane) -> Vec<StageCounts> {
        self.pipeline(lane).counts()
    }

    fn pipeline(&self, lane: Lane) -> &Pipeline {
        match lane {
            Lane::Read => &self.read,
            Lane::Decode => &self.decode,
        }
    }
}

#[async_trait]
impl Backend for ModelBackend {
    fn capabilities(&self) -> Capabilities {
        self.capabilities.clone()
    }

    async fn run(&self, step: Arc<Step>) -> Result<Vec<Sampled>, Fault> {
        if step.lane == Lane::Decode || self.experts.0.is_empty() {
            return self.pipeline(step.lane).run(step).await;
        }
        self.reads.lock().begin(&step);
        let sampled = self.read.run(step.clone()).await;
        if self.reads.lock().end(&step) {
            self.refill();
        }
        sampled
    }

    fn release(&self, request: RequestId) {
        if self.reads.lock().release(request) {
            self.refill();
        }
    }

    async fn reserve(&self, slot_sizes: &[Bytes]) -> Result<(), Fault> {
        // Every upload ring is grown before any is shrunk, so that a failed allocation leaves no
        // ring smaller than it was.
        self.decode.reserve(slot_sizes, false).await?;
        self.read.reserve(slot_sizes, false).await?;
        match self.read.reserve(slot_sizes, true).await {
            // If the smaller slots can't be allocated, the ring keeps its larger ones, which does
            // no harm.
            Err(Fault::Step(_)) => Ok(()),
            shrunk => shrunk,
        }
    }

    fn spare_memory(&self) -> Option<Bytes> {
        Some(self.spare)
    }

    fn expert_counts(&self) -> Option<ExpertCounts> {
        ExpertReport::total(&self.experts.read())
    }

    fn costs(&self) -> Arc<dyn CostModel> {
        self.costs.clone()
    }
}

/// The capabilities of a back end before its buffers are allocated, and the sizer that then fits its
/// states and its pool to the memory that is left.
fn declare<'a>(
    stages: &'a [&'a dyn PlacedStage],
    limits: Limits,
    host: HostMemory,
) -> Result<(Sizer<'a>, Capabilities)> {
    let mut capabilities = limits.capabilities(stages)?;
    let sizer = Sizer::new(limits, stages, host, capabilities.max_rows)?;
    sizer.fit_states(&mut capabilities, 0)?;
    // Only a default pool is sized here. A pool that the user asked for is checked later,
    // against the memory that the buffers leave.
    if limits.pool.is_none() {
        capabilities.pages = sizer.pages(&capabilities, 0)?;
    }
    let costs = Costs::new(stages, &capabilities);
    let (first, picture) = (&stages[0], limits.largest_picture(capabilities.context)?);
    let encoder = first.placement().encoder.as_ref();
    let encoder = encoder.map(|it| vision::Schedule::new(it, &first.info(), picture));
    capabilities.encoder = encoder.map(|encoder| encoder.declare(costs.encoder_unit()));
    Ok((sizer, capabilities))
}

fn warm_up_rows(capabilities: &Capabilities, costs: &Costs) -> Rows {
    let tallest = capabilities.largest_chunk().tokens().min(longest(capabilities));
    let work = |rows| Work::through(capabilities.layers()).with(Tokens::ZERO..rows, true);
    let mut halvings = (0..=tallest.0.ilog2()).map(|halvings| Tokens(tallest.0 >> halvings));
    halvings.find(|&rows| costs.predict(&work(rows)) <= WARM_UP).map_or(Rows(1), Tokens::rows)
}

fn warm_up_parts(capabilities: &Capabilities, costs: &Costs) -> u32 {
    let Some(encoder) = &capabilities.encoder else { return 0 };
    let tile = encoder.work(encoder.rows);
    let is_quick = |&end: &u32| costs.predict(&Work::encoding(tile.cost(0..end))) <= WARM_UP;
    (1..=tile.whole().end).take_while(is_quick).last().unwrap_or(1)
}
