//! The callers' side of a replay: submits each request of a trace when it is due, and takes its
//! answer.
//!
//! A prompt is generated when its request arrives. It is dropped when the request has ended and the
//! rows that follow it have been sent, so a replay's memory depends on the length of the queue and
//! the number of open conversations, and not on the length of the trace.

use std::pin::pin;
use std::time::Duration;

use fastrand::Rng;
use futures::StreamExt;
use futures::future::{Either, pending, select};
use futures::stream::FuturesUnordered;
use laneway_core::{Ending, Refusal, Request, TokenId};
use laneway_engine::{Clock, Engine, Error, Read, Report};

use super::agenda::{Agenda, History};
use super::entry::Cancel;
use super::{LONGEST_SPAN, ReplayError, Trace};
use crate::figures::Meter;
use crate::targets::Targets;
use crate::watchers::Watchers;

/// The most prompt tokens that unfinished requests and open conversations may hold at once, which
/// is 1 GiB of ids.
pub(super) const LARGEST_BACKLOG: u64 = 1 << 28;

pub(super) struct Sender<'a> {
    pub(super) trace: &'a Trace,
    pub(super) engine: Engine,
    pub(super) clock: &'a dyn Clock,
    pub(super) meter: &'a Meter,
    pub(super) rate_scale: f64,
    pub(super) seed: u64,
    /// Whether tokens are drawn at random. A real model's greedy answer to random tokens soon
    /// repeats itself, and so uses too few experts.
    pub(super) draws: bool,
    pub(super) targets: &'a Targets,
    pub(super) watchers: &'a Watchers,
}

impl Sender<'_> {
    /// Submits each request when it is due, serves the earlier ones' callers meanwhile, and returns
    /// the engine's report when all have ended.
    pub(super) async fn send(self) -> Result<Report, ReplayError> {
        let (entries, capabilities) = (&self.trace.entries, self.engine.capabilities());
        let start = self.clock.now();
        self.watchers.start(start);
        let mut agenda = Agenda::new(entries, start, self.rate_scale);
        let (mut callers, mut backlog, mut sent) = (FuturesUnordered::new(), 0, 0);
        let prompt = |row: usize| u64::from(entries[row].prompt.0);
        let build = |row: usize, history: Option<&History>| {
            (row, entries[row].request(capabilities, self.trace.block, self.seed_of(row), history))
        };
        loop {
            let due = agenda.next_time();
            if due.is_none_or(|due| self.clock.now() < due) {
                // Only the ending of a row that others follow can change what is due next.
                let serve = async {
                    while let Some((row, history)) = callers.next().await {
                        backlog -= prompt(row);
                        if agenda.is_followed(row) {
                            return self.go_on(&mut agenda, row, history);
                        }
                    }
                    if due.is_some() {
                        pending().await
                    }
                };
                match due {
                    Some(due) => _ = select(self.clock.sleep_until(due), pin!(serve)).await,
                    None => serve.await,
                }
                if callers.is_empty() && agenda.next_time().is_none() {
                    return Ok(self.engine.report());
                }
            } else if let Some((row, request)) = agenda.take(build) {
                let history = request.as_ref().ok().filter(|_| agenda.is_followed(row));
                let history = history.map(History::of);
                match self.submit(row, request) {
                    Some(read) => {
                        callers.push(self.call(row, read, history));
                        backlog += prompt(row);
                    }
                    None => self.go_on(&mut agenda, row, None),
                }
                sent += 1;
                if backlog + agenda.held() > LARGEST_BACKLOG {
                    return Err(ReplayError::Backlog(sent));
                }
            }
        }
    }

    /// The seed of the tokens that are a row's own, which doesn't depend on when the row is sent.
    fn seed_of(&self, row: usize) -> u64 {
        let scrambled = |seed| Rng::with_seed(seed).u64(..);
        // Invert the seed, so that prompts don't repeat the random numbers that a `Generator` with
        // the same seed used for its block ids.
        scrambled(scrambled(!self.seed) ^ row as u64)
    }

    /// Deals with the rows that follow `row`, which has just ended. It has no `history` if it was
    /// refused or has failed, and its conversation then ends with it.
    fn go_on(&self, agenda: &mut Agenda<'_>, row: usize, history: Option<History>) {
        match history {
            Some(history) => agenda.release(row, history, self.clock.now()),
            None => {
                let ending = Ending::Refused(Refusal::EarlierTurn);
                agenda.abandon(row).into_iter().for_each(|row| self.turn_away(row, &ending));
            }
        }
    }

    /// Submits the request of the trace's `row`, or counts it as refused.
    fn submit(&self, row: usize, request: Result<Request, Refusal>) -> Option<Read> {
        let mut request = request.map(|request| self.targets.fill(request));
        for Request { sampling, .. } in request.iter_mut().filter(|_| self.draws) {
            (sampling.temperature, sampling.seed) = (1.0, Some(self.seed_of(row)));
        }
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

    /// Plays the caller of `row`: takes the request's tokens until it ends, or until the row says
    /// to drop it. Returns the row, and `history` with those tokens unless the request was refused
    /// or has failed.
    fn call(
        &self,
        row: usize,
        read: Read,
        mut history: Option<History>,
    ) -> impl Future<Output = (usize, Option<History>)> {
        let Cancel { after, after_tokens } = self.trace.entries[row].cancel;
        let wanted = after_tokens.map_or(usize::MAX, |tokens| tokens as usize);
        let patience = if wanted == 0 { Duration::ZERO } else { after.unwrap_or(Duration::MAX) };
        let leaves = (patience < LONGEST_SPAN).then(|| self.clock.now() + patience);
        async move {
            let answer = take(read, wanted, history.as_mut().map(|it| &mut it.ids));
            let outcome = match leaves {
                Some(time) => match select(pin!(answer), self.clock.sleep_until(time)).await {
                    Either::Left((outcome, _)) => outcome,
                    Either::Right(_) => Ok(()),
                },
                None => answer.await,
            };
            (row, outcome.ok().and(history))
        }
    }
}

/// Takes up to `wanted` tokens of a request's answer, and adds them to `ids` if that is given.
async fn take(read: Read, wanted: usize, mut ids: Option<&mut Vec<TokenId>>) -> Result<(), Error> {
    let decode = read.await?;
    if wanted == usize::MAX && ids.is_none() {
        return decode.skip_rest().await;
    }
    let mut tokens = decode.take(wanted);
    while let Some(token) = tokens.next().await {
        let id = token?.id;
        ids.iter_mut().for_each(|ids| ids.push(id));
    }
    Ok(())
}
