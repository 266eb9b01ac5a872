//! Timelines that show what each request was doing when, in a simulated or a real run, with the
//! steps of each lane, the length of the queue and the use of the KV pool.
//!
//! ```
//! use std::time::Duration;
//! use laneway_testkit::timeline::{Timeline, svg};
//! use laneway_testkit::trace::Generator;
//!
//! let timeline = Timeline::new("first come, first served (simulated)");
//! let timeline = timeline.window(Duration::from_secs(1)..Duration::from_secs(3));
//! let trace = Generator::new(1).trace(10);
//! let replay = trace.replay(laneway_core::Rules::default()).timeline(timeline.clone());
//! replay.simulate(&laneway_sim::Profile::load("two-cards")?)?;
//!
//! let mut picture = Vec::new();
//! svg(&[timeline], &mut picture)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod canvas;
mod gauges;
mod lanes;
mod perfetto;
mod recording;
mod row;
mod scene;
mod series;
mod strips;
mod svg;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use canvas::escaped;
use laneway_core::{Event, Observer, RequestId, Time, View};
use parking_lot::Mutex;
pub use perfetto::perfetto;
pub use svg::svg;

use self::recording::{Focus, Recording};
use crate::requests::Story;

/// With more requests than this, an SVG shows only some of them, and in Perfetto they share tracks.
const MOST_ROWS: usize = 120;

/// An observer that records an engine's requests, steps, queue and KV pool over time, for [`svg()`]
/// and [`perfetto()`].
///
/// Given to [`Replay::timeline`](crate::trace::Replay::timeline), it names requests by their
/// [ids in the trace](crate::requests::Line::id). As a plain observer, it uses the engine's.
///
/// It keeps a few hundred bytes per request, and 64 per step. After a million steps on a lane, it
/// merges neighbours. So attach it to a server only for a while. Clones share the recording.
#[derive(Clone, Debug)]
pub struct Timeline(Arc<Mutex<Recording>>);

impl Timeline {
    /// An empty timeline. If the run is simulated, say so in `title`, which is shown with it.
    pub fn new(title: impl Into<String>) -> Self {
        Self(Arc::new(Mutex::new(Recording::new(title.into()))))
    }

    /// Sets how long a stream's pause must be to show as a stall. The default is half a second.
    #[must_use]
    pub fn stall(self, stall: Duration) -> Self {
        self.0.lock().stall = stall;
        self
    }

    /// Shows only this range of time, counted from the first arrival. It may be set before the run
    /// or after it. Once it is set, steps outside it are not recorded.
    #[must_use]
    pub fn window(self, window: Range<Duration>) -> Self {
        self.0.lock().window = Some(window);
        self
    }

    /// Marks the request of `story`, and shows the others that the story names. Unless the timeline
    /// has a [`window`](Self::window), it then shows the time from that request's arrival to its
    /// ending.
    pub fn focus(&self, story: &Story) {
        let line = &story.request;
        // A request that is refused at once has no life to show, so show what went on around it.
        let margin = if line.seconds == 0.0 { 1.0 } else { 0.0 };
        let time = |seconds| Duration::try_from_secs_f64(seconds).unwrap_or_default();
        self.0.lock().focus = Some(Focus {
            request: RequestId(line.id),
            life: time(line.arrival - margin)..time(line.arrival + line.seconds + margin),
            others: story.others().map(|other| RequestId(other.id)).collect(),
        });
    }

    /// Records when a replay begins, which is zero on the time axis.
    pub(crate) fn start(&self, now: Time) {
        self.0.lock().begin_by(now);
    }

    /// Records the trace's id for the next request that the engine will number.
    pub(crate) fn submitted(&self, id: u64) {
        self.0.lock().name_next(RequestId(id));
    }

    /// A copy of the recording, with all that is unfinished extended to the present.
    fn snapshot(&self) -> Recording {
        self.0.lock().clone().closed()
    }
}

impl Observer for Timeline {
    fn observe(&mut self, view: &View, event: &Event<'_>) {
        self.0.lock().observe(view, event);
    }
}
