//! Runs one workload with the real engine on the simulated back end.

mod harness;
mod interleaving;
mod log;
mod progress;
mod script;

use std::time::Duration;

use harness::Harness;
pub(crate) use interleaving::Chooser;
use interleaving::Interleaving;
use laneway_core::{Bytes, Observer, Rules, Settings};
use laneway_engine::{Builder, Engine};
use laneway_sim::Sim;
use script::Script;

use crate::clock::ManualClock;
use crate::invariants::Watch;
use crate::{Call, Guesses, Run};

/// Runs a workload in virtual time, and checks every invariant.
///
/// ```
/// use laneway_core::{Capabilities, Rows, Tokens};
/// use laneway_sim::Sim;
/// use laneway_testkit::{Call, Cue, Trial};
///
/// let sim = Sim::new(Capabilities::new(1000, Tokens(4096)).slots(2).max_rows(Rows(512)));
/// let run = Trial::new(sim).run([Call::sized(8, 20), Call::sized(1200, 1).on(0, Cue::Tokens(3))]);
/// run.assert_sound().assert_finished();
/// assert_eq!(run.chunks(1), [512, 512, 176]);
/// ```
#[derive(derive_more::Debug)]
#[debug("Trial {{ sim: {sim:?}, .. }}")]
#[must_use]
pub struct Trial {
    sim: Sim,
    builder: Builder,
    settings: Settings,
    swaps: Vec<(Duration, Rules)>,
    customs: Vec<Watch>,
    holds_promises: bool,
}

impl Trial {
    /// A trial on `sim`, which must be unused. The engine has its default settings, no memory
    /// budget and no policy.
    pub fn new(sim: Sim) -> Self {
        let builder = Engine::builder(sim.clone()).request_memory(Bytes::MAX);
        let (settings, swaps, customs) = Default::default();
        Self { sim, builder, settings, swaps, customs, holds_promises: true }
    }

    /// Sets the policy.
    pub fn policy(self, policy: impl Into<Rules>) -> Self {
        self.engine(|builder| builder.policy(policy))
    }

    /// Replaces the policy at `time`.
    pub fn swap_policy(mut self, time: Duration, policy: impl Into<Rules>) -> Self {
        self.swaps.push((time, policy.into()));
        self
    }

    /// Sets the guard's settings, such as its patience.
    pub fn settings(self, settings: Settings) -> Self {
        Self { settings, ..self }
    }

    /// Adds an observer.
    pub fn observer(self, observer: impl Observer) -> Self {
        self.engine(|builder| builder.observer(observer))
    }

    /// Sets how many tokens may wait for their caller before its stream stalls.
    pub fn buffer(self, tokens: usize) -> Self {
        self.engine(|builder| builder.buffer(tokens))
    }

    /// Has every stream guess its next tokens, if the back end declares `max_guesses`.
    pub fn guesses(self, guesses: Guesses) -> Self {
        let guesser = guesses.guesser(self.sim.clone());
        self.engine(|builder| builder.guesser(guesser))
    }

    /// Runs `workload` until every request has ended and the engine has drained, or until it is
    /// stuck.
    ///
    /// # Panics
    ///
    /// If the back end declares a size of zero, or if a call waits for one that doesn't come before
    /// it in the list.
    pub fn run(mut self, workload: impl IntoIterator<Item = Call>) -> Run {
        let (calls, swaps) = (Vec::from_iter(workload), std::mem::take(&mut self.swaps));
        Harness::new(self, calls).conclude(|harness| Script::new(harness, swaps).play())
    }

    /// Runs `calls` with their events in the order that `chooser` picks. The back end must use
    /// `clock` as its clock.
    pub(crate) fn interleave(
        mut self,
        calls: Vec<Call>,
        clock: &ManualClock,
        chooser: &mut impl Chooser,
    ) -> Run {
        let swaps = self.swaps.drain(..).rev().map(|(_, policy)| policy).collect();
        Harness::new(self, calls)
            .conclude(|harness| Interleaving::new(harness, clock, swaps).play(chooser))
    }

    /// Adds the checkers of a user's own invariants.
    pub(crate) fn customs(self, customs: Vec<Watch>) -> Self {
        Self { customs, ..self }
    }

    pub(crate) fn waive_promises(self) -> Self {
        Self { holds_promises: false, ..self }
    }

    /// Lets observers hear each rule's opinions.
    pub(crate) fn explain(self) -> Self {
        Self { settings: self.settings.explain(true), ..self }
    }

    fn engine(self, change: impl FnOnce(Builder) -> Builder) -> Self {
        Self { builder: change(self.builder), ..self }
    }
}
