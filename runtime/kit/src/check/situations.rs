//! Counts which situations arose in a check's cases, to show that the policy didn't pass merely
//! because nothing hard happened.

use std::sync::Arc;

use laneway_core::{Ending, Event, Failure, Lane, Refusal, Step, Tokens, View};

use super::Summary;
use crate::Run;

const BUILT_IN: usize = 10;

type Occurs = dyn Fn(&View, &Event<'_>) -> bool + Send + Sync;

#[derive(Clone)]
pub(super) struct Situation(Arc<str>, Arc<Occurs>);

impl Situation {
    pub(super) fn new(
        name: &str,
        occurs: impl Fn(&View, &Event<'_>) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self(name.into(), Arc::new(occurs))
    }
}

/// Situations that every policy should be tested in. A check reports their counts, but doesn't fail
/// if one never arises.
fn built_in() -> [Situation; BUILT_IN] {
    [
        Situation::new("a prompt is read while others decode", |view, event| {
            read(event).is_some() && view.streams().len() > 0
        }),
        Situation::new("a picture is read while others decode", |view, event| {
            let mut pieces = read(event).into_iter().flat_map(|step| &step.pieces);
            view.streams().len() > 0
                && pieces.any(|it| !it.decodes && !it.request.pictures.is_empty())
        }),
        Situation::new("a tile is encoded while others decode", |view, event| {
            read(event).is_some_and(|step| step.encoding.is_some()) && view.streams().len() > 0
        }),
        Situation::new("a prompt comes during another's read", |view, event| {
            matches!(event, Event::Arrived(_)) && view.reading().any(|job| job.has_run)
        }),
        Situation::new("two tenants wait", |view, event| {
            let mut tenants = view.waiting().filter_map(|job| job.request.tenant.as_ref());
            matches!(event, Event::Decided { .. })
                && tenants.next().is_some_and(|first| tenants.any(|other| other != first))
        }),
        Situation::new(
            "a prefix is cached",
            |_, event| matches!(event, Event::Started(job) if job.cached > Tokens::ZERO),
        ),
        Situation::new("a request is preempted", |_, event| matches!(event, Event::Preempted(_))),
        Situation::new("a caller stalls its stream", |_, event| matches!(event, Event::Stalled(_))),
        Situation::new(
            "a caller leaves in mid-step",
            |_, event| matches!(event, Event::Ended { job, ending: Ending::Cancelled, .. } if job.in_flight),
        ),
        Situation::new("the device fails a request", |_, event| {
            matches!(event, Event::Ended { ending: Ending::Failed(Failure::Backend(_)), .. })
        }),
    ]
}

fn read<'a>(event: &Event<'a>) -> Option<&'a Step> {
    match *event {
        Event::Launched { step, .. } if step.lane == Lane::Read => Some(step),
        _ => None,
    }
}

pub(super) struct Coverage {
    /// Each situation, and whether it has arisen in the current case.
    situations: Vec<(Situation, bool)>,
    summary: Summary,
}

impl Coverage {
    pub(super) fn new(required: &[Situation], rules: Vec<Arc<str>>) -> Self {
        let situations = [&built_in()[..], required].concat();
        let summary = Summary {
            opinions: rules.into_iter().map(|name| (name, 0)).collect(),
            situations: situations.iter().map(|Situation(name, _)| (name.clone(), 0)).collect(),
            ..Summary::default()
        };
        Self { situations: situations.into_iter().map(|it| (it, false)).collect(), summary }
    }

    pub(super) fn hear(&mut self, view: &View, event: &Event<'_>) {
        let mut situations = &mut self.situations[..];
        if let Event::Advised(opinion) = event {
            self.summary.opinions.get_mut(opinion.index).into_iter().for_each(|it| it.1 += 1);
            situations = &mut situations[BUILT_IN..];
        }
        for (Situation(_, occurs), has_arisen) in situations {
            *has_arisen = *has_arisen || occurs(view, event);
        }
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
        self.summary.clone()
    }
}
