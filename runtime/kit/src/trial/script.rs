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
use laneway_sim::Sim;

use super::Rig;
use crate::{Consumer, Cue, Record, Start};

pub(super) struct Script<'a> {
    rig: &'a mut Rig,
    sim: &'a Sim,
    clock: Arc<dyn Clock>,
    /// The actions that are due at each time, in the order that they were planned.
    agenda: BTreeMap<Time, Vec<Action>>,
    sleep: Option<BoxFuture<'static, ()>>,
    /// For each request, the actions that wait for it to reach a cue, or with no cue to end, and
    /// the delay after that.
    cued: BTreeMap<usize, Vec<(Option<Cue>, Duration, Action)>>,
    /// The requests that have been submitted and have not ended, each with its remaining repeats.
    live: BTreeMap<usize, u32>,
    /// The slow callers that are pausing after taking a token.
    resting: BTreeSet<usize>,
    /// The callers that never take a token.
    deaf: Vec<usize>,
    /// How many non-repeating calls have yet to end. Repeating calls stop when this reaches zero.
    /// `None` if every call repeats.
    awaited: Option<usize>,
}

enum Action {
    Submit { place: usize, repeats: u32 },
    Cancel(usize),
    Yield(usize),
    Wake(usize),
    Swap(Rules),
}

impl<'a> Script<'a> {
    pub(super) fn new(rig: &'a mut Rig, sim: &'a Sim, swaps: Vec<(Duration, Rules)>) -> Self {
        let awaited =
            Some(rig.calls.iter().filter(|it| it.repeats == 0).count()).filter(|&it| it > 0);
        let (agenda, sleep, cued, live, resting, deaf) = Default::default();
        let clock = sim.clock();
        let mut script =
            Self { rig, sim, clock, agenda, sleep, cued, live, resting, deaf, awaited };
        for place in 0..script.rig.calls.len() {
            let call = &script.rig.calls[place];
            let submit = Action::Submit { place, repeats: call.repeats };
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
        let sim = self.sim;
        while sim.block_on(poll_fn(|cx| self.poll(cx))).is_err() {
            self.rig.invariants.at_rest();
            let place = self.deaf.pop()?;
            self.rig.cancel(place);
        }
        Some(self.clock.now())
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        loop {
            let now = self.clock.now();
            while let Some(due) = self.agenda.first_entry().filter(|due| *due.key() <= now) {
                due.remove().into_iter().for_each(|action| self.act(action));
            }
            let is_drained = self.rig.poll_driver(cx).is_ready();
            self.rig.take_news().into_iter().for_each(|place| self.attend(place));
            let Some((&next, _)) = self.agenda.first_key_value() else {
                if self.live.is_empty() {
                    self.rig.hang_up();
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
            Action::Submit { place, repeats } => self.submit(place, repeats),
            Action::Cancel(place) => self.rig.cancel(place),
            Action::Yield(place) => self.rig.request_yield(place),
            Action::Wake(place) => {
                self.resting.remove(&place);
                self.consume(place);
            }
            Action::Swap(policy) => self.rig.engine().set_policy(policy),
        }
    }

    fn submit(&mut self, place: usize, repeats: u32) {
        self.rig.submit(place, self.clock.now());
        self.live.insert(place, repeats);
        let call = &self.rig.calls[self.rig.record(place, |record| record.call)];
        let cues = [(call.yields, Action::Yield(place)), (call.cancel, Action::Cancel(place))];
        self.deaf.extend((call.consumer == Consumer::Never).then_some(place));
        for (cue, action) in cues.into_iter().filter(|(cue, _)| cue.is_some()) {
            self.cue(place, cue, Duration::ZERO, action);
        }
    }

    /// Called when a request has progressed. Lets its caller take tokens, and schedules the actions
    /// that were waiting for it.
    fn attend(&mut self, place: usize) {
        self.consume(place);
        let facts = |it: &Record| (it.call, it.steps, it.token_times.len(), it.ending.is_some());
        let (call, steps, tokens, has_ended) = self.rig.record(place, facts);
        for (cue, delay, action) in self.cued.remove(&place).unwrap_or_default() {
            match cue {
                Some(Cue::After(delay)) => self.plan(delay, action),
                Some(Cue::Steps(count)) if steps >= count => self.plan(delay, action),
                Some(Cue::Tokens(count)) if tokens >= count as usize => self.plan(delay, action),
                _ if !has_ended => self.cue(place, cue, delay, action),
                _ if matches!(action, Action::Submit { .. }) => self.plan(delay, action),
                _ => {}
            }
        }
        if has_ended && let Some(repeats) = self.live.remove(&place) {
            if self.rig.calls[call].repeats == 0 {
                self.awaited = self.awaited.map(|calls| calls - 1);
            }
            if repeats > 0 && self.awaited != Some(0) && self.rig.record(place, Record::is_finished)
            {
                let (place, repeats) = (self.rig.add(call), repeats - 1);
                self.plan(Duration::ZERO, Action::Submit { place, repeats });
            }
        }
    }

    fn consume(&mut self, place: usize) {
        let (call, has_ended) = self.rig.record(place, |it| (it.call, it.ending.is_some()));
        let consumer = self.rig.calls[call].consumer;
        match consumer {
            Consumer::Prompt => while self.rig.take(place) {},
            Consumer::Slow(rest) if !self.resting.contains(&place) && self.rig.take(place) => {
                self.resting.insert(place);
                self.plan(rest, Action::Wake(place));
            }
            Consumer::Never if has_ended => self.rig.cancel(place),
            Consumer::Slow(_) | Consumer::Never => {}
        }
    }

    fn plan(&mut self, delay: Duration, action: Action) {
        self.agenda.entry(self.clock.now() + delay).or_default().push(action);
    }

    fn cue(&mut self, place: usize, cue: Option<Cue>, delay: Duration, action: Action) {
        self.cued.entry(place).or_default().push((cue, delay, action));
    }
}
