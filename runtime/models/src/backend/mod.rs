//! A model as an engine's back end.

mod limits;
mod memory;
mod pipeline;
mod pool;
mod roofline;
mod runner;
mod samplers;
mod setup;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use laneway_core::{
    Bytes, Capabilities, CostModel, Fault, Lane, RequestId, Rows, Step, Tokens, Work,
};
use laneway_engine::{Backend, Sampled, Worker, async_trait};
use parking_lot::Mutex;

pub use self::limits::Limits;
pub(crate) use self::limits::Reserve;
use self::limits::longest;
pub use self::memory::StageMemory;
pub use self::pipeline::StageCounts;
use self::pipeline::{Pipeline, Station};
use self::pool::Sizer;
use self::roofline::Costs;
use self::runner::Runner;
pub(crate) use self::setup::{Buffers, Unpooled};
use crate::error::{ModelError, Result};
use crate::experts::ExpertMeter;
use crate::host_memory::HostMemory;
use crate::split::Part;
use crate::vision;

/// About how long the read that warms a device up may take.
const WARM_UP: Duration = Duration::from_millis(50);

/// A model that runs an engine's steps, on a thread for each lane of each stage.
///
/// [`Model::backend`](crate::Model::backend) and [`SplitModel::backend`](crate::SplitModel::backend)
/// make one. It has allocated all but its upload rings, which the engine sizes.
#[derive(Debug)]
pub struct ModelBackend {
    capabilities: Capabilities,
    costs: Arc<Costs>,
    /// The requests whose reads have begun and not ended. It is dropped before the lanes, which
    /// stops any refill, so that the device's memory is free once the back end has gone.
    borrowers: Arc<Mutex<BTreeSet<RequestId>>>,
    read: Pipeline,
    decode: Pipeline,
    experts: ExpertMeter,
    memory: Vec<StageMemory>,
    spare: Bytes,
}

impl ModelBackend {
    pub(crate) fn new(parts: &[Box<dyn Part>], limits: Limits) -> Result<Self> {
        let (config, shape) = (parts[0].config(), parts[0].config().shape());
        let mut capabilities = limits.capabilities(parts)?;
        let sizer = Sizer::new(limits, parts, HostMemory::find().total, capabilities.max_rows)?;
        // A pool that was asked for is checked once the buffers are there, for a true figure.
        if limits.pool.is_none() {
            capabilities.pages = sizer.pages(&capabilities, 0)?;
        }
        let costs = Costs::new(parts, &capabilities);
        let encoder = config.vision.map(|vision| vision::Parts::new(vision, &parts[0].info()));
        let cost = |products, attention| costs.encoder_cost(products, attention);
        capabilities.encoder = encoder.map(|encoder| encoder.declare(cost));
        let blame = |index: usize| ModelError::on_stage(index, parts[index].layers(), parts.len());
        let allocate = |index: usize| parts[index].allocate(index, &capabilities);
        let buffers = (0..parts.len()).map(|index| allocate(index).map_err(blame(index)));
        let buffers = buffers.collect::<Result<Vec<_>>>()?;

        // The pool comes next, and by default takes its share of what the buffers have left. Two
        // stages may be on one card, so those still without theirs are asked again each time.
        let mut stages = Vec::new();
        for (index, buffers) in buffers.into_iter().enumerate() {
            let pages = sizer.pages(&capabilities, index)?;
            capabilities.pages = pages.min(capabilities.pages);
            stages.push(buffers.with_pool(capabilities.pages).map_err(blame(index))?);
        }
        let (max_rows, mut experts) = (capabilities.max_rows, ExpertMeter::default());
        let declared = stages.iter_mut().enumerate().map(|(index, stage)| {
            stage.declare(&limits, max_rows, &mut experts).map_err(blame(index))
        });
        capabilities.stages = declared.collect::<Result<_>>()?;
        capabilities.same_answer &= !stages.iter().any(|stage| stage.runs_on_host());
        let caches = stages.iter().map(|stage| stage.expert_cache());
        let (memory, spare) = (sizer.report(&capabilities, caches), sizer.spare(&capabilities));
        let costs = Arc::new(Costs::new(parts, &capabilities));

        let (rows, encoded) =
            (warm_up_rows(&capabilities, &costs), warm_up_parts(&capabilities, &costs));
        let (mut reads, mut decodes) = (Vec::new(), Vec::new());
        for (stage, part) in stages.into_iter().zip(parts) {
            let [read, decode] = stage.into_runners(&capabilities);
            reads.push(Station::new(part.layers(), start("laneway-read", read, rows, encoded)?));
            decodes.push(Station::new(part.layers(), start("laneway-decode", decode, Rows(1), 0)?));
        }
        let Capabilities { slots, batch_groups, .. } = capabilities;
        let read = Pipeline::new(reads, 1, max_rows.get() * shape.width);
        let decode = Pipeline::new(decodes, batch_groups, slots as usize * shape.width);
        experts.restart();
        Ok(Self {
            capabilities,
            costs,
            read,
            decode,
            experts,
            memory,
            spare,
            borrowers: Arc::default(),
        })
    }

