//! What an operator can learn from a running engine: a report on request, and log lines.

use std::collections::BTreeMap;
use std::sync::Arc;

use laneway_core::{Bytes, Ejection, Event, Invariant, Memory, Observer, States, View};
use parking_lot::Mutex;

use crate::engine::Shared;

/// How an engine stands, and what has happened since it was built.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// How many requests have no slot, because they are still being received or tokenised, are in
    /// the queue, or have lost their slot.
    pub waiting: usize,
    /// How many requests hold a slot.
    pub running: usize,
    /// How many slots nobody holds.
    pub free_slots: u32,
    /// What the KV pool's pages are used for.
    pub memory: Memory,
    /// What the recurrent states are used for, and how many snapshots have been taken and hit. It
    /// is `None` for a model without recurrent state.
    pub states: Option<States>,
    /// How much of the [memory for requests](crate::Builder::request_memory) is charged.
    pub request_memory: Bytes,
    /// How often a request has lost its pages.
    pub preemptions: u64,
    /// How often the guard has corrected each rule, by the invariant that it would have broken.
    pub corrections: BTreeMap<(Invariant, Arc<str>), u64>,
    /// How often each of the policy's own promises, such as its `expect` lines, has been broken.
    pub broken: BTreeMap<String, u64>,
    /// Why a policy was last ejected, if one has been.
    pub ejection: Option<Ejection>,
}

impl Report {
    /// The share of the KV pool that is held, from 0 to 1. Cached pages count as free.
    pub fn kv_usage(&self) -> f64 {
        usage(self.memory)
    }
}

/// How many live requests have no slot. Stalled streams that have lost their slot count, though
/// they are not in the queue.
pub(crate) fn without_slot(view: &View) -> usize {
    view.jobs().len().saturating_sub(view.running().len())
}

pub(crate) fn usage(Memory { free, cached, held, .. }: Memory) -> f64 {
    f64::from(held.0) / f64::from((free + cached + held).0.max(1))
}

/// Keeps the report up to date, and logs what an operator should know.
#[derive(Debug)]
pub(crate) struct Reporter {
    engine: Arc<str>,
    report: Arc<Mutex<Report>>,
}

impl Reporter {
    pub(crate) fn new(engine: &Shared, view: &View) -> Self {
        let reporter = Self { engine: engine.name.clone(), report: engine.report.clone() };
        reporter.take_stock(view);
        reporter
    }

    fn take_stock(&self, view: &View) {
        let mut report = self.report.lock();
        (report.waiting, report.running) = (without_slot(view), view.running().len());
        (report.free_slots, report.memory) = (view.free_slots(), view.memory());
        report.states = view.states();
    }

    /// Counts one more occurrence of `key`. Returns whether this is the first, which is the only
    /// one that is logged.
    fn count<K: Ord>(&self, key: K, of: impl FnOnce(&mut Report) -> &mut BTreeMap<K, u64>) -> bool {
        let mut report = self.report.lock();
        let count = of(&mut report).entry(key).or_default();
        *count += 1;
        *count == 1
    }
}

impl Observer for Reporter {
    fn observe(&mut self, view: &View, event: &Event<'_>) {
        let engine = &*self.engine;
        match *event {
            Event::Decided { .. } => self.take_stock(view),
            Event::Preempted(job) => {
                self.report.lock().preemptions += 1;
                tracing::debug!(engine, "{} was preempted", job.id);
            }
            Event::YieldIgnored(job) => {
                tracing::info!(engine, "{} was asked to yield, but no rule honours that", job.id);
            }
            Event::StepFailed { fault, .. } => tracing::error!(engine, "{fault}"),
            Event::Corrected(correction) => {
                let key = (correction.invariant, correction.rule.clone());
                if self.count(key, |report| &mut report.corrections) {
                    tracing::warn!(engine, "{correction}");
                }
            }
            Event::Broken { promise, detail, .. } => {
                let key = promise.to_owned();
                if self.count(key, |report| &mut report.broken) {
                    tracing::warn!(engine, "the policy broke its promise {promise}: {detail}");
                }
            }
            Event::Ejected(ejection) => {
                self.report.lock().ejection = Some(ejection.clone());
                tracing::error!(
                    engine,
                    "the policy was ejected for first come, first served: {ejection}"
                );
            }
            _ => {}
        }
    }
}

impl Drop for Reporter {
    /// Clears the load figures. The driver is gone, so its requests have failed and are no longer
    /// load.
    fn drop(&mut self) {
        let Report { waiting, running, free_slots, memory, states, .. } = &mut *self.report.lock();
        if *waiting + *running > 0 {
            (*waiting, *running, *free_slots, *memory) = Default::default();
            if let Some(States { free, held, snapshots, unfinished, in_use, retained, .. }) = states
            {
                (*free, *held, *snapshots, *unfinished, *in_use, *retained) = Default::default();
            }
        }
    }
}
