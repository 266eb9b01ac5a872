//! Sets up a replay of a trace: builds the engine and its observers, and gathers the figures.

use std::pin::pin;

use derive_setters::Setters;
use futures::channel::oneshot;
use futures::future::{Either, join, maybe_done, select};
use laneway_core::{Bytes, Event, Observer, Rules, Settings, Time, View, ZeroCapacity};
use laneway_engine::{Backend, Engine};
use laneway_policies::Target;
use laneway_sim::{Deadlock, Profile, Sim};

use super::sender::{LARGEST_BACKLOG, Sender};
use super::{LONGEST_SPAN, Trace};
use crate::Invariants;
use crate::figures::{Figures, Meter, SHOWN, allowed_misses};
use crate::requests::RequestLog;
use crate::targets::Targets;
use crate::timeline::Timeline;
use crate::watchers::Watchers;

/// A builder for a replay of a [`Trace`].
#[derive(derive_more::Debug, Setters)]
#[setters(generate = false)]
#[debug("Replay {{ policy: {policy:?}, .. }}")]
#[must_use]
pub struct Replay<'a> {
    trace: &'a Trace,
    policy: Rules,
    /// Makes requests arrive this many times as fast as in the trace. A request that follows
    /// another still comes as long after that one's ending, since a busier server has no faster
    /// tools.
    #[setters(generate)]
    rate_scale: f64,
    /// Sets the seed from which the prompts' token ids and the simulated steps' jitter are drawn.
    #[setters(generate)]
    seed: u64,
    /// Lets tenants reuse each other's cached pages, as [`Settings::share_cache`] does. By default
    /// they don't, even if the trace gives their prompts the same prefix.
    #[setters(generate)]
    share_cache: bool,
    /// Sets whether a simulation checks the invariants, as it does by default. Without them it is
    /// quicker and has the same times, and its violations are only those that the guard and
    /// promises find.
    #[setters(generate)]
    judged: bool,
    /// Stops the replay as soon as so many requests have missed their targets that its attainment
    /// must end below this share. [`Figures::gave_up`] then says so.
    #[setters(generate)]
    give_up_below: f64,
    targets: Targets,
    watchers: Watchers,
    observers: Vec<Box<dyn Observer>>,
}

/// Why a replay failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReplayError {
    /// The rate scale is not positive, or stretches the trace beyond 100 years.
    #[error("the rate scale is {0:?}: it must be above 0, and keep the trace within 100 years")]
    RateScale(f64),
    /// Requests arrived so much faster than they ended that their prompts would exhaust memory.
    #[error(
        "after {0} requests the queue and the open conversations hold {LARGEST_BACKLOG} tokens, \
         which is as many as a replay keeps: the machine is far too slow for this trace, so lower \
         the rate scale"
    )]
    Backlog(usize),
    /// The virtual clock overflowed.
    #[error("the run takes more than 584 years: check that the profile's times are in seconds")]
    OutOfTime,
    /// The back end declares a size of zero, so it can run nothing.
    #[error(transparent)]
    ZeroCapacity(#[from] ZeroCapacity),
    /// The engine stopped with requests unanswered.
    #[error(transparent)]
    Deadlock(#[from] Deadlock),
}

impl Trace {
    /// Returns a builder for a replay of this trace under `policy`.
    pub fn replay(&self, policy: impl Into<Rules>) -> Replay<'_> {
        let (policy, observers) = (policy.into(), Vec::new());
        Replay {
            trace: self,
            policy,
            rate_scale: 1.0,
            seed: 0,
            share_cache: false,
            judged: true,
            give_up_below: 0.0,
            targets: Targets::default(),
            watchers: Watchers::default(),
            observers,
        }
    }
}

