//! An engine's metrics. They are registered once, so that an event costs no look-up by name. Only
//! the two counters that are labelled with a rule's or an `expect` line's name are looked up later.

mod registry;
mod states;

use laneway_core::{Bytes, Ending, Event, Failure, Lane, Observer, Step, Tokens, View};
use metrics::{Counter, Gauge, Histogram};

pub(crate) use self::registry::{Registry, SharedRecorder};
use self::states::StateMeter;

const ENDINGS: [&str; 6] = ["finished", "cancelled", "refused", "timed_out", "aborted", "failed"];

/// The name of `ending` in metrics and spans.
pub(crate) fn ending_name(ending: &Ending) -> &'static str {
    ENDINGS[ending_index(ending)]
}

fn ending_index(ending: &Ending) -> usize {
    match ending {
        Ending::Finished(_) => 0,
        Ending::Cancelled => 1,
        Ending::Refused(_) => 2,
        Ending::Failed(Failure::TimedOut(_) | Failure::Unread(_)) => 3,
        Ending::Failed(Failure::Aborted) => 4,
        Ending::Failed(_) => 5,
    }
}

/// Counts requests by how they ended. The engine and the driver hold clones, for the requests that
/// the scheduler never ends.
#[derive(Clone, Debug)]
pub(crate) struct Endings([Counter; ENDINGS.len()]);

impl Endings {
    pub(crate) fn new(registry: &Registry) -> Self {
        let about = "Requests, by how they ended";
        Self(ENDINGS.map(|it| registry.counter("requests_total", about, &[("ending", it)])))
    }

    pub(crate) fn count(&self, ending: &Ending, requests: usize) {
        self.0[ending_index(ending)].increment(requests as u64);
    }
}

/// The gauge of requests without a slot. The meter adds the scheduler's requests to it, and the
/// inbox adds the arrivals.
pub(crate) fn waiting_gauge(registry: &Registry) -> Gauge {
    registry.gauge("requests_waiting", "Requests that have no slot", &[])
}

/// Reports the size of the memory for requests, and returns the gauge of how much is charged.
pub(crate) fn budget_gauge(registry: &Registry, total: Bytes) -> Gauge {
    let about = "Memory that requests may hold outside the KV pool";
    registry.gauge("request_memory_limit_bytes", about, &[]).set(total.0 as f64);
    registry.gauge("request_memory_bytes", "Memory that requests hold outside the KV pool", &[])
}

/// Hears an engine's events, and keeps its metrics.
pub(crate) struct Meter {
    registry: Registry,
    endings: Endings,
    waiting: Gauge,
    /// The meter's current contribution to the `waiting` gauge, which the inbox also adds to.
    counted: usize,
    stalled: Gauge,
    running: Gauge,
    kv_usage: Gauge,
    /// The KV pages that are free, cached and held.
    pages: [Gauge; 3],
    /// Only a model with recurrent state has these.
    states: Option<StateMeter>,
    /// The expert slots that are lent to a read, for each stage with an expert cache.
    lent: Vec<(usize, Gauge)>,
    /// Three counters: prompt tokens found in the prefix cache, prompt tokens read, and tokens
    /// generated.
    tokens: [Counter; 3],
    preemptions: Counter,
    failed_steps: Counter,
    ejections: Counter,
    queue_time: Histogram,
    first_token_time: Histogram,
    pause_time: Histogram,
    gap_time: Histogram,
    /// The duration of steps on the read lane, and on the decode lane.
    step_time: [Histogram; 2],
}

impl Meter {
    pub(crate) fn new(registry: Registry, endings: Endings, view: &View) -> Self {
        let (it, capabilities) = (&registry, view.capabilities());
        it.gauge("slots", "Requests that can run at once", &[]).set(capabilities.slots);
        let lent = capabilities.stages.iter().enumerate().filter_map(|(index, stage)| {
            let (slots, name) = (stage.lending?.slots, index.to_string());
            let stage = [("stage", &*name)];
            it.gauge("expert_slots", "Slots of the expert cache", &stage).set(slots);
            Some((index, it.gauge("expert_slots_lent", "Those that a read has borrowed", &stage)))
        });
        let mut meter = Self {
            endings,
            waiting: waiting_gauge(it),
            counted: 0,
            stalled: it.gauge("requests_stalled", "Streams whose callers don't read them", &[]),
            running: it.gauge("requests_running", "Requests that hold a slot", &[]),
            kv_usage: it.gauge("kv_usage_ratio", "The share of the KV pool that is held", &[]),
            pages: ["free", "cached", "held"]
                .map(|state| it.gauge("kv_pages", "Pages of the KV pool", &[("state", state)])),
            states: capabilities.recurrence.map(|_| StateMeter::new(it)),
            lent: lent.collect(),
            tokens: ["cached", "read", "generated"].map(|kind| {
                it.counter("tokens_total", "Tokens, by how they came", &[("kind", kind)])
            }),
            preemptions: it.counter("preemptions_total", "Losses of a request's pages", &[]),
            failed_steps: it.counter("failed_steps_total", "Steps that the back end failed", &[]),
            ejections: it.counter("ejections_total", "Policies that the guard ejected", &[]),
            queue_time: it.seconds("queue_seconds", "From arrival until the read begins", &[]),
            first_token_time: it.seconds("first_token_seconds", "From arrival to a token", &[]),
            pause_time: it.seconds("pause_seconds", "Between tokens, while a stream runs", &[]),
            gap_time: it.seconds("gap_seconds", "Between tokens, as the caller sees it", &[]),
            step_time: ["read", "decode"]
                .map(|lane| it.seconds("step_seconds", "From launch to fence", &[("lane", lane)])),
            registry,
        };
        meter.take_stock(view);
        meter
    }

