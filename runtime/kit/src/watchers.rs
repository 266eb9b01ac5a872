//! The logs and timelines of a replay. Unlike other observers, they are told which of the trace's
//! rows each request is, and they hear of the rows that never reach the scheduler.

use std::sync::Arc;

use laneway_core::{Ending, Event, Request, Scheduler, Time, Tokens, View};
use laneway_engine::Builder;

use crate::requests::RequestLog;
use crate::timeline::Timeline;

/// What a trace says of one request.
#[derive(Clone, Debug)]
pub(crate) struct TraceRow {
    pub(crate) id: u64,
    pub(crate) prompt: Tokens,
    pub(crate) answer: Tokens,
    /// The request's other fields, such as its tenant and priority.
    pub(crate) template: Option<Arc<Request>>,
}

impl TraceRow {
    pub(crate) fn tenant(&self) -> Option<String> {
        self.template.as_ref()?.tenant.as_deref().map(String::from)
    }

    pub(crate) fn priority(&self) -> i32 {
        self.template.as_ref().map_or(0, |request| request.priority)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Watchers {
    pub(crate) log: Option<RequestLog>,
    pub(crate) timeline: Option<Timeline>,
    pub(crate) simulated: bool,
}

impl Watchers {
    /// Has the engine tell the watchers what happens. With none, it adds nothing.
    pub(crate) fn attach(&self, builder: Builder) -> Builder {
        let builder = self.timeline.iter().cloned().fold(builder, Builder::observer);
        let Some(log) = self.log.clone() else { return builder };
        let builder = match log.explains().then(|| log.clone()) {
            Some(log) => builder.inspector(move |scheduler: &Scheduler| log.inspect(scheduler)),
            None => builder,
        };
        builder.observer(move |view: &View, event: &Event<'_>| log.observe(view, event))
    }

    /// Records that the replay begins.
    pub(crate) fn start(&self, now: Time) {
        self.log.iter().for_each(|log| log.start(now, self.simulated));
        self.timeline.iter().for_each(|timeline| timeline.start(now));
    }

    /// Records that the engine has taken a request. The engine numbers requests in this order.
    pub(crate) fn submitted(&self, row: TraceRow) {
        self.timeline.iter().for_each(|timeline| timeline.submitted(row.id));
        if let Some(log) = &self.log {
            log.submitted(row);
        }
    }

    /// Records that a request ended before it reached the scheduler.
    pub(crate) fn turned_away(&self, row: TraceRow, now: Time, ending: &Ending) {
        self.log.iter().for_each(|log| log.turned_away(&row, now, ending));
    }
}
