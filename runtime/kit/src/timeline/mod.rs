//! Timelines that show what each request was doing when, in a simulated or a real run.
//!
//! ```
//! use laneway_testkit::timeline::{Timeline, svg};
//! use laneway_testkit::trace::Generator;
//!
//! let timeline = Timeline::new("first come, first served (simulated)");
//! let trace = Generator::new(1).trace(10);
//! let replay = trace.replay(laneway_core::Rules::default()).observer(timeline.clone());
//! replay.simulate(&laneway_sim::Profile::load("two-cards")?)?;
//!
//! let mut picture = Vec::new();
//! svg(&[timeline], &mut picture)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod perfetto;
mod row;
mod scene;
mod svg;

use std::sync::Arc;
use std::time::Duration;

use laneway_core::{Event, Job, Observer, Phase, RequestId, Time, View};
use parking_lot::Mutex;
pub use perfetto::perfetto;
use rustc_hash::FxHashMap;
pub use svg::svg;

use self::row::{Row, Snapshots, State};

/// With more requests than this, an SVG shows only some of them, and in Perfetto they share tracks.
const MOST_ROWS: usize = 120;

/// An observer that records each request's states over time, for [`svg()`] and [`perfetto()`].
///
/// It keeps a few hundred bytes per request, so attach it to a server only for a while. Clones
/// share the recording.
#[derive(Clone, Debug)]
pub struct Timeline(Arc<Mutex<Rows>>);

#[derive(Clone, Debug, Default)]
struct Rows {
    /// The earliest arrival time, which is zero on the time axis. Tokenising can reorder requests,
    /// so it need not be the first row's. Only a snapshot has it set.
    origin: Time,
    title: String,
    stall: Duration,
    /// One row per request, in the order of submission.
    rows: Vec<Row>,
    live: FxHashMap<RequestId, usize>,
    now: Time,
}

impl Timeline {
    /// An empty timeline. If the run is simulated, say so in `title`, which is shown with it.
    pub fn new(title: impl Into<String>) -> Self {
        let (title, stall) = (title.into(), Duration::from_millis(500));
        Self(Arc::new(Mutex::new(Rows { title, stall, ..Rows::default() })))
    }

    /// Sets how long a stream's pause must be to show as a stall. The default is half a second.
    #[must_use]
    pub fn stall(self, stall: Duration) -> Self {
        self.0.lock().stall = stall;
        self
    }

    /// A copy of the timeline's rows, one for each request, with those of unfinished requests
    /// extended to the present.
    fn snapshot(&self) -> Rows {
        let mut rows = self.0.lock().clone();
        rows.live.values().for_each(|&index| rows.rows[index].close(rows.now, rows.stall));
        rows.origin = rows.rows.iter().map(|row| row.arrived).min().unwrap_or_default();
        rows
    }
}

impl Rows {
    fn snapshots(&mut self, job: &Job) -> Option<&mut Snapshots> {
        self.rows[*self.live.get(&job.id)?].snapshots.as_mut()
    }

    fn enter(&mut self, job: &Job, state: State) {
        if let Some(&index) = self.live.get(&job.id) {
            self.rows[index].close(self.now, self.stall);
            self.rows[index].state = state;
        }
    }
}

impl Observer for Timeline {
    fn observe(&mut self, view: &View, event: &Event<'_>) {
        let rows = &mut *self.0.lock();
        rows.now = view.now();
        match *event {
            Event::Arrived(job) => {
                rows.live.insert(job.id, rows.rows.len());
                rows.rows.push(Row::new(view, job));
            }
            Event::Started(job) => {
                rows.enter(job, State::Reading);
                rows.snapshots(job).into_iter().for_each(|it| it.restored = job.cached);
            }
            Event::Resumed(job) => rows.enter(job, State::Reading),
            Event::SnapshotTaken { job, .. } => {
                rows.snapshots(job).into_iter().for_each(|it| it.taken += 1)
            }
            Event::Admitted(job) | Event::Unstalled(job) if job.phase == Phase::Decoding => {
                rows.enter(job, State::Decoding);
            }
            Event::GaveWay { job, .. }
            | Event::Parked(job)
            | Event::Preempted(job)
            | Event::Stalled(job) => rows.enter(job, State::Parked),
            Event::Stepped { step, .. } => {
                for job in step.sampled().filter_map(|piece| view.job(piece.id)) {
                    rows.enter(job, State::Decoding);
                }
            }
            Event::Ended { job, ending, .. } => {
                if let Some(index) = rows.live.remove(&job.id) {
                    rows.rows[index].close(rows.now, rows.stall);
                    rows.rows[index].end(job, ending);
                }
            }
            _ => {}
        }
    }
}
