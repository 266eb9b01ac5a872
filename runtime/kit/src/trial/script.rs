//! Plays a workload in virtual time: submits, cancels and consumes each call when it is due.

use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use laneway_core::{Rules, Time};
use laneway_engine::{Backend, Clock};

use super::Harness;
use crate::{Consumer, Cue, Record, Start};

pub(super) struct Script<'a> {
    harness: &'a mut Harness,
    clock: Arc<dyn Clock>,
    /// The actions that are due at each time, in the order that they were planned.
    agenda: BTreeMap<Time, Vec<Action>>,
    sleep: Option<BoxFuture<'static, ()>>,
    /// For each request, the actions that are waiting for it. Each has the cue that the request
    /// must reach (`None` means its end), and a delay to add after that.
    cued: BTreeMap<usize, Vec<(Option<Cue>, Duration, Action)>>,
    /// The requests that have been submitted and have not ended, each with its remaining repeats.
    live: BTreeMap<usize, u32>,
    /// The slow callers that are pausing after taking a token.
    resting: BTreeSet<usize>,
    /// The callers that never take a token.
    never_reading: Vec<usize>,
    /// How many non-repeating calls have yet to end. Repeating calls stop when this reaches zero.
    /// `None` if every call repeats.
    awaited: Option<usize>,
}

enum Action {
    Submit { index: usize, repeats: u32 },
    Cancel(usize),
    Yield(usize),
    Wake(usize),
    Swap(Rules),
}

impl<'a> Script<'a> {
    pub(super) fn new(harness: &'a mut Harness, swaps: Vec<(Duration, Rules)>) -> Self {
        let awaited =
            Some(harness.calls.iter().filter(|it| it.repeats == 0).count()).filter(|&it| it > 0);
        let (agenda, sleep, cued, live, resting, never_reading) = Default::default();
        let clock = harness.sim.clock();
        let mut script =
            Self { harness, clock, agenda, sleep, cued, live, resting, never_reading, awaited };
        for index in 0..script.harness.calls.len() {
            let call = &script.harness.calls[index];
            let submit = Action::Submit { index, repeats: call.repeats };
            match call.start {
                Start::At(time) => script.plan(time, submit),
                Start::On(other, cue) => script.cue(other, Some(cue), Duration::ZERO, submit),
                Start::After(other, think) | Start::Continuing(other, think) => {
                    script.cue(other, None, think, submit);
                }
            }
        }
        swaps.into_iter().for_each(|(time, policy)| script.plan(time, Action::Swap(policy)));
        script
    }

    /// Plays the workload, and returns the time at which the engine drained, or `None` if it never
    /// did.
    pub(super) fn play(mut self) -> Option<Time> {
        let sim = self.harness.sim.clone();
        // When nothing more can happen, drop one of the callers that never take a token, and go on.
        while sim.block_on(poll_fn(|cx| self.poll(cx))).is_err() {
            self.harness.invariants.at_rest();
            let index = self.never_reading.pop()?;
            self.harness.cancel(index);
        }
        Some(self.clock.now())
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        loop {
            let now = self.clock.now();
            while let Some(due) = self.agenda.first_entry().filter(|due| *due.key() <= now) {
                due.remove().into_iter().for_each(|action| self.act(action));
            }
            let is_drained = self.harness.poll_driver(cx).is_ready();
            self.harness.take_changed().into_iter().for_each(|index| self.attend(index));
            let Some((&next, _)) = self.agenda.first_key_value() else {
                if self.live.is_empty() {
                    self.harness.hang_up();
                }
                return if is_drained { Poll::Ready(()) } else { Poll::Pending };
            };
            if self.sleep.insert(self.clock.sleep_until(next)).poll_unpin(cx).is_pending() {
                return Poll::Pending;
            }
        }
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::Submit { index, repeats } => self.submit(index, repeats),
            Action::Cancel(index) => self.harness.cancel(index),
            Action::Yield(index) => self.harness.request_yield(index),
            Action::Wake(index) => {
                self.resting.remove(&index);
                self.consume(index);
            }
            Action::Swap(policy) => self.harness.engine().set_policy(policy),
        }
    }

    fn submit(&mut self, index: usize, repeats: u32) {
        self.harness.submit(index, self.clock.now());
        self.live.insert(index, repeats);
        let call = self.harness.call(index);
        let cues = [(call.yields, Action::Yield(index)), (call.cancel, Action::Cancel(index))];
        self.never_reading.extend((call.consumer == Consumer::Never).then_some(index));
        for (cue, action) in cues.into_iter().filter(|(cue, _)| cue.is_some()) {
            self.cue(index, cue, Duration::ZERO, action);
        }
    }

    /// Called when a request has progressed. Lets its caller take tokens, and schedules the actions
    /// that were waiting for it.
    fn attend(&mut self, index: usize) {
        self.consume(index);
        let facts = |it: &Record| (it.call, it.steps, it.token_times.len(), it.ending.is_some());
        let (call, steps, tokens, has_ended) = self.harness.record(index, facts);
        for (cue, delay, action) in self.cued.remove(&index).unwrap_or_default() {
            match cue {
                Some(Cue::After(delay)) => self.plan(delay, action),
                Some(Cue::Steps(count)) if steps >= count => self.plan(delay, action),
                Some(Cue::Tokens(count)) if tokens >= count as usize => self.plan(delay, action),
                _ if !has_ended => self.cue(index, cue, delay, action),
                _ if matches!(action, Action::Submit { .. }) => self.plan(delay, action),
                _ => {}
            }
        }
        if has_ended && let Some(repeats) = self.live.remove(&index) {
            if self.harness.calls[call].repeats == 0 {
                self.awaited = self.awaited.map(|calls| calls - 1);
            }
            let is_wanted = repeats > 0 && self.awaited != Some(0);
            if is_wanted && self.harness.record(index, Record::is_finished) {
                let (index, repeats) = (self.harness.add(call), repeats - 1);
                self.plan(Duration::ZERO, Action::Submit { index, repeats });
            }
        }
    }

    fn consume(&mut self, index: usize) {
        let consumer = self.harness.call(index).consumer;
        match consumer {
            Consumer::Prompt => while self.harness.take(index) {},
            Consumer::Slow(rest) if !self.resting.contains(&index) && self.harness.take(index) => {
                self.resting.insert(index);
                self.plan(rest, Action::Wake(index));
            }
            Consumer::Never if self.harness.has_ended(index) => self.harness.cancel(index),
            Consumer::Slow(_) | Consumer::Never => {}
        }
    }

    /// Schedules `action` for `delay` from now.
    fn plan(&mut self, delay: Duration, action: Action) {
        self.agenda.entry(self.clock.now() + delay).or_default().push(action);
    }

    /// Holds `action` until `delay` after the request at `index` reaches `cue`. If `cue` is `None`,
    /// the delay starts when that request ends.
    fn cue(&mut self, index: usize, cue: Option<Cue>, delay: Duration, action: Action) {
        self.cued.entry(index).or_default().push((cue, delay, action));
    }
}
