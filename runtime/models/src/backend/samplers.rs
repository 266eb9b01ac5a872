//! Chooses a step's tokens: on the device if it can, and otherwise on one or more of the host's
//! cores.

use std::num::NonZero;
use std::thread;

use laneway_core::{Failure, Lane, Lanes, Piece, Sampling, Step};
use laneway_device::{Device, DeviceError, Draw, Drawn, Queue};
use laneway_engine::{Sampled, Sampler};
use rayon::{ThreadPool, ThreadPoolBuilder};

/// The most threads that sample. More would not help, because memory bandwidth is then the limit.
const MOST_THREADS: usize = 8;

/// Each thread gets at least this many rows, because fewer take less time than waking a thread.
const LEAST_SHARE: usize = 2;

/// A piece, and one of the rows that it samples: 0 for its own last row, and `n` for its `n`th
/// guess.
type SampledRow<'a> = (&'a Piece, usize);

/// The rows that `step` samples, in the order of their logits.
pub(super) fn sampled_rows(step: &Step) -> impl Iterator<Item = SampledRow<'_>> {
    step.sampled().flat_map(|piece| (0..piece.sampled_rows()).map(move |row| (piece, row)))
}

/// A sampler for the lane's own thread, and one for each thread that helps it.
pub(super) struct Samplers {
    samplers: Vec<Sampler>,
    pool: Option<ThreadPool>,
}

impl Samplers {
    /// Only a card's decode lane gets helper threads. In other lanes, sampling is a small share of
    /// a step's time.
    pub(super) fn new(lane: Lane, lanes: Lanes) -> Self {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        let threads = match (lane, lanes) {
            (Lane::Decode, Lanes::Parallel) => cores.min(MOST_THREADS),
            _ => 1,
        };
        let builder = ThreadPoolBuilder::new().thread_name(|_| "laneway-sample".into());
        let pool = (threads > 1).then(|| builder.num_threads(threads - 1).build().ok()).flatten();
        Self { samplers: (0..threads).map(|_| Sampler::default()).collect(), pool }
    }

    /// One result for each of the step's [sampled rows](sampled_rows), from `logits` that hold a
    /// row for each.
    pub(super) fn sample(&mut self, step: &Step, logits: &[f32]) -> Vec<Sampled> {
        let Some(vocabulary) = logits.len().checked_div(sampled_rows(step).count()) else {
            return Vec::new();
        };
        let rows: Vec<_> = sampled_rows(step).zip(logits.chunks(vocabulary)).collect();
        let Some(pool) = self.pool.as_ref().filter(|_| rows.len() >= 2 * LEAST_SHARE) else {
            return sample(&mut self.samplers[0], &rows);
        };

        let shares = rows.chunks(rows.len().div_ceil(self.samplers.len()).max(LEAST_SHARE));
        let mut results = vec![Vec::new(); shares.len()];
        pool.in_place_scope(|scope| {
            let jobs = shares.zip(&mut self.samplers).zip(&mut results);
            let mut jobs = jobs.map(|((rows, sampler), out)| move || *out = sample(sampler, rows));
            let own = jobs.next();
            jobs.for_each(|mut job| scope.spawn(move |_| job()));
            own.into_iter().for_each(|mut job| job());
        });
        results.into_iter().flatten().collect()
    }
}

/// Has the device sample the step's tokens from the logits in its own memory. Returns `None` if it
/// can't do that for every row, and the host must then sample them.
pub(super) fn on_device<D: Device>(
    queue: &mut D::Queue,
    step: &Step,
) -> Result<Option<Vec<Sampled>>, DeviceError> {
    let draws: Option<Vec<_>> = sampled_rows(step).map(draw).collect();
    let Some(draws) = draws.filter(|draws| !draws.is_empty()) else { return Ok(None) };
    let Some(drawn) = queue.sample(&draws)? else { return Ok(None) };
    if drawn.len() != draws.len() {
        let cause = format!("it gave {} of {} tokens", drawn.len(), draws.len());
        return Err(DeviceError::Failed(cause));
    }
    let token = |&Drawn { id, log_weight, total }| {
        Sampler::drawn_on_device(id, log_weight, total).map_err(Failure::NoToken)
    };
    Ok(Some(drawn.iter().map(token).collect()))
}

fn draw((Piece { request, answer, .. }, row): SampledRow<'_>) -> Option<Draw> {
    request.constraint.is_none().then_some(())?;
    let position = request.prompt.len() + answer.len() + row;
    let rng_state = Sampler::random_stream_for_device(&request.sampling, position)?;
    let Sampling { temperature, top_k, top_p, min_p, .. } = request.sampling;
    Some(Draw { rng_state, temperature, top_k: top_k.unwrap_or(0), top_p, min_p })
}

fn sample(sampler: &mut Sampler, rows: &[(SampledRow<'_>, &[f32])]) -> Vec<Sampled> {
    rows.iter().map(|&((piece, row), logits)| sampler.sample_row(piece, row, logits)).collect()
}