    /// How each stage's memory is divided among weights, expert cache, KV pool and the rest.
    pub fn memory(&self) -> &[StageMemory] {
        &self.memory
    }

    /// The counters of its expert caches. There are none where all experts are resident.
    pub fn expert_meter(&self) -> ExpertMeter {
        self.experts.clone()
    }

    /// Forgets the borrowers that are `done`. After the last, the expert caches are refilled: any
    /// sooner, its next chunk would evict those experts again.
    fn discharge(&self, done: impl Fn(RequestId) -> bool) {
        let mut borrowers = self.borrowers.lock();
        if borrowers.extract_if(.., |&id| done(id)).count() > 0 && borrowers.is_empty() {
            let borrowers = Arc::downgrade(&self.borrowers);
            self.read.refill(move || borrowers.upgrade().is_some_and(|it| it.lock().is_empty()));
        }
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
        self.borrowers.lock().extend(step.pieces.iter().map(|piece| piece.id));
        let sampled = self.read.run(step.clone()).await;
        self.discharge(|id| step.sampled().any(|piece| piece.id == id));
        sampled
    }

    fn release(&self, request: RequestId) {
        self.discharge(|id| id == request);
    }

    async fn reserve(&self, slot_sizes: &[Bytes]) -> Result<(), Fault> {
        // No ring shrinks until all have grown, so a failure leaves none smaller.
        self.decode.reserve(slot_sizes, false).await?;
        self.read.reserve(slot_sizes, false).await?;
        match self.read.reserve(slot_sizes, true).await {
            // A ring that stays larger does no harm.
            Err(Fault::Step(_)) => Ok(()),
            shrunk => shrunk,
        }
    }

    fn spare_memory(&self) -> Option<Bytes> {
        Some(self.spare)
    }

    fn costs(&self) -> Arc<dyn CostModel> {
        self.costs.clone()
    }
}

/// Gives `runner` a thread, and warms it up there with `rows` rows and the encoder's first `parts`.
fn start(
    name: &str,
    runner: Box<dyn Runner>,
    rows: Rows,
    parts: u32,
) -> Result<Worker<Box<dyn Runner>>> {
    let worker = Worker::spawn(name, runner).map_err(ModelError::Start)?;
    worker.wait_for(move |runner| runner.warm_up(rows, parts)).map_err(ModelError::Start)?;
    Ok(worker)
}

fn warm_up_rows(capabilities: &Capabilities, costs: &Costs) -> Rows {
    let tallest = capabilities.largest_chunk().tokens().min(longest(capabilities));
    let work = |rows| Work::through(capabilities.layers()).with(Tokens::ZERO..rows, true);
    let mut halvings = (0..=tallest.0.ilog2()).map(|halvings| Tokens(tallest.0 >> halvings));
    halvings.find(|&rows| costs.predict(&work(rows)) <= WARM_UP).map_or(Rows(1), Tokens::rows)
}

fn warm_up_parts(capabilities: &Capabilities, costs: &Costs) -> u32 {
    let Some(encoder) = &capabilities.encoder else { return 0 };
    let is_quick = |&end: &u32| costs.predict(&Work::encoding(encoder.cost(0..end))) <= WARM_UP;
    (1..=encoder.whole().end).take_while(is_quick).last().unwrap_or(1)
}
