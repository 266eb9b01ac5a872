//! Sending a trace's requests to an engine, each at its time.
//!
//! A prompt is made when its request arrives and dropped when that ends, so a replay's memory
//! depends on the length of the queue and not on that of the trace.

use std::fmt;
use std::pin::pin;
use std::time::Duration;

use fastrand::Rng;
use futures::channel::oneshot;
use futures::future::{pending, select};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt, join};
use laneway_core::{Bytes, Ending, Event, NoRoom, Observer, Rules, Settings, Time, View};
use laneway_engine::{Backend, Clock, Engine, Error, Read, Report};
use laneway_sim::{Deadlock, Profile, Sim};

use super::entry::Cancel;
use super::{LONGEST_SPAN, Trace};
use crate::Invariants;
use crate::figures::{Figures, Meter, SHOWN};

/// The most prompt tokens that may be live at once. They take 1 GiB.
const LARGEST_BACKLOG: u64 = 1 << 28;

/// A replay of a [`Trace`] that is being set up.
#[must_use]
pub struct Replay<'a> {
    trace: &'a Trace,
    policy: Rules,
    rate_scale: f64,
    seed: u64,
    share_cache: bool,
    observers: Vec<Box<dyn Observer>>,
}

/// Why a replay has no figures.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReplayError {
    /// The rate scale makes no sense.
    #[error("the rate scale is {0:?}: it must be above 0, and keep the trace within 100 years")]
    RateScale(f64),
    /// Requests came so much faster than they ended that their prompts would exhaust memory.
    #[error(
        "after {0} requests the queue holds {LARGEST_BACKLOG} tokens, which is as many as a replay \
         keeps: the machine is far too slow for this trace, so lower the rate scale"
    )]
    Backlog(usize),
    /// The virtual clock ran out.
    #[error("the run takes more than 584 years: check that the profile's times are in seconds")]
    OutOfTime,
    /// The back end can run nothing.
    #[error(transparent)]
    NoRoom(#[from] NoRoom),
    /// The engine stopped with requests unanswered.
    #[error(transparent)]
    Deadlock(#[from] Deadlock),
}

impl<'a> Replay<'a> {
    pub(super) fn new(trace: &'a Trace, policy: Rules) -> Self {
        Self { trace, policy, rate_scale: 1.0, seed: 0, share_cache: false, observers: Vec::new() }
    }

    /// Has requests come this many times as fast as the trace says.
    pub fn rate_scale(self, rate_scale: f64) -> Self {
        Self { rate_scale, ..self }
    }

    /// Sets what the prompts' token ids are drawn from.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Lets tenants reuse each other's cached pages, as [`Settings`] can. By default they don't, even
    /// where the trace gives their prompts the same blocks.
    pub fn share_cache(self, share_cache: bool) -> Self {
        Self { share_cache, ..self }
    }

    /// Adds an observer, such as a [`Timeline`](crate::timeline::Timeline).
    pub fn observer(mut self, observer: impl Observer) -> Self {
        self.observers.push(Box::new(observer));
        self
    }

    /// Runs it in virtual time on the machine that `profile` describes, under every invariant.
    pub fn simulate(self, profile: &Profile) -> Result<Figures, ReplayError> {
        let sim = Sim::from_profile(profile).spot_checked();
        let invariants = Invariants::new(&sim, Settings::default()).lean();
        let figures = sim.block_on(self.observer(invariants.clone()).run(sim.clone()))??;
        if sim.clock().now() == Time::NEVER {
            return Err(ReplayError::OutOfTime);
        }
        invariants.drained();
        let first = invariants.violations().into_iter().take(SHOWN).map(|it| it.to_string());
        let (violations, first_violations) = (invariants.count() as u64, first.collect());
        Ok(Figures { simulated: true, violations, first_violations, ..figures })
    }

    /// Runs it on `backend`, in that back end's time.
    pub async fn run(self, backend: impl Backend) -> Result<Figures, ReplayError> {
        let Self { trace, policy, rate_scale, seed, share_cache, mut observers } = self;
        let span = trace.span().as_secs_f64() / rate_scale;
        if !(rate_scale > 0.0 && span <= LONGEST_SPAN.as_secs_f64()) {
            return Err(ReplayError::RateScale(rate_scale));
        }
        let (clock, meter, (is_ready, ready)) = (backend.clock(), Meter::new(), oneshot::channel());
        let mut is_ready = Some(is_ready);
        let relay = move |view: &View, event: &Event<'_>| {
            if let Event::Decided { reserving: false, .. } = event {
                drop(is_ready.take());
            }
            observers.iter_mut().for_each(|observer| observer.observe(view, event));
        };
        // A replay has its own limit on the backlog, and must refuse only what the policy would.
        let builder = Engine::builder(backend).request_memory(Bytes::MAX);
        let builder = builder.policy(policy).observer(meter.clone());
        let builder = builder.settings(Settings::default().share_cache(share_cache));
        let (engine, driver) = builder.observer(relay).build()?;

        let traffic = Traffic { trace, engine, clock: &*clock, meter: &meter };
        let traffic = async {
            // A server has started up before its first request comes.
            let _: Result<(), _> = ready.await;
            // A generator with this seed has named its blocks from the seed's own stream.
            traffic.send(rate_scale, Rng::with_seed(!seed)).await
        };
        join!(traffic, driver).0.map(|it| Figures { report: Some(it), ..meter.figures() })
    }
}

struct Traffic<'a> {
    trace: &'a Trace,
    engine: Engine,
    clock: &'a dyn Clock,
    meter: &'a Meter,
}

impl Traffic<'_> {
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

    /// Takes a request's tokens as they come, until it ends or its caller leaves.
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

impl fmt::Debug for Replay<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replay").field("policy", &self.policy).finish_non_exhaustive()
    }
}
