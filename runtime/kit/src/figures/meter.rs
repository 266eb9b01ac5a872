//! Computes [`Figures`] from an engine's events.

use std::collections::HashMap;
use std::mem::{Discriminant, discriminant};
use std::sync::Arc;
use std::time::Duration;

use laneway_core::{Ending, Event, Failure, Job, Observer, Refusal, Time, Tokens, View};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::attainment::{Attainment, share};
use super::histogram::Histogram;
use super::{Figures, SHOWN, TenantFigures, Throughput};

/// The most tenants that are tracked. A trace may have a new tenant for every request, and a
/// meter's memory must stay bounded.
const MOST_TENANTS: usize = 64;

/// An observer that accumulates an engine's [`Figures`], in bounded memory.
///
/// It doesn't see requests that `submit` itself refuses. Clones share their counts.
#[derive(Clone, Debug, Default)]
pub struct Meter(Arc<Mutex<Counts>>);

#[derive(Debug, Default)]
struct Counts {
    figures: Figures,
    first_token: Histogram,
    pause: Histogram,
    gap: Histogram,
    latency: Histogram,
    attainment: Attainment,
    tenants: FxHashMap<Arc<str>, Tenant>,
    first_arrival: Option<Time>,
    reasons: HashMap<Kind, (String, u64)>,
}

#[derive(Debug, Default)]
struct Tenant {
    first_token: Histogram,
    output_tokens: u64,
    ended: u64,
    attained: u64,
}

/// The key by which refusals and failures are grouped. Their messages can't be the key, because
/// they include each request's lengths.
#[derive(Debug, PartialEq, Eq, Hash)]
enum Kind {
    Rule(Arc<str>),
    Refusal(Discriminant<Refusal>),
    Failure(Discriminant<Failure>),
}

impl Meter {
    /// A meter for one engine.
    pub fn new() -> Self {
        Self::default()
    }

    /// The figures so far.
    pub fn figures(&self) -> Figures {
        let counts = self.0.lock();
        let figures = counts.figures.clone();
        let rate =
            |count: u64| if figures.seconds > 0.0 { count as f64 / figures.seconds } else { 0.0 };
        let tenants = counts.tenants.iter().map(|(name, tenant)| {
            let figures = TenantFigures {
                requests: tenant.ended,
                attainment: share(tenant.attained, tenant.ended),
                goodput: rate(tenant.attained),
                first_token: tenant.first_token.spread(),
                output_tokens: tenant.output_tokens,
            };
            (name.to_string(), figures)
        });
        let (attained, missed) = counts.attainment.counts();
        Figures {
            attained,
            missed,
            attainment: share(attained, attained + missed.requests),
            goodput: rate(attained),
            first_token: counts.first_token.spread(),
            pause: counts.pause.spread(),
            gap: counts.gap.spread(),
            latency: counts.latency.spread(),
            throughput: Throughput {
                requests_per_second: rate(figures.finished),
                prompt_tokens_per_second: rate(figures.prompt_tokens),
                output_tokens_per_second: rate(figures.output_tokens),
            },
            tenants: tenants.collect(),
            reasons: counts.reasons.values().cloned().collect(),
            ..figures
        }
    }

    /// Counts a request of `tenant` that was refused before it reached the scheduler.
    pub(crate) fn turned_away(&self, tenant: Option<&Arc<str>>, ending: &Ending) {
        let mut counts = self.0.lock();
        counts.arrive(tenant);
        counts.attainment.turn_away();
        counts.end(tenant, ending, false);
    }

    /// Resolves once more than `allowed` requests have missed their targets.
    pub(crate) fn misses_exceed(&self, allowed: u64) -> impl Future + Unpin + use<> {
        self.0.lock().attainment.alarm(allowed)
    }
}

impl Counts {
    fn arrive(&mut self, tenant: Option<&Arc<str>>) {
        self.figures.requests += 1;
        if let Some(tenant) = tenant.filter(|_| self.tenants.len() < MOST_TENANTS) {
            self.tenants.entry(tenant.clone()).or_default();
        }
    }

