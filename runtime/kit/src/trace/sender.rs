//! The callers' side of a replay: submits each request of a trace when it is due, and takes its
//! answer.
//!
//! A prompt is generated when its request arrives and dropped when the request ends, so a replay's
//! memory depends on the length of the queue and not of the trace.

use std::pin::pin;
use std::time::Duration;

use fastrand::Rng;
use futures::future::{pending, select};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use laneway_core::{Ending, Refusal, Request};
use laneway_engine::{Clock, Engine, Error, Read, Report};

use super::entry::Cancel;
use super::{LONGEST_SPAN, ReplayError, Trace};
use crate::figures::Meter;
use crate::targets::Targets;
use crate::watchers::Watchers;

/// The most prompt tokens that unfinished requests may hold at once, which is 1 GiB of ids.
pub(super) const LARGEST_BACKLOG: u64 = 1 << 28;

pub(super) struct Sender<'a> {
    pub(super) trace: &'a Trace,
    pub(super) engine: Engine,
    pub(super) clock: &'a dyn Clock,
    pub(super) meter: &'a Meter,
    pub(super) rate_scale: f64,
    pub(super) seed: u64,
    pub(super) targets: &'a Targets,
    pub(super) watchers: &'a Watchers,
}

impl Sender<'_> {
    /// Submits each request when it is due, serves the earlier ones' callers meanwhile, and returns
    /// the engine's report when all have ended.
    pub(super) async fn send(self) -> Result<Report, ReplayError> {
        // Invert the seed, so that prompts don't repeat the random numbers that a `Generator` with
        // the same seed used for its block ids.
        let mut rng = Rng::with_seed(!self.seed);
        let (start, mut callers, mut backlog) = (self.clock.now(), FuturesUnordered::new(), 0);
        self.watchers.start(start);
        for (row, entry) in self.trace.entries.iter().enumerate() {
            let due = start + entry.at.div_f64(self.rate_scale);
            while self.clock.now() < due {
                let serve = async {
                    while let Some(prompt) = callers.next().await {
                        backlog -= prompt;
                    }
                    pending::<()>().await;
                };
                select(self.clock.sleep_until(due), pin!(serve)).await;
            }
            let request = entry.request(self.engine.capabilities(), self.trace.block, &mut rng);
            if let Some(read) = self.submit(row, request) {
                let prompt = u64::from(entry.prompt.0);
                callers.push(self.call(read, entry.cancel).map(move |()| prompt));
                backlog += prompt;
            }
            if backlog > LARGEST_BACKLOG {
                return Err(ReplayError::Backlog(row + 1));
            }
        }
        callers.count().await;
        Ok(self.engine.report())
    }

    /// Submits the request of the trace's `row`, or counts it as refused.
    fn submit(&self, row: usize, request: Result<Request, Refusal>) -> Option<Read> {
        let request = request.map(|request| self.targets.fill(request));
        match request.map_err(Error::Refused).and_then(|it| self.engine.submit(it)) {
            Ok(read) => {
                self.watchers.submitted(self.trace.entries[row].row());
                return Some(read);
            }
            Err(Error::Refused(refusal)) => self.turn_away(row, &Ending::Refused(refusal)),
            Err(_) => unreachable!("only a dropped driver fails a submission"),
        }
        None
    }

    /// Counts a row of the trace that never reaches the scheduler.
    fn turn_away(&self, row: usize, ending: &Ending) {
        let template = self.trace.entries[row].template.as_ref();
        self.meter.turned_away(template.and_then(|it| it.tenant.as_ref()), ending);
        self.watchers.turned_away(self.trace.entries[row].row(), self.clock.now(), ending);
    }

    /// Plays one caller: takes the request's tokens until it ends, or until `cancel` says to drop
    /// it.
    fn call(&self, read: Read, cancel: Option<Cancel>) -> impl Future<Output = ()> {
        let (patience, wanted) = match cancel {
            Some(Cancel::After(time)) => (time, usize::MAX),
            Some(Cancel::AfterTokens(0)) => (Duration::ZERO, 0),
            Some(Cancel::AfterTokens(tokens)) => (Duration::MAX, tokens as usize),
            None => (Duration::MAX, usize::MAX),
        };
        let leaves = (patience < LONGEST_SPAN).then(|| self.clock.now() + patience);
        async move {
            let answer = async {
                if let Ok(decode) = read.await {
                    decode.take(wanted).count().await;
                }
            };
            match leaves {
                Some(time) => _ = select(pin!(answer), self.clock.sleep_until(time)).await,
                None => answer.await,
            }
        }
    }
}
