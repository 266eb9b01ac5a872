//! Measures a real back end: runs steps of many shapes on it, alone and under load, and times them.

mod busy;
mod quiet;
mod requests;

use std::sync::Arc;
use std::time::Duration;

use futures::join;
use laneway_core::plan::uploads::RING_SLOTS;
use laneway_core::{Bytes, Event, Lane, Observer, View, Work};
use laneway_engine::{Backend, Engine, Error};
use parking_lot::Mutex;

use self::busy::Load;
use self::requests::Requests;
use super::{Measurements, Profile, ProfileError, fit};
use crate::timing::{Stopwatch, Timing};

/// The size of the ring slots whose allocation is timed. A model that takes pictures needs slots of
/// this size.
const TIMED_SLOT: Bytes = Bytes(4 << 20);

impl Profile {
    /// [Measures](Measurements::take) `backend`, and [fits](Measurements::fit) a profile to it.
    pub async fn calibrate(
        backend: impl Backend,
        about: &str,
        longest: Duration,
    ) -> Result<Self, ProfileError> {
        Measurements::take(backend, longest).await?.fit(about)
    }
}

impl Measurements {
    /// Measures `backend`, on which nothing else may run meanwhile.
    ///
    /// The timed prompts double in length until one takes `longest` to read. The load is in
    /// proportion to `longest` too, and all of it takes ten to twenty times as long.
    pub async fn take(backend: impl Backend, longest: Duration) -> Result<Self, ProfileError> {
        let backend: Arc<dyn Backend> = Arc::new(backend);
        let (capabilities, clock, costs) =
            (backend.capabilities(), backend.clock(), backend.costs());
        let (slots, start) = (vec![TIMED_SLOT; capabilities.stages.len()], clock.now());
        backend.reserve(&slots).await.map_err(unmeasured)?;
        let pinned = TIMED_SLOT.get() * RING_SLOTS * slots.len();
        let pinning = pinned as f64 / (clock.now() - start).as_secs_f64();

        let timings = Arc::<Mutex<Vec<Timing>>>::default();
        let builder = Engine::builder(backend.clone()).observer(timer(&backend, timings.clone()));
        let (engine, driver) = builder.build().map_err(unmeasured)?;
        let (per_row, ()) = join!(run(Requests::new(engine), &*backend, &timings, longest), driver);

        let predict = |work: &Work| costs.predict(work);
        let declared = Profile::declared("", &capabilities, &predict, per_row.map_err(unmeasured)?);
        let mut declared = declared.map_err(unmeasured)?;
        declared.0.bytes_per_second.pinning = fit::rounded(pinning);
        Ok(Self::new(declared, std::mem::take(&mut timings.lock())))
    }
}

/// Runs all the workloads whose steps are timed. If the back end has an expert cache, returns how
/// many experts a row is routed to.
async fn run(
    mut requests: Requests,
    backend: &dyn Backend,
    timings: &Mutex<Vec<Timing>>,
    longest: Duration,
) -> Result<Option<u32>, Error> {
    let (clock, costs) = (backend.clock(), backend.costs());
    let per_row = quiet::experts_per_row(&mut requests, backend).await?;
    quiet::warm_up(&mut requests).await?;
    timings.lock().clear();
    quiet::short_reads(&mut requests).await?;
    quiet::staged_reads(&mut requests, &*clock, longest).await?;
    let text = quiet::long_reads(&mut requests, &*clock, longest).await?;

    // The back end's own costs need only be right in proportion, so the reads so far scale them.
    let (mut took, mut predicted) = (Duration::ZERO, Duration::from_nanos(1));
    for read in timings.lock().iter().filter(|it| it.lane == Lane::Read) {
        (took, predicted) = (took + read.took, predicted.saturating_add(costs.predict(&read.work)));
    }
    let scale = took.div_duration_f64(predicted);
    let predict = |work: &Work| crate::speeds::seconds(costs.predict(work).as_secs_f64() * scale);
    quiet::tiles(&mut requests, &*clock, longest).await?;
    Load::new(&mut requests, &predict, longest, text).run().await?;
    Ok(per_row)
}

/// An observer that adds each step's time to `timings`, with the experts that were uploaded for it.
fn timer(backend: &Arc<dyn Backend>, timings: Arc<Mutex<Vec<Timing>>>) -> impl Observer {
    let (backend, mut stopwatch, mut counted) = (backend.clone(), Stopwatch::default(), [0; 2]);
    move |view: &View, event: &Event<'_>| {
        let timing = stopwatch.hear(view, event);
        if let Event::Stepped { step, .. } = event {
            let so_far = backend.expert_counts().map_or(0, |it| it.uploads(step.lane));
            let uploads = so_far - std::mem::replace(&mut counted[step.lane as usize], so_far);
            timings.lock().extend(timing.map(|it| Timing { uploads: uploads as u32, ..it }));
        }
    }
}

fn unmeasured(cause: impl ToString) -> ProfileError {
    ProfileError::Unmeasured(cause.to_string())
}
