//! The harness of a trial: an engine, its driver and its callers, all polled explicitly by the
//! test.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use futures::{FutureExt, StreamExt};
use laneway_core::{Ending, Event, Invariant, Request, Time, View, panic_message};
use laneway_engine::{Decode, Driver, Engine, Error, Read};
use laneway_sim::Sim;
use parking_lot::Mutex;

use super::Trial;
use super::log::Log;
use super::progress::Progress;
use crate::{Breach, Call, Invariants, Record, Run, Start};

pub(super) struct Harness {
    pub(super) calls: Vec<Call>,
    pub(super) invariants: Invariants,
    pub(super) sim: Sim,
    /// `None` once all calls have been sent and the engine handle has been dropped.
    engine: Option<Engine>,
    driver: Driver,
    /// One caller for each of the run's records, at the same index.
    callers: Vec<Caller>,
    log: Arc<Mutex<Log>>,
}

#[derive(Default)]
struct Caller {
    request: Request,
    handle: Option<Handle>,
    /// Set when polling the request might give something. After a poll has returned `Pending`, only
    /// the engine's wake-up sets it, so a lost wake-up shows as a failure.
    woken: Arc<WakeFlag>,
    /// How the request ended, if the caller saw the ending before dropping it.
    heard: Option<Ending>,
}

enum Handle {
    Reading(Read),
    Decoding(Decode),
}

#[derive(Default)]
pub(super) struct WakeFlag(AtomicBool);

impl WakeFlag {
    /// Clears the flag, and returns whether it was set.
    pub(super) fn take(&self) -> bool {
        self.0.swap(false, Ordering::Relaxed)
    }
}

impl Wake for WakeFlag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// A panic payload, used to unwind out of an engine that would otherwise loop for ever.
struct Livelock(String);

