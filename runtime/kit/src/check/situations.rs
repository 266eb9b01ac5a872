//! Counts which situations arose in a check's cases, to show that the policy didn't pass merely
//! because nothing hard happened.

use std::sync::Arc;

use laneway_core::{Ending, Event, Failure, Lane, Refusal, Step, Threshold, Tokens, View};
use parking_lot::Mutex;

use super::Summary;
use super::comparisons::Comparisons;
use crate::Run;

type Occurs = dyn Fn(&View, &Event<'_>) -> bool + Send + Sync;

/// A situation's name, and a test for the events at which it arises.
pub(super) type Situation = (Arc<str>, Arc<Occurs>);

type BuiltIn = (&'static str, fn(&View, &Event<'_>) -> bool);

/// Situations that every policy should be tested in. A check reports their counts, but doesn't fail
/// if one never arises.
const BUILT_IN: &[BuiltIn] = &[
    ("a prompt is read while others decode", |view, event| {
        read(event).is_some() && view.streams().len() > 0
    }),
    ("a picture is read while others decode", |view, event| {
        let mut pieces = read(event).into_iter().flat_map(|step| &step.pieces);
        view.streams().len() > 0 && pieces.any(|it| !it.decodes && !it.request.pictures.is_empty())
    }),
    ("a tile is encoded while others decode", |view, event| {
        read(event).is_some_and(|step| step.encoding.is_some()) && view.streams().len() > 0
    }),
    ("a prompt comes during another's read", |view, event| {
        matches!(event, Event::Arrived(_)) && view.reading().any(|job| job.has_run)
    }),
    ("two tenants wait", |view, event| {
        let mut tenants = view.waiting().filter_map(|job| job.request.tenant.as_ref());
        matches!(event, Event::Decided { .. })
            && tenants.next().is_some_and(|first| tenants.any(|other| other != first))
    }),
    (
        "a prefix is cached",
        |_, event| matches!(event, Event::Started(job) if job.cached > Tokens::ZERO),
    ),
    ("a snapshot of state is taken", |_, event| matches!(event, Event::SnapshotTaken { .. })),
    ("a read starts from a snapshot", |view, event| {
        matches!(event, Event::Started(job) if job.cached > Tokens::ZERO) && view.states().is_some()
    }),
    ("a slot is free, and no state is", |view, event| {
        let is_short = || view.states().is_some() && view.free_states() == 0;
        matches!(event, Event::Decided { .. })
            && view.waiting().len() > 0
            && view.free_slots() > 0
            && is_short()
    }),
    ("a request is preempted", |_, event| matches!(event, Event::Preempted(_))),
    (
        "an answer calls a tool",
        |_, event| matches!(event, Event::Ended { job, .. } if job.tool.is_some()),
    ),
    ("a prompt is scored", |_, event| read(event).is_some_and(|step| step.work.scored > 0)),
    ("a caller stalls its stream", |_, event| matches!(event, Event::Stalled(_))),
    (
        "a caller leaves in mid-step",
        |_, event| matches!(event, Event::Ended { job, ending: Ending::Cancelled, .. } if job.in_flight),
    ),
    ("the device fails a request", |_, event| {
        matches!(event, Event::Ended { ending: Ending::Failed(Failure::Backend(_)), .. })
    }),
];

/// The built-in situation in which a request is admitted with a state that held a snapshot. Unlike
/// the others, it must remember earlier events.
fn eviction() -> Situation {
    let earlier = Mutex::new(Vec::new());
    let occurs = move |view: &View, event: &Event<'_>| match *event {
        Event::Admitted(job) => view.state_of(job).is_some_and(|it| earlier.lock().contains(&it)),
        Event::Arrived(_) | Event::SnapshotTaken { .. } | Event::Decided { .. } => {
            *earlier.lock() = view.snapshots().collect();
            false
        }
        _ => false,
    };
    ("a snapshot is evicted".into(), Arc::new(occurs))
}

fn read<'a>(event: &Event<'a>) -> Option<&'a Step> {
    match *event {
        Event::Launched { step, .. } if step.lane == Lane::Read => Some(step),
        _ => None,
    }
}

pub(super) struct Coverage {
    /// For each situation that a check counts, such as a read while others decode: the test that
    /// recognises it in an event, and whether it has arisen in the current case.
    situations: Vec<(Arc<Occurs>, bool)>,
    comparisons: Comparisons,
    summary: Summary,
}

impl Coverage {
    pub(super) fn new(required: &[Situation], rules: Vec<Arc<str>>, tests: Vec<Threshold>) -> Self {
        let boxed = |&(name, occurs): &BuiltIn| -> Situation { (name.into(), Arc::new(occurs)) };
        let all = BUILT_IN.iter().map(boxed).chain([eviction()]).chain(required.iter().cloned());
        let (counts, situations) = all.map(|(name, occurs)| ((name, 0), (occurs, false))).unzip();
        let opinions = rules.into_iter().map(|name| (name, 0)).collect();
        let summary = Summary { opinions, situations: counts, ..Summary::default() };
        Self { situations, comparisons: Comparisons::new(tests), summary }
    }

    pub(super) fn hear(&mut self, view: &View, event: &Event<'_>) {
        let mut situations = &mut self.situations[..];
        if let Event::Advised(opinion) = event {
            self.summary.opinions.get_mut(opinion.index).into_iter().for_each(|it| it.1 += 1);
            // Events that carry a rule's opinion are frequent, and no built-in situation depends on
            // them, so test only the situations that the user added.
            situations = &mut situations[BUILT_IN.len() + 1..];
        }
        for (occurs, has_arisen) in situations {
            *has_arisen = *has_arisen || occurs(view, event);
        }
        self.comparisons.hear(view, event);
    }

    /// Adds a case that has passed to the summary, and resets the flags for the next case.
    pub(super) fn close(&mut self, run: &Run) {
        let summary = &mut self.summary;
        summary.cases += 1;
        summary.requests += run.records.len() as u64;
        for ending in run.records.iter().filter_map(|record| record.ending.as_ref()) {
            summary.refused += u64::from(matches!(ending, Ending::Refused(_)));
            summary.refused_by_rules +=
                u64::from(matches!(ending, Ending::Refused(Refusal::ByRule { .. })));
        }
        summary.steps += run.steps.len() as u64;
        for ((_, has_arisen), (_, cases)) in self.situations.iter_mut().zip(&mut summary.situations)
        {
            *cases += u64::from(std::mem::take(has_arisen));
        }
    }

    pub(super) fn summary(&self) -> Summary {
        Summary { unreached: self.comparisons.unreached(), ..self.summary.clone() }
    }
}