impl<'a> Replay<'a> {
    pub(crate) fn trace(&self) -> &'a Trace {
        self.trace
    }

    /// Whether any request will have a target.
    pub(crate) fn has_targets(&self) -> bool {
        self.targets.cover_any(self.trace.entries.iter().filter_map(|it| it.template.as_deref()))
    }

    /// Adds an observer, such as a [`Recorder`](super::Recorder).
    pub fn observer(mut self, observer: impl Observer) -> Self {
        self.observers.push(Box::new(observer));
        self
    }

    /// Has `log` keep a line for each of the trace's requests, in place of any earlier log.
    pub fn log(mut self, log: RequestLog) -> Self {
        self.watchers.log = Some(log);
        self
    }

    /// Has `timeline` record the run, with the trace's ids, in place of any earlier timeline.
    pub fn timeline(mut self, timeline: Timeline) -> Self {
        self.watchers.timeline = Some(timeline);
        self
    }

    /// Gives a target for the first token to each request that has none. Rules see it as they see a
    /// row's own.
    pub fn first_token_target(mut self, target: impl Into<Target>) -> Self {
        self.targets.first_token = Some(target.into());
        self
    }

    /// Gives a target for every gap between two tokens to each request that has none.
    pub fn per_token_target(mut self, target: impl Into<Target>) -> Self {
        self.targets.per_token = Some(target.into());
        self
    }

    /// Runs the replay in virtual time on the machine that `profile` describes, checking every
    /// invariant if it is [`judged`](Self::judged).
    pub fn simulate(mut self, profile: &Profile) -> Result<Figures, ReplayError> {
        self.watchers.simulated = true;
        let scrutiny = if self.judged { Sim::spot_checked } else { Sim::unchecked };
        let sim = scrutiny(Sim::from_profile(profile).seeded(self.seed));
        let invariants =
            self.judged.then(|| Invariants::auditing(&sim, Settings::default(), false));
        let replay = invariants.iter().cloned().fold(self, Self::observer);
        let figures = Figures { simulated: true, ..sim.block_on(replay.run(sim.clone()))?? };
        if sim.clock().now() == Time::NEVER {
            return Err(ReplayError::OutOfTime);
        }
        let Some(invariants) = invariants else { return Ok(figures) };
        if !figures.gave_up {
            invariants.drained();
        }
        let first = invariants.violations().into_iter().take(SHOWN).map(|it| it.to_string());
        let (violations, first_violations) = (invariants.count() as u64, first.collect());
        Ok(Figures { violations, first_violations, ..figures })
    }

    /// Runs the replay on `backend`, by that back end's clock.
    pub async fn run(self, backend: impl Backend) -> Result<Figures, ReplayError> {
        let Self { trace, policy, rate_scale, seed, share_cache, mut observers, .. } = self;
        let span = trace.span().as_secs_f64() / rate_scale;
        if !(rate_scale > 0.0 && span <= LONGEST_SPAN.as_secs_f64()) {
            return Err(ReplayError::RateScale(rate_scale));
        }
        let (clock, meter, (is_ready, ready)) = (backend.clock(), Meter::new(), oneshot::channel());
        let mut is_ready = Some(is_ready);
        let forward = move |view: &View, event: &Event<'_>| {
            if let Event::Decided { reserving: false, .. } = event {
                drop(is_ready.take());
            }
            observers.iter_mut().for_each(|observer| observer.observe(view, event));
        };
        // Turn off the memory budget, so that only the policy refuses requests. `LARGEST_BACKLOG`
        // bounds the replay's memory instead.
        let builder = Engine::builder(backend).request_memory(Bytes::MAX);
        let builder = builder.policy(policy).observer(meter.clone());
        let builder = builder.settings(Settings::default().share_cache(share_cache));
        let (engine, driver) = self.watchers.attach(builder).observer(forward).build()?;

        let sender = Sender {
            trace,
            engine,
            clock: &*clock,
            meter: &meter,
            rate_scale,
            seed,
            draws: !self.watchers.simulated,
            targets: &self.targets,
            watchers: &self.watchers,
        };
        let traffic = async {
            // Wait for the engine to finish starting, as a server would before it takes requests.
            let _: Result<(), _> = ready.await;
            sender.send().await
        };
        let allowed = allowed_misses(trace.requests().len() as u64, self.give_up_below);
        let hopeless = meter.misses_exceed(allowed);
        // The driver outlives the reading of the figures, since dropping it fails every request.
        let (mut traffic, driver) = (pin!(maybe_done(traffic)), pin!(driver));
        let ended = select(join(traffic.as_mut(), driver), hopeless).await;
        let gave_up = matches!(ended, Either::Right(_));
        // An error drops the callers, and their requests then miss. The error is still the cause.
        let report = traffic.take_output().transpose()?;
        Ok(Figures { report, gave_up, ..meter.figures() })
    }
}
