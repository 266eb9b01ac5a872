//! Replays a trace: submits each of its requests to an engine at the request's arrival time.
//!
//! A prompt is generated when its request arrives and dropped when the request ends, so a replay's
//! memory depends on the length of the queue and not of the trace.

use std::pin::pin;
use std::time::Duration;

use derive_setters::Setters;
use fastrand::Rng;
use futures::channel::oneshot;
use futures::future::{pending, select};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt, join};
use laneway_core::{Bytes, Ending, Event, Observer, Rules, Settings, Time, View, ZeroCapacity};
use laneway_engine::{Backend, Clock, Engine, Error, Read, Report};
use laneway_sim::{Deadlock, Profile, Sim};

use super::entry::Cancel;
use super::{LONGEST_SPAN, Trace};
use crate::Invariants;
use crate::figures::{Figures, Meter, SHOWN};

/// The most prompt tokens that unfinished requests may hold at once, which is 1 GiB of ids.
const LARGEST_BACKLOG: u64 = 1 << 28;

/// A builder for a replay of a [`Trace`].
#[derive(derive_more::Debug, Setters)]
#[setters(generate = false)]
#[debug("Replay {{ policy: {policy:?}, .. }}")]
#[must_use]
pub struct Replay<'a> {
    trace: &'a Trace,
    policy: Rules,
    /// Makes requests arrive this many times as fast as in the trace.
    #[setters(generate)]
    rate_scale: f64,
    /// Sets the seed from which the prompts' token ids are drawn.
    #[setters(generate)]
    seed: u64,
    /// Lets tenants reuse each other's cached pages, as [`Settings::share_cache`] does. By default
    /// they don't, even if the trace gives their prompts the same prefix.
    #[setters(generate)]
    share_cache: bool,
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
        "after {0} requests the queue holds {LARGEST_BACKLOG} tokens, which is as many as a replay \
         keeps: the machine is far too slow for this trace, so lower the rate scale"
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
        Replay { trace: self, policy, rate_scale: 1.0, seed: 0, share_cache: false, observers }
    }
}

impl Replay<'_> {
    /// Adds an observer, such as a [`Timeline`](crate::timeline::Timeline).
    pub fn observer(mut self, observer: impl Observer) -> Self {
        self.observers.push(Box::new(observer));
        self
    }

    /// Runs the replay in virtual time on the machine that `profile` describes, checking every
    /// invariant.
    pub fn simulate(self, profile: &Profile) -> Result<Figures, ReplayError> {
        let sim = Sim::from_profile(profile).spot_checked();
        let invariants = Invariants::auditing(&sim, Settings::default(), false);
        let figures = sim.block_on(self.observer(invariants.clone()).run(sim.clone()))??;
        if sim.clock().now() == Time::NEVER {
            return Err(ReplayError::OutOfTime);
        }
        invariants.drained();
        let first = invariants.violations().into_iter().take(SHOWN).map(|it| it.to_string());
        let (violations, first_violations) = (invariants.count() as u64, first.collect());
        Ok(Figures { simulated: true, violations, first_violations, ..figures })
    }

    /// Runs the replay on `backend`, by that back end's clock.
    pub async fn run(self, backend: impl Backend) -> Result<Figures, ReplayError> {
        let Self { trace, policy, rate_scale, seed, share_cache, mut observers } = self;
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
        let (engine, driver) = builder.observer(forward).build()?;

        let traffic = Traffic { trace, engine, clock: &*clock, meter: &meter };
        let traffic = async {
            // Wait for the engine to finish starting, as a server would before it takes requests.
            let _: Result<(), _> = ready.await;
            // Invert the seed, so that prompts don't repeat the random numbers that a `Generator`
            // with the same seed used for its block ids.
            traffic.send(rate_scale, Rng::with_seed(!seed)).await
        };
        join!(traffic, driver).0.map(|it| Figures { report: Some(it), ..meter.figures() })
    }
}

/// The callers' side of a replay.
struct Traffic<'a> {
    trace: &'a Trace,
    engine: Engine,
    clock: &'a dyn Clock,
    meter: &'a Meter,
}

impl Traffic<'_> {
    /// Submits each request when it is due, serves the earlier ones' callers meanwhile, and returns
    /// the engine's report when all have ended.
    async fn send(self, rate_scale: f64, mut rng: Rng) -> Result<Report, ReplayError> {
        let (start, mut callers, mut backlog) = (self.clock.now(), FuturesUnordered::new(), 0);
        for (index, entry) in self.trace.entries.iter().enumerate() {
            let due = start + entry.at.div_f64(rate_scale);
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
            match request.map_err(Error::Refused).and_then(|it| self.engine.submit(it)) {
                Ok(read) => {
                    let prompt = u64::from(entry.prompt.0);
                    callers.push(self.call(read, entry.cancel).map(move |()| prompt));
                    backlog += prompt;
                }
                Err(Error::Refused(refusal)) => self.meter.turned_away(&Ending::Refused(refusal)),
                Err(_) => unreachable!("only a dropped driver fails a submission"),
            }
            if backlog > LARGEST_BACKLOG {
                return Err(ReplayError::Backlog(index + 1));
            }
        }
        callers.count().await;
        Ok(self.engine.report())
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
