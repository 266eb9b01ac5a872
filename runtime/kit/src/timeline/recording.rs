//! All that a timeline has recorded of one run, and how each event adds to it.

use std::ops::Range;
use std::time::Duration;

use laneway_core::{Event, Job, Phase, RequestId, Time, View};
use rustc_hash::FxHashMap;

use super::gauges::Gauges;
use super::lanes::Lanes;
use super::row::{Row, Snapshots, State};

#[derive(Clone, Debug, Default)]
pub(super) struct Recording {
    pub(super) title: String,
    pub(super) stall: Duration,
    pub(super) window: Option<Range<Duration>>,
    pub(super) focus: Option<Focus>,
    /// One row per request, in the order of submission.
    pub(super) rows: Vec<Row>,
    pub(super) lanes: Lanes,
    pub(super) gauges: Gauges,
    /// The earliest arrival time, which is zero on the time axis. Tokenising can reorder requests,
    /// so it need not be the first row's.
    origin: Option<Time>,
    /// In a replay, each request's id in the trace, by the engine's id.
    names: Vec<RequestId>,
    /// The row of each live request, by the engine's id.
    live: FxHashMap<RequestId, usize>,
    now: Time,
}

/// The request that a timeline is about.
#[derive(Clone, Debug)]
pub(super) struct Focus {
    pub(super) request: RequestId,
    pub(super) life: Range<Duration>,
    /// The requests that it waited behind.
    pub(super) others: Vec<RequestId>,
}

impl Recording {
    pub(super) fn new(title: String) -> Self {
        Self { title, stall: Duration::from_millis(500), ..Self::default() }
    }

    /// Where `time` is on the time axis.
    pub(super) fn offset(&self, time: Time) -> Duration {
        time - self.origin.unwrap_or_default()
    }

    /// The clock's times for a range of the time axis.
    pub(super) fn times(&self, window: &Range<Duration>) -> Range<Time> {
        let origin = self.origin.unwrap_or_default();
        origin + window.start..origin + window.end
    }

    /// Where the run ends on the time axis.
    pub(super) fn end(&self) -> Duration {
        self.rows.iter().map(|row| self.offset(row.until())).max().unwrap_or_default()
    }

    /// The rows of the requests that were live at some time in `window`.
    pub(super) fn rows_in(&self, window: &Range<Duration>) -> impl Iterator<Item = &Row> + use<'_> {
        let Range { start, end } = self.times(window);
        self.rows.iter().filter(move |row| row.arrived <= end && row.until() >= start)
    }

    /// Records that the run began no later than `time`.
    pub(super) fn begin_by(&mut self, time: Time) {
        self.origin = Some(self.origin.map_or(time, |origin| origin.min(time)));
    }

    pub(super) fn name_next(&mut self, name: RequestId) {
        self.names.push(name);
    }

    /// Extends the unfinished requests and steps to the present.
    pub(super) fn closed(mut self) -> Self {
        self.live.values().for_each(|&index| self.rows[index].close(self.now, self.stall));
        self.lanes.close(self.now, &self.recorded());
        self
    }

    pub(super) fn observe(&mut self, view: &View, event: &Event<'_>) {
        self.now = view.now();
        match *event {
            Event::Arrived(job) => {
                self.begin_by(job.arrived);
                self.live.insert(job.id, self.rows.len());
                self.rows.push(Row::new(self.name(job.id), view, job));
            }
            Event::Started(job) => {
                self.enter(job, State::Reading);
                self.snapshots(job).into_iter().for_each(|it| it.restored = job.cached);
            }
            Event::Resumed(job) => self.enter(job, State::Reading),
            Event::SnapshotTaken { job, .. } => {
                self.snapshots(job).into_iter().for_each(|it| it.taken += 1)
            }
            Event::Admitted(job) | Event::Unstalled(job) if job.phase == Phase::Decoding => {
                self.enter(job, State::Decoding);
            }
            Event::GaveWay { job, .. }
            | Event::Parked(job)
            | Event::Preempted(job)
            | Event::Stalled(job) => self.enter(job, State::Parked),
            Event::Launched { step, .. } => {
                self.lanes.launch(step, self.name(step.pieces[0].id), self.now);
            }
            Event::Stepped { step, .. } => {
                self.lanes.land(step.id, self.now, &self.recorded());
                for job in step.sampled().filter_map(|piece| view.job(piece.id)) {
                    self.enter(job, State::Decoding);
                }
            }
            Event::StepFailed { step, .. } => self.lanes.land(step.id, self.now, &self.recorded()),
            Event::Decided { .. } if self.origin.is_some() => {
                self.gauges.read(view, &self.recorded());
            }
            Event::Ended { job, ending, .. } => {
                if let Some(index) = self.live.remove(&job.id) {
                    self.rows[index].close(self.now, self.stall);
                    self.rows[index].end(job, ending);
                }
            }
            _ => {}
        }
    }

    /// The times at which steps and gauges are recorded.
    fn recorded(&self) -> Range<Time> {
        self.window.as_ref().map_or(Time::ZERO..Time::NEVER, |window| self.times(window))
    }

    /// The id that a request is shown with.
    fn name(&self, id: RequestId) -> RequestId {
        self.names.get(id.0 as usize).copied().unwrap_or(id)
    }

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
