//! Chooses a step's tokens. Each row's draw is prepared while the layers run, and is carried out on
//! the device if it can be, and otherwise on the host.

use std::cell::OnceCell;
use std::num::NonZero;
use std::sync::mpsc;
use std::thread;

use laneway_core::{Draw, Drawn, Failure, Lanes, NoToken, Piece, Sampled, Sampler, Step};
use laneway_device::{Device, DeviceError, Queue};
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

/// The most threads that sample. More would not help, because memory bandwidth is then the limit.
const MOST_THREADS: usize = 8;

/// Each thread gets at least this many rows, because fewer take less time than waking a thread.
const LEAST_SHARE: usize = 2;

/// A row's draw, or the failure of its request's constraint.
type Prepared = Result<Draw, NoToken>;

/// A sampler for the lane's own thread, and one for each thread that helps it.
pub(crate) struct Samplers {
    vocabulary: usize,
    samplers: Vec<Sampler>,
    /// The helper threads, which start when they are first needed.
    helpers: OnceCell<Option<ThreadPool>>,
}

impl Samplers {
    /// Only a device with parallel lanes gets helper threads. Any other may be computing on the
    /// host's cores, and sampling is a small share of its steps' time.
    pub(crate) fn new(vocabulary: u32, lanes: Lanes) -> Self {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        let threads = if lanes == Lanes::Parallel { cores.clamp(2, MOST_THREADS) } else { 1 };
        let samplers = (0..threads).map(|_| Sampler::default()).collect();
        Self { vocabulary: vocabulary as usize, samplers, helpers: OnceCell::new() }
    }

    /// Starts to prepare the draws of `step` on the helper threads, if they take any work.
    ///
    /// Call this before queueing the layers. With an expert cache, the lane's thread waits for the
    /// device in each layer, so little of the step is left once all of it has been queued.
    pub(crate) fn prepare<'a>(&self, step: &'a Step) -> Preparing<'a> {
        let vocabulary = self.vocabulary;
        let takes_work = step.sampled().any(Draw::takes_work);
        let helpers = takes_work.then(|| started(&self.helpers, self.samplers.len())).flatten();
        let from_helpers = helpers.map(|helpers| {
            let (sender, receiver) = mpsc::sync_channel(1);
            let pieces: Vec<_> = step.sampled().cloned().collect();
            helpers.spawn(move || {
                // Masks differ widely in cost, so each piece is a job of its own. The pieces are
                // dropped before the result is sent: the scheduler would have to copy an answer
                // that they still shared at the fence.
                let pieces = pieces.into_par_iter().with_max_len(1);
                let draws = pieces.flat_map_iter(|piece| Vec::from_iter(draws(&piece, vocabulary)));
                // Nobody is listening if the step has failed meanwhile.
                let _ = sender.send(draws.collect());
            });
            receiver
        });
        Preparing { step, vocabulary, from_helpers }
    }

    /// One result for each of a step's sampled rows. `logits` are those of the rows that the device
    /// left to the host.
    pub(crate) fn finish(
        &mut self,
        Choices { draws, drawn }: Choices,
        logits: &[f32],
    ) -> Result<Vec<Sampled>, DeviceError> {
        let left = draws.iter().zip(&drawn).filter(|(_, drawn)| drawn.is_none());
        let (given, wanted) = (logits.len(), left.clone().count() * self.vocabulary);
        if given != wanted {
            return Err(DeviceError::Failed(format!("it gave {given} of {wanted} logits")));
        }
        let rows: Vec<_> = left.map(|(draw, _)| draw).zip(logits.chunks(self.vocabulary)).collect();
        let mut on_host = self.on_host(&rows).into_iter();
        let all = drawn.into_iter().filter_map(|drawn| drawn.or_else(|| on_host.next()));
        Ok(all.map(|drawn| drawn.map_err(Failure::NoToken)).collect())
    }

    fn on_host(&mut self, rows: &[(&Prepared, &[f32])]) -> Vec<Drawn> {
        let (threads, are_many) = (self.samplers.len(), rows.len() >= 2 * LEAST_SHARE);
        let Some(helpers) = are_many.then(|| started(&self.helpers, threads)).flatten() else {
            return sample(&mut self.samplers[0], rows);
        };
        let shares = rows.chunks(rows.len().div_ceil(threads).max(LEAST_SHARE));
        let mut results = vec![Vec::new(); shares.len()];
        helpers.in_place_scope(|scope| {
            let jobs = shares.zip(&mut self.samplers).zip(&mut results);
            let mut jobs = jobs.map(|((rows, sampler), out)| move || *out = sample(sampler, rows));
            let own = jobs.next();
            jobs.for_each(|mut job| scope.spawn(move |_| job()));
            own.into_iter().for_each(|mut job| job());
        });
        results.into_iter().flatten().collect()
    }
}

