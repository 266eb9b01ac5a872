//! A model as an engine's back end.

mod limits;
mod pipeline;
mod roofline;
mod runner;
mod samplers;
mod setup;

use std::sync::Arc;
use std::time::Duration;

use laneway_engine::{
    Backend, Bytes, Capabilities, CostModel, Fault, Lane, Rows, Sampled, Step, Tokens, Work,
    Worker, async_trait,
};

pub use self::limits::Limits;
use self::limits::longest;
pub use self::pipeline::StageCounts;
use self::pipeline::{Pipeline, Station};
use self::roofline::{Costs, Roofline};
use self::runner::Runner;
pub(crate) use self::setup::{Buffers, Unpooled};
use crate::error::{ModelError, Result};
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
    read: Pipeline,
    decode: Pipeline,
}

impl ModelBackend {
    pub(crate) fn new(parts: &[Box<dyn Part>], limits: Limits) -> Result<Self> {
        let (config, shape) = (parts[0].config(), parts[0].config().shape());
        let roofline = |part: &dyn Part| (Roofline::new(shape, &part.info()), part.layers().len());
        let costs = Arc::new(Costs::new(parts.iter().map(|part| roofline(&**part)).collect()));
        let mut capabilities = limits.capabilities(parts)?;
        let encoder = config.vision.map(|vision| vision::Parts::new(vision, &parts[0].info()));
        let cost = |products, attention| costs.encoder_cost(products, attention);
        capabilities.encoder = encoder.map(|encoder| encoder.declare(cost));
        let buffers = (0..).zip(parts).map(|(index, part)| part.allocate(index, &capabilities));
        let buffers = buffers.collect::<Result<Vec<_>>>()?;

        // The pool comes next, and by default takes its share of what the buffers have left. Two
        // stages may be on one card, so those still without theirs are asked again each time.
        let mut stages = Vec::new();
        for (index, buffers) in buffers.into_iter().enumerate() {
            let pages = limits.pages(&capabilities, &parts[index..])?;
            capabilities.pages = pages.min(capabilities.pages);
            stages.push(buffers.with_pool(capabilities.pages)?);
        }
        capabilities.stages = stages.iter_mut().map(|it| it.declare()).collect::<Result<_>>()?;

        let (rows, encoded) =
            (warm_up_rows(&capabilities, &costs), warm_up_parts(&capabilities, &costs));
        let (mut reads, mut decodes) = (Vec::new(), Vec::new());
        for (stage, part) in stages.into_iter().zip(parts) {
            let [read, decode] = stage.into_runners(&capabilities);
            reads.push(Station::new(part.layers(), start("laneway-read", read, rows, encoded)?));
            decodes.push(Station::new(part.layers(), start("laneway-decode", decode, Rows(1), 0)?));
        }
        let Capabilities { max_rows, slots, batch_groups, .. } = capabilities;
        let read = Pipeline::new(reads, 1, max_rows.get() * shape.width);
        let decode = Pipeline::new(decodes, batch_groups, slots as usize * shape.width);
        Ok(Self { capabilities, costs, read, decode })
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
        self.pipeline(step.lane).run(step).await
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
    let tallest = capabilities.max_rows.tokens().min(longest(capabilities));
    let work = |rows| Work::through(capabilities.layers()).with(Tokens::ZERO..rows, true);
    let mut halvings = (0..=tallest.0.ilog2()).map(|halvings| Tokens(tallest.0 >> halvings));
    halvings.find(|&rows| costs.predict(&work(rows)) <= WARM_UP).map_or(Rows(1), Tokens::rows)
}

fn warm_up_parts(capabilities: &Capabilities, costs: &Costs) -> u32 {
    let Some(encoder) = &capabilities.encoder else { return 0 };
    let is_quick = |&end: &u32| costs.predict(&Work::encoding(encoder.cost(0..end))) <= WARM_UP;
    (1..=encoder.whole().end).take_while(is_quick).last().unwrap_or(1)
}
