//! A line for each request of a replay, and the story of why one of them waited.
//!
//! ```
//! use laneway_core::Rules;
//! use laneway_testkit::requests::{RequestLog, Subject};
//! use laneway_testkit::trace::Generator;
//!
//! let log = RequestLog::explaining("first come, first served", Subject::Worst);
//! let trace = Generator::new(1).trace(10);
//! let replay = trace.replay(Rules::default()).log(log.clone());
//! replay.simulate(&laneway_sim::Profile::load("two-cards")?)?;
//!
//! assert_eq!(log.lines().len(), 10);
//! println!("{}", log.story().ok_or("no request has ended")?);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod cause;
mod follower;
mod line;
mod story;
mod tally;
mod teller;
mod words;

use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use laneway_core::{Ending, Event, Job, RequestId, Scheduler, Time, View};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

pub use self::cause::{Cause, Displaced};
use self::follower::Follower;
pub use self::follower::Subject;
pub use self::line::{Line, Outcome};
pub use self::story::{Other, Part, Period, Story};
use self::tally::Tally;
use crate::spelling::cell;
use crate::watchers::TraceRow;

/// Keeps a [`Line`] for each request of a replay, and can tell one request's [`Story`].
///
/// Give it to [`Replay::log`](crate::trace::Replay::log). It holds the latest replay that it was
/// given to, in a few hundred bytes for each request. Clones share their contents.
#[derive(Clone, Debug)]
pub struct RequestLog(Arc<Mutex<Log>>);

#[derive(Debug)]
struct Log {
    run: Run,
    /// The row of each request that has reached the scheduler, by the engine's id.
    rows: Vec<TraceRow>,
    live: FxHashMap<RequestId, Tally>,
    lines: Vec<Line>,
    follower: Option<Follower>,
}

/// What all the lines of one replay have in common.
#[derive(Clone, Debug, Default)]
struct Run {
    policy: String,
    simulated: bool,
    /// When the replay began, which is zero in every line and story.
    start: Time,
}

impl RequestLog {
    /// A log that only keeps lines, and so puts no questions to the policy. `policy` is the name
    /// that the lines give.
    pub fn new(policy: impl Into<String>) -> Self {
        Self::with(policy.into(), None)
    }

    /// A log that also tells the story of `subject`.
    ///
    /// To find the rule behind each wait, it puts further questions to the policy. That changes
    /// nothing if the rules change their state only in `observe`, as [`Policy`] requires.
    ///
    /// [`Policy`]: laneway_core::Policy
    pub fn explaining(policy: impl Into<String>, subject: Subject) -> Self {
        Self::with(policy.into(), Some(subject))
    }

    fn with(policy: String, subject: Option<Subject>) -> Self {
        Self(Arc::new(Mutex::new(Log::new(Run { policy, ..Run::default() }, subject))))
    }

    /// A line for each request that has ended, in order of id.
    pub fn lines(&self) -> Vec<Line> {
        let mut lines = self.0.lock().lines.clone();
        lines.sort_unstable_by_key(|line| line.id);
        lines
    }

    /// The line of `subject`, once it has ended.
    pub fn line(&self, subject: Subject) -> Option<Line> {
        let lines = &self.0.lock().lines;
        let line = match subject {
            Subject::Request(id) => lines.iter().find(|line| line.id == id),
            Subject::Worst => lines.iter().max_by(|a, b| a.compare(b)),
        };
        line.cloned()
    }

    /// The story of the request that this log [explains](Self::explaining), once it has ended.
    pub fn story(&self) -> Option<Story> {
        let log = self.0.lock();
        log.follower.as_ref()?.story(log.run.start, &log.rows)
    }

    pub(crate) fn explains(&self) -> bool {
        self.0.lock().follower.is_some()
    }

    /// Empties the log for a replay that begins at `start`.
    pub(crate) fn start(&self, start: Time, simulated: bool) {
        let log = &mut *self.0.lock();
        let run = Run { start, simulated, ..log.run.clone() };
        *log = Log::new(run, log.follower.as_ref().map(Follower::subject));
    }

    pub(crate) fn submitted(&self, row: TraceRow) {
        self.0.lock().rows.push(row);
    }

    pub(crate) fn turned_away(&self, row: &TraceRow, now: Time, ending: &Ending) {
        let log = &mut *self.0.lock();
        let line = Line::unserved(&log.run, row, now, ending);
        log.keep(line, now);
    }

    pub(crate) fn observe(&self, view: &View, event: &Event<'_>) {
        let log = &mut *self.0.lock();
        match *event {
            Event::Arrived(job) => log.arrive(view, job),
            Event::Admitted(job)
            | Event::Parked(job)
            | Event::Preempted(job)
            | Event::Stalled(job)
            | Event::Unstalled(job) => log.update(job, view.now(), false),
            Event::Launched { step, .. } | Event::Stepped { step, .. } => {
                let is_done = matches!(event, Event::Stepped { .. });
                for piece in &step.pieces {
                    let Some(job) = view.job(piece.id) else { continue };
                    log.update(job, view.now(), is_done && piece.samples);
                }
            }
            Event::Ended { job, ending, .. } => {
                let Some(tally) = log.live.remove(&job.id) else { return };
                let line = tally.end(&log.run, &log.rows[job.id.0 as usize], job, ending, view);
                log.keep(line, view.now());
            }
            _ => {}
        }
    }

    /// Asks why the followed requests wait. Call this after each decision.
    pub(crate) fn inspect(&self, scheduler: &Scheduler) {
        if let Some(follower) = &mut self.0.lock().follower {
            follower.inspect(scheduler);
        }
    }
}

impl Log {
    fn new(run: Run, subject: Option<Subject>) -> Self {
        let (rows, live, lines) = Default::default();
        Self { run, rows, live, lines, follower: subject.map(Follower::new) }
    }

    fn arrive(&mut self, view: &View, job: &Job) {
        self.live.insert(job.id, Tally::new(job));
        if let Some(follower) = &mut self.follower {
            follower.arrive(view, job, self.rows[job.id.0 as usize].id);
        }
    }

    /// Records that `job` may have changed what it does, and whether it has just got a token.
    fn update(&mut self, job: &Job, now: Time, has_token: bool) {
        let Some(tally) = self.live.get_mut(&job.id) else { return };
        tally.update(job, now);
        if has_token {
            tally.token(job);
            self.follower.iter_mut().for_each(|follower| follower.token(job, now));
        }
    }

    fn keep(&mut self, line: Line, now: Time) {
        self.follower.iter_mut().for_each(|follower| follower.end(&line, now));
        self.lines.push(line);
    }
}

/// Writes the lines of `logs`, one log after another, as JSON lines.
pub fn json_lines(logs: &[RequestLog], out: impl Write) -> io::Result<()> {
    let mut out = BufWriter::new(out);
    for line in logs.iter().flat_map(RequestLog::lines) {
        serde_json::to_writer(&mut out, &line)?;
        writeln!(out)?;
    }
    out.flush()
}

/// Writes the lines of `logs`, one log after another, as CSV with a header. A text that a
/// spreadsheet would take for a formula gets an apostrophe before it.
pub fn csv(logs: &[RequestLog], out: impl Write) -> io::Result<()> {
    let mut out = csv::Writer::from_writer(out);
    for mut line in logs.iter().flat_map(RequestLog::lines) {
        for text in [&mut line.policy].into_iter().chain(&mut line.tenant).chain(&mut line.reason) {
            *text = cell(text);
        }
        out.serialize(line)?;
    }
    out.flush()
}