/// The helpers that make `threads` threads with the lane's own. `None` if it has to work alone.
fn started(helpers: &OnceCell<Option<ThreadPool>>, threads: usize) -> Option<&ThreadPool> {
    let start = || {
        // Without a handler, a panic in a spawned job would abort the process.
        let builder = ThreadPoolBuilder::new().panic_handler(drop);
        builder.thread_name(|_| "laneway-sample".into()).num_threads(threads - 1).build().ok()
    };
    helpers.get_or_init(|| (threads > 1).then(start).flatten()).as_ref()
}

/// A step whose draws are not ready yet.
pub(crate) struct Preparing<'a> {
    step: &'a Step,
    vocabulary: usize,
    from_helpers: Option<mpsc::Receiver<Vec<Prepared>>>,
}

/// The draw of each of a step's sampled rows, and the result of each that the device carried out.
#[derive(Default)]
pub(crate) struct Choices {
    draws: Vec<Prepared>,
    drawn: Vec<Option<Drawn>>,
}

impl Preparing<'_> {
    /// Once the step is queued, has the device carry out every draw that it can. Draws that no
    /// helper has prepared are prepared here, while the device runs the step.
    pub(crate) fn on_device<D: Device>(self, queue: &mut D::Queue) -> Result<Choices, DeviceError> {
        let Self { step, vocabulary, from_helpers } = self;
        if step.sampled().next().is_none() {
            return Ok(Choices::default());
        }
        queue.flush()?;
        let here = || step.sampled().flat_map(|piece| draws(piece, vocabulary)).collect();
        let draws = from_helpers.and_then(|helpers| helpers.recv().ok()).unwrap_or_else(here);
        Choices::on_device::<D>(draws, queue)
    }
}

impl Choices {
    /// Has the device carry out each of `draws` that it can, on the logits that have been queued.
    pub(crate) fn on_device<D: Device>(
        draws: Vec<Prepared>,
        queue: &mut D::Queue,
    ) -> Result<Self, DeviceError> {
        let offered =
            draws.iter().map(|it| it.as_ref().ok().filter(|it| it.sampling.hook.is_none()));
        let drawn = queue.sample(&Vec::from_iter(offered))?;
        if drawn.len() != draws.len() {
            let cause = format!("it gave {} of {} tokens", drawn.len(), draws.len());
            return Err(DeviceError::Failed(cause));
        }
        Ok(Self { draws, drawn })
    }
}

/// The draws of the rows that `piece` samples, in the order of their logits.
fn draws(piece: &Piece, vocabulary: usize) -> impl Iterator<Item = Prepared> {
    (0..piece.sampled_rows()).map(move |row| Draw::for_row(piece, row, vocabulary))
}

fn sample(sampler: &mut Sampler, rows: &[(&Prepared, &[f32])]) -> Vec<Drawn> {
    let each = rows
        .iter()
        .map(|(draw, logits)| sampler.draw(logits, draw.as_ref().map_err(Clone::clone)?));
    each.collect()
}
