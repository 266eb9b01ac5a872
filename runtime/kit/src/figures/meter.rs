//! Computes [`Figures`] from an engine's events.

use std::collections::HashMap;
use std::mem::{Discriminant, discriminant};
use std::sync::Arc;
use std::time::Duration;

use laneway_core::{Ending, Event, Failure, Job, Observer, Refusal, Time, Tokens, View};
use parking_lot::Mutex;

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
    /// For each tenant, its times to first token and the total length of its answers.
    tenants: HashMap<Arc<str>, (Histogram, u64)>,
    first_arrival: Option<Time>,
    reasons: HashMap<Kind, (String, u64)>,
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
        let tenants = counts.tenants.iter().map(|(name, &(ref times, output_tokens))| {
            (name.to_string(), TenantFigures { first_token: times.spread(), output_tokens })
        });
        Figures {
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

    /// Counts a request that was refused before it reached the scheduler.
    pub(crate) fn turned_away(&self, ending: &Ending) {
        let mut counts = self.0.lock();
        counts.figures.requests += 1;
        counts.end(ending);
    }
}

impl Counts {
    /// Counts the tokens that `job` has just got.
    fn token(&mut self, job: &Job, now: Time) {
        let first_token = (job.generated == Tokens(1)).then(|| now - job.arrived);
        self.figures.output_tokens += u64::from(job.run.0);
        if let Some(time) = first_token {
            self.first_token.add(time);
            self.figures.prompt_tokens += u64::from(job.prompt.0);
            self.figures.cached_tokens += u64::from(job.cached.0);
        }
        if let Some(tenant) = &job.request.tenant {
            if first_token.is_some() && self.tenants.len() < MOST_TENANTS {
                self.tenants.entry(tenant.clone()).or_default();
            }
            if let Some((times, output_tokens)) = self.tenants.get_mut(tenant) {
                first_token.inspect(|&time| times.add(time));
                *output_tokens += u64::from(job.run.0);
            }
        }
        job.pause.inspect(|&pause| self.pause.add(pause));
        job.gap.inspect(|&gap| self.gap.add(gap));
        // A step with accepted guesses gives several tokens at once, so each after the first counts
        // as a pause of zero.
        for _ in 1..job.run.0 {
            self.pause.add(Duration::ZERO);
            self.gap.add(Duration::ZERO);
        }
    }

    fn end(&mut self, ending: &Ending) {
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
            Event::Arrived(_) => {
                counts.figures.requests += 1;
                counts.first_arrival.get_or_insert(now);
                if view.capabilities().recurrence.is_some() {
                    counts.figures.snapshots.get_or_insert(0);
                }
            }
            Event::Stepped { step, .. } => {
                for job in step.sampled().filter_map(|piece| view.job(piece.id)) {
                    counts.token(job, now);
                }
            }
            Event::SnapshotTaken { .. } => *counts.figures.snapshots.get_or_insert(0) += 1,
            Event::Preempted(_) => counts.figures.preemptions += 1,
            Event::Ended { job, ending, .. } => {
                if let Ending::Finished(_) = ending {
                    counts.latency.add(now - job.arrived);
                }
                let run = now - counts.first_arrival.unwrap_or(now);
                counts.figures.seconds = run.as_nanos() as f64 / 1e9;
                counts.end(ending);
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
