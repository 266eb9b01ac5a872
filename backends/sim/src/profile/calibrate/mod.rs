//! Making a profile from a real back end: run steps of many shapes, and fit their times.

mod fit;
mod trials;

use std::time::Duration;

use futures::join;
use laneway_core::plan::uploads::RING_SLOTS;
use laneway_core::{Bytes, Capabilities, CostModel, Lane};
use laneway_engine::{Backend, Engine};

use self::trials::{Stopwatch, Timing, Trials};
use super::costs::Seconds;
use super::file::{Beside, Device, File, Rates, Recurrence};
use super::{Profile, ProfileError, VERSION};

/// The size of the ring slots whose allocation is timed. A model that takes pictures needs slots of
/// this size.
const TIMED_SLOT: Bytes = Bytes(4 << 20);

impl Profile {
    /// Measures `backend`, on which nothing else may run meanwhile.
    ///
    /// The timed prompts double in length until one takes `longest` to read, so calibration takes a
    /// few times `longest`. Time spent on uploads, experts included, is counted as computing.
    pub async fn calibrate(
        backend: impl Backend,
        about: &str,
        longest: Duration,
    ) -> Result<Self, ProfileError> {
        let (capabilities, clock) = (backend.capabilities(), backend.clock());
        let (slots, start) = (vec![TIMED_SLOT; capabilities.stages.len()], clock.now());
        backend.reserve(&slots).await.map_err(unmeasured)?;
        let pinned = TIMED_SLOT.get() * RING_SLOTS * slots.len();
        let pinning = pinned as f64 / (clock.now() - start).as_secs_f64();

        let stopwatch = Stopwatch::default();
        let builder = Engine::builder(backend).observer(stopwatch.clone());
        let (engine, driver) = builder.build().map_err(unmeasured)?;
        let (timings, ()) = join!(Trials::new(engine, stopwatch).run(longest), driver);
        let timings = timings.map_err(unmeasured)?;

        let seconds = fit::seconds(&timings);
        let beside = Beside {
            read: slowdown(&seconds, &timings, Lane::Read),
            decode: slowdown(&seconds, &timings, Lane::Decode),
        };
        Self::of(File {
            version: VERSION,
            about: about.to_owned(),
            device: device(&capabilities),
            recurrence: capabilities
                .recurrence
                .map(|it| Recurrence { states: it.states, size: it.size.0 }),
            // The encoder is described as the back end declares it, and is not timed.
            encoder: capabilities
                .encoder
                .as_ref()
                .map(super::encoder::describe)
                .filter(|_| seconds.row > 0.0),
            seconds,
            beside,
            bytes_per_second: Rates { pinning: fit::rounded(pinning), ..Rates::default() },
            experts: None,
        })
        .map_err(unmeasured)
    }
}

/// How many times longer the steps of `lane` took during a read beside streams than they would
/// alone.
fn slowdown(seconds: &Seconds, timings: &[Timing], lane: Lane) -> f64 {
    let shared = || timings.iter().filter(|timing| timing.lane == lane && timing.beside);
    let took: Duration = shared().map(|timing| timing.took).sum();
    let alone: Duration = shared().map(|timing| seconds.predict(&timing.work)).sum();
    if alone.is_zero() { 1.0 } else { fit::rounded(took.div_duration_f64(alone)).max(1.0) }
}

fn device(capabilities: &Capabilities) -> Device {
    Device {
        layers: capabilities.stages.iter().map(|stage| stage.layers).collect(),
        lanes: capabilities.lanes,
        batch_groups: capabilities.batch_groups,
        slots: capabilities.slots,
        context: capabilities.context.0,
        pool: capabilities.pool().0,
        page_size: capabilities.page_size.0,
        max_rows: capabilities.largest_chunk().0,
        carries: capabilities.hidden_buffers,
        long_carry: capabilities.long_hidden_buffer.0,
        vocabulary: capabilities.vocabulary,
        shared_pages: capabilities.shared_pages,
        picture_row: capabilities.picture_row.map(|row| row.0),
        whole_pictures: capabilities.whole_pictures,
        coordinates: capabilities.coordinates,
        lookups: capabilities.lookups.iter().map(|it| (it.layer, it.row.0)).collect(),
    }
}

fn unmeasured(cause: impl ToString) -> ProfileError {
    ProfileError::Unmeasured(cause.to_string())
}