    fn count_waiting(&mut self, count: usize) {
        self.waiting.increment(count as f64 - std::mem::replace(&mut self.counted, count) as f64);
    }

    fn take_stock(&mut self, view: &View) {
        let memory = view.memory();
        self.count_waiting(crate::report::without_slot(view));
        self.running.set(view.running().len() as f64);
        self.kv_usage.set(crate::report::usage(memory));
        for (gauge, pages) in self.pages.iter().zip([memory.free, memory.cached, memory.held]) {
            gauge.set(pages.0);
        }
        if let (Some(meter), Some(states)) = (&mut self.states, view.states()) {
            meter.take_stock(states);
        }
        for (stage, gauge) in &self.lent {
            gauge.set(view.in_flight().filter_map(|(step, _)| step.loans.get(*stage)).sum::<u32>());
        }
    }

    fn count_tokens(&self, view: &View, step: &Step) {
        let [_, read, generated] = &self.tokens;
        if step.lane == Lane::Read && step.layers.end == view.capabilities().layers() {
            let reads = step.pieces.iter().filter(|piece| !piece.decodes);
            read.increment(reads.map(|piece| u64::from(piece.rows().0)).sum());
        }
        for job in step.sampled().filter_map(|piece| view.job(piece.id)) {
            generated.increment(job.run.0.into());
            if job.generated == Tokens(1) {
                self.first_token_time.record(view.waited(job));
            }
            job.pause.inspect(|&pause| self.pause_time.record(pause));
            job.gap.inspect(|&gap| self.gap_time.record(gap));
            // A step's tokens for one request reach the caller together, so each after the first
            // has a pause and a gap of zero.
            for _ in 1..job.run.0 {
                self.pause_time.record(0.0);
                self.gap_time.record(0.0);
            }
        }
    }
}

impl Observer for Meter {
    fn observe(&mut self, view: &View, event: &Event<'_>) {
        match *event {
            Event::Decided { .. } => self.take_stock(view),
            Event::Started(job) => {
                self.tokens[0].increment(job.cached.0.into());
                if job.preemptions == 0 {
                    self.queue_time.record(view.waited(job));
                }
            }
            Event::Stepped { step, took, .. } => {
                self.step_time[usize::from(step.lane == Lane::Decode)].record(took);
                self.count_tokens(view, step);
            }
            Event::Stalled(_) => self.stalled.increment(1),
            Event::Unstalled(_) => self.stalled.decrement(1),
            Event::Ended { job, ending, .. } => {
                self.stalled.decrement(u8::from(job.stalled));
                self.endings.count(ending, 1);
            }
            Event::Preempted(_) => self.preemptions.increment(1),
            Event::StepFailed { .. } => self.failed_steps.increment(1),
            Event::Ejected(_) => self.ejections.increment(1),
            Event::Corrected(correction) => {
                let rule = self.registry.bounded(&correction.rule);
                let labels = [("invariant", correction.invariant.name()), ("rule", rule)];
                let about = "Advice that the guard had to change";
                self.registry.counter("corrections_total", about, &labels).increment(1);
            }
            Event::Broken { promise, .. } => {
                let labels = [("expect", self.registry.bounded(promise))];
                let about = "Times that an expect line did not hold";
                self.registry.counter("broken_expectations_total", about, &labels).increment(1);
            }
            _ => {}
        }
    }
}

impl Drop for Meter {
    /// Zeroes the load gauges. The driver is gone, so its requests have failed and are no longer
    /// load.
    fn drop(&mut self) {
        self.count_waiting(0);
        let load = [&self.stalled, &self.running, &self.kv_usage].into_iter().chain(&self.pages);
        load.chain(self.lent.iter().map(|(_, gauge)| gauge)).for_each(|gauge| gauge.set(0));
    }
}