    /// Counts the tokens that `job` has just got.
    fn token(&mut self, job: &Job, now: Time) {
        let first_token = (job.generated == Tokens(1)).then(|| now - job.arrived);
        self.figures.output_tokens += u64::from(job.run.0);
        if let Some(time) = first_token {
            self.first_token.add(time);
            self.figures.prompt_tokens += u64::from(job.prompt.0);
            self.figures.cached_tokens += u64::from(job.cached.0);
        }
        if let Some(tenant) = job.request.tenant.as_ref().and_then(|it| self.tenants.get_mut(it)) {
            first_token.inspect(|&time| tenant.first_token.add(time));
            tenant.output_tokens += u64::from(job.run.0);
        }
        self.attainment.token(job);
        job.pause.inspect(|&pause| self.pause.add(pause));
        job.gap.inspect(|&gap| self.gap.add(gap));
        // A step with accepted guesses gives several tokens at once, so each after the first counts
        // as a pause of zero.
        for _ in 1..job.run.0 {
            self.pause.add(Duration::ZERO);
            self.gap.add(Duration::ZERO);
        }
    }

    fn end(&mut self, tenant: Option<&Arc<str>>, ending: &Ending, attains: bool) {
        if let Some(tenant) = tenant.and_then(|it| self.tenants.get_mut(it)) {
            tenant.ended += 1;
            tenant.attained += u64::from(attains);
        }
        let Figures { finished, cancelled, refused, failed, .. } = &mut self.figures;
        let (count, kind, message): (_, _, &dyn ToString) = match ending {
            Ending::Finished(_) => return *finished += 1,
            Ending::Cancelled => return *cancelled += 1,
            Ending::Refused(it @ Refusal::ByRule { rule, .. }) => {
                (refused, Kind::Rule(rule.clone()), it)
            }
            Ending::Refused(it) => (refused, Kind::Refusal(discriminant(it)), it),
            Ending::Failed(it) => (failed, Kind::Failure(discriminant(it)), it),
        };
        *count += 1;
        self.reasons.entry(kind).or_insert_with(|| (message.to_string(), 0)).1 += 1;
    }

    fn violation(&mut self, what: impl ToString) {
        self.figures.violations += 1;
        if self.figures.first_violations.len() < SHOWN {
            self.figures.first_violations.push(what.to_string());
        }
    }
}

impl Observer for Meter {
    fn observe(&mut self, view: &View, event: &Event<'_>) {
        // These two events come at every step and change no figure, so they are skipped before the
        // lock is taken.
        if matches!(event, Event::Launched { .. } | Event::Decided { .. }) {
            return;
        }
        let (counts, now) = (&mut *self.0.lock(), view.now());
        match *event {
            Event::Arrived(job) => {
                let request = &job.request;
                counts.arrive(request.tenant.as_ref());
                counts.attainment.arrive(job);
                match request.first_token_target.or(request.per_token_target) {
                    Some(_) => counts.figures.with_targets += 1,
                    None => counts.figures.without_targets += 1,
                }
                counts.first_arrival.get_or_insert(now);
                if view.capabilities().recurrence.is_some() {
                    counts.figures.snapshots.get_or_insert(0);
                }
            }
            Event::Stepped { step, .. } => {
                for job in step.sampled().filter_map(|piece| view.job(piece.id)) {
                    counts.token(job, now);
                }
                counts.attainment.pass_time(view);
            }
            Event::SnapshotTaken { .. } => *counts.figures.snapshots.get_or_insert(0) += 1,
            Event::Preempted(_) => counts.figures.preemptions += 1,
            Event::Ended { job, ending, .. } => {
                if let Ending::Finished(_) = ending {
                    counts.latency.add(now - job.arrived);
                }
                let run = now - counts.first_arrival.unwrap_or(now);
                counts.figures.seconds = run.as_nanos() as f64 / 1e9;
                let attains = counts.attainment.end(job, ending, now);
                counts.end(job.request.tenant.as_ref(), ending, attains);
            }
            Event::Corrected(correction) => counts.violation(correction),
            Event::Ejected(ejection) => counts.violation(ejection),
            Event::Broken { promise, detail, .. } => {
                counts.violation(format_args!("{promise}: {detail}"));
            }
            _ => {}
        }
    }
}
