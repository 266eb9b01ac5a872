//! A model as an engine's back end.

mod limits;
mod roofline;
mod runner;
mod samplers;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use laneway_device::{Device, PIECE_WORDS, Workspace};
use laneway_engine::{
    Backend, Bytes, Capabilities, CostModel, Fault, Lane, Rows, Sampled, Step, Tokens, Work,
    Worker, async_trait,
};

pub use self::limits::Limits;
use self::roofline::Roofline;
use self::runner::{DeviceRunner, Runner, Shared};
use crate::error::{ModelError, Result};
use crate::forward::Forward;
use crate::{Model, vision};

/// About how long the read that warms a device up may take.
const WARM_UP: Duration = Duration::from_millis(50);

/// A [`Model`] that runs an engine's steps, each lane on a thread of its own.
///
/// [`Model::backend`] makes one. It has allocated all but its upload rings, which the engine sizes.
#[derive(Debug)]
pub struct ModelBackend {
    capabilities: Capabilities,
    costs: Arc<Roofline>,
    read: Worker<Box<dyn Runner>>,
    decode: Worker<Box<dyn Runner>>,
}

impl ModelBackend {
    pub(crate) fn new<D: Device>(model: &Model<D>, limits: Limits) -> Result<Self> {
        let (device, config, shape) = (model.device(), model.config(), model.config().shape());
        let info = device.info();
        let costs = Arc::new(Roofline::new(shape, &info));
        let mut first = limits.capabilities(config, &info)?;
        let parts = config.vision.map(|vision| vision::Parts::new(vision, &info));
        let cost = |products, attention| costs.encoder_cost(products, attention);
        first.encoder = parts.as_ref().map(|parts| parts.declare(cost));
        let encoder = parts.map(|parts| vision::Forward::new(device, parts)).transpose()?;
        let read = Forward::new(model, Lane::Read, &workspace(&first, first.max_rows))?;
        let decode = Forward::new(model, Lane::Decode, &workspace(&first, Rows(first.slots)))?;
        let carry = |_| device.hidden(first.max_rows, shape.width).map(Mutex::new);
        let carries = (0..first.carries).map(carry).collect::<Result<_, _>>()?;

        // The pool comes last, and by default takes its share of what the buffers have left.
        let pages = limits.capabilities(config, &device.info())?.pages.min(first.pages);
        let capabilities = first.pages(pages);
        let cache = device.cache(&shape, pages)?;
        let shared = Arc::new(Shared { capabilities: capabilities.clone(), cache, carries });

        let start = |name, lane, forward, encoder, rows, parts| {
            let runner = DeviceRunner::new(lane, forward, encoder, shared.clone());
            let worker = Worker::<Box<dyn Runner>>::spawn(name, Box::new(runner))?;
            worker.wait_for(move |runner| runner.warm_up(rows, parts)).map(|()| worker)
        };
        let (rows, parts) =
            (warm_up_rows(&capabilities, &costs), warm_up_parts(&capabilities, &costs));
        let read = start("laneway-read", Lane::Read, read, encoder, rows, parts);
        let read = read.map_err(ModelError::Start)?;
        let decode = start("laneway-decode", Lane::Decode, decode, None, Rows(1), 0);
        Ok(Self { capabilities, costs, read, decode: decode.map_err(ModelError::Start)? })
    }
}

#[async_trait]
impl Backend for ModelBackend {
    fn capabilities(&self) -> Capabilities {
        self.capabilities.clone()
    }

    async fn run(&self, step: Arc<Step>) -> Result<Vec<Sampled>, Fault> {
        let worker = match step.lane {
            Lane::Read => &self.read,
            Lane::Decode => &self.decode,
        };
        worker.call(move |runner| runner.run(&step)).await
    }

    async fn reserve(&self, slot_sizes: &[Bytes]) -> Result<(), Fault> {
        let &[slot_size] = slot_sizes else {
            return Err(Fault::step(format!("{} rings for one stage", slot_sizes.len())));
        };
        // Only the read ring ever shrinks, so it goes last: a failure leaves neither smaller.
        self.decode.call(move |runner| runner.reserve(slot_size)).await?;
        self.read.call(move |runner| runner.reserve(slot_size)).await
    }

    fn costs(&self) -> Arc<dyn CostModel> {
        self.costs.clone()
    }
}

/// The longest sequence that both the context and the pool allow.
fn longest(capabilities: &Capabilities) -> Tokens {
    capabilities.context.min(capabilities.pool())
}

fn workspace(capabilities: &Capabilities, rows: Rows) -> Workspace {
    let (context, spans) = (longest(capabilities), rows.get().min(capabilities.slots as usize));
    // Requests share pages, so the lists of one step can add up to more than the pool.
    let table_words = spans * (PIECE_WORDS + capabilities.pages_for(context).get());
    Workspace { rows, spans, context, table_words }
}

fn warm_up_rows(capabilities: &Capabilities, costs: &Roofline) -> Rows {
    let tallest = capabilities.max_rows.tokens().min(longest(capabilities));
    let work = |rows| Work::through(capabilities.layers()).with(Tokens::ZERO..rows, true);
    let mut halvings = (0..=tallest.0.ilog2()).map(|halvings| Tokens(tallest.0 >> halvings));
    halvings.find(|&rows| costs.predict(&work(rows)) <= WARM_UP).map_or(Rows(1), Tokens::rows)
}

fn warm_up_parts(capabilities: &Capabilities, costs: &Roofline) -> u32 {
    let Some(encoder) = &capabilities.encoder else { return 0 };
    let is_quick = |&end: &u32| costs.predict(&Work::encoding(encoder.cost(0..end))) <= WARM_UP;
    (1..=encoder.whole().end).take_while(is_quick).last().unwrap_or(1)
}