impl Harness {
    pub(super) fn new(trial: Trial, calls: Vec<Call>) -> Self {
        for (index, call) in calls.iter().enumerate() {
            let follows = call.start.follows();
            assert!(follows < Some(index), "call {index} follows a call that is not before it");
        }
        let Trial { sim, builder, settings, customs, holds_promises, .. } = trial;
        let invariants = Invariants::new(&sim, settings);
        invariants.extend(customs, holds_promises);
        let log = Arc::new(Mutex::new(Log::default()));
        let (written, mut progress) = (log.clone(), Progress::new(settings));
        let builder = builder.settings(settings).observer(invariants.clone());
        let builder = builder.observer(move |view: &View, event: &Event<'_>| {
            if !matches!(event, Event::Advised(_)) {
                written.lock().hear(view, event);
                if let Err(how) = progress.hear(view, event) {
                    resume_unwind(Box::new(Livelock(how)));
                }
            }
        });
        let (engine, driver) = builder.build().unwrap_or_else(|no_room| panic!("{no_room}"));
        let (engine, callers, count) = (Some(engine), Vec::new(), calls.len());
        let mut harness = Self { calls, invariants, sim, engine, driver, callers, log };
        (0..count).for_each(|call| _ = harness.add(call));
        harness
    }

    /// Adds a record and a caller for one more submission of `call`, and returns their index.
    pub(super) fn add(&mut self, call: usize) -> usize {
        self.log.lock().run.records.push(Record { call, ..Record::default() });
        self.callers.push(Caller::default());
        self.callers.len() - 1
    }

    pub(super) fn record<T>(&self, index: usize, look: impl FnOnce(&Record) -> T) -> T {
        look(&self.log.lock().run.records[index])
    }

    /// The call that the request at `index` was made from.
    pub(super) fn call(&self, index: usize) -> &Call {
        &self.calls[self.record(index, |record| record.call)]
    }

    pub(super) fn has_ended(&self, index: usize) -> bool {
        self.record(index, |record| record.ending.is_some())
    }

    /// The indices of the requests that have stepped or ended since the last call.
    pub(super) fn take_changed(&self) -> BTreeSet<usize> {
        std::mem::take(&mut self.log.lock().changed)
    }

    pub(super) fn engine(&self) -> &Engine {
        self.engine.as_ref().expect("nothing is sent after the last caller has hung up")
    }

    pub(super) fn submit(&mut self, index: usize, now: Time) {
        let call = self.call(index);
        let mut request = call.compose(index, self.engine().capabilities().vocabulary);
        if let Start::Continuing(turn, _) = call.start {
            let before = &self.callers[turn].request;
            self.record(turn, |it| call.add_history(&mut request, before, &it.tokens));
        }
        let submitted = self.engine().submit(request.clone());
        let log = &mut *self.log.lock();
        let (record, caller) = (&mut log.run.records[index], &mut self.callers[index]);
        (record.arrived, record.prompt) = (now, request.prompt_len());
        caller.request = request;
        match submitted {
            Ok(read) => {
                record.id = Some(read.id());
                log.indices.push(index);
                caller.handle = Some(Handle::Reading(read));
                caller.woken.wake_by_ref();
            }
            Err(error) => {
                caller.heard = Some(ending_of(error));
                (record.ending, record.ended) = (caller.heard.clone(), Some(now));
            }
        }
        log.changed.insert(index);
    }

    /// Whether the caller has submitted its request, and has neither seen it end nor dropped it.
    pub(super) fn is_open(&self, index: usize) -> bool {
        self.callers[index].handle.is_some()
    }

    pub(super) fn cancel(&mut self, index: usize) {
        self.callers[index].handle = None;
    }

    pub(super) fn request_yield(&self, index: usize) {
        if let Some(Handle::Reading(read)) = &self.callers[index].handle {
            read.request_yield();
        }
    }

    /// Polls a caller's request for one token, or for its ending. Returns whether there was a
    /// token.
    pub(super) fn take(&mut self, index: usize) -> bool {
        let caller = &mut self.callers[index];
        if !caller.woken.take() {
            return false;
        }
        let waker = Waker::from(caller.woken.clone());
        let cx = &mut Context::from_waker(&waker);
        let ending = loop {
            match &mut caller.handle {
                None => return false,
                Some(Handle::Reading(read)) => match read.poll_unpin(cx) {
                    Poll::Pending => return false,
                    Poll::Ready(Ok(decode)) => caller.handle = Some(Handle::Decoding(decode)),
                    Poll::Ready(Err(error)) => break Some(ending_of(error)),
                },
                Some(Handle::Decoding(decode)) => match decode.poll_next_unpin(cx) {
                    Poll::Pending => return false,
                    Poll::Ready(None) => break decode.finish().map(Ending::Finished),
                    Poll::Ready(Some(Err(error))) => break Some(ending_of(error)),
                    Poll::Ready(Some(Ok(token))) => {
                        self.log.lock().run.records[index].tokens.push(token.id);
                        waker.wake();
                        return true;
                    }
                },
            }
        };
        (caller.handle, caller.heard) = (None, ending);
        false
    }

    /// Polls the driver, which is ready once the engine handle has been dropped and all requests
    /// have ended.
    pub(super) fn poll_driver(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.driver.poll_unpin(cx)
    }

    pub(super) fn hang_up(&mut self) {
        if let Some(engine) = self.engine.take() {
            self.log.lock().run.report = engine.report();
        }
    }

    /// Calls `play` to drive the run to its end, then makes the final checks and returns the
    /// results. Panics and livelocks become violations.
    pub(super) fn conclude(mut self, play: impl FnOnce(&mut Self) -> Option<Time>) -> Run {
        let played = catch_unwind(AssertUnwindSafe(|| play(&mut self)));
        self.hang_up();
        let mut run = std::mem::take(&mut self.log.lock().run);
        match played {
            Ok(ended) => {
                self.invariants.drained();
                for (caller, record) in self.callers.iter().zip(&run.records) {
                    self.judge_caller(caller, record);
                }
                match ended {
                    Some(ended) => run.ended = ended,
                    None => self.broke(Invariant::OneEnding, "the driver never finished".into()),
                }
            }
            Err(panic) => match panic.downcast::<Livelock>() {
                Ok(livelock) => self.broke(Invariant::OneEnding, livelock.0),
                Err(panic) => {
                    self.invariants.note(Breach::Panic, panic_message(&*panic).to_owned())
                }
            },
        }
        run.violations = self.invariants.violations();
        run.first_fault = run.violations.first().cloned();
        run.violations.retain(|violation| !violation.is_guarded());
        run
    }

    /// Checks that a caller received the tokens and the ending that the scheduler reported for it.
    fn judge_caller(&self, caller: &Caller, record: &Record) {
        let Record { call, ending, tokens, token_times, .. } = record;
        if caller.handle.is_some() || caller.heard.is_some() && caller.heard != *ending {
            let detail = format!("call {call} ended {ending:?}, but heard {:?}", caller.heard);
            self.broke(Invariant::OneEnding, detail);
        }
        // The right tokens are known only if sampling is greedy or seeded. Otherwise the engine
        // picks a random seed.
        let is_known =
            caller.request.sampling.temperature == 0.0 || caller.request.sampling.seed.is_some();
        let right = || self.sim.tokens(Arc::new(caller.request.clone())).take(tokens.len());
        let is_right = !is_known || right().eq(tokens.iter().copied());
        if !is_right || caller.heard.is_some() && tokens.len() != token_times.len() {
            let detail = format!("call {call} did not get the tokens that were generated for it");
            self.broke(Invariant::SameAnswer, detail);
        }
    }

    fn broke(&self, invariant: Invariant, detail: String) {
        self.invariants.note(Breach::Broken(invariant), detail);
    }
}

fn ending_of(error: Error) -> Ending {
    match error {
        Error::Refused(refusal) => Ending::Refused(refusal),
        Error::Failed(failure) => Ending::Failed(failure),
        error => unreachable!("the engine has an error that is no ending: {error}"),
    }
}
