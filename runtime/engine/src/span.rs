//! A request's `tracing` span, with a child for each of its waits.

use laneway_core::{Ending, Request, RequestId, Tokens, Wait};
use tracing::field::{Empty, display};
use tracing::{Level, Span};

use crate::meter::ending_name;

/// A request's span. A request has none unless a subscriber wants it.
#[derive(Debug)]
pub(crate) struct RequestSpan {
    wait: Option<(Wait, Span)>,
    span: Span,
    /// Whether the subscriber also wants a child span for each wait. Finding out why a request
    /// waits takes extra questions to the policy.
    pub(crate) has_waits: bool,
}

impl RequestSpan {
    /// Call this where the request is submitted, so that the caller's span becomes the parent.
    pub(crate) fn open(engine: &str, request: &Request) -> Option<Box<Self>> {
        let span = tracing::info_span!(
            "request",
            engine,
            id = Empty,
            tenant = request.tenant.as_deref(),
            priority = request.priority,
            prompt_tokens = request.prompt_len().0,
            cached_tokens = Empty,
            answer_tokens = Empty,
            ending = Empty,
            error = Empty,
        );
        (!span.is_disabled()).then(|| {
            Box::new(Self { wait: None, span, has_waits: tracing::span_enabled!(Level::DEBUG) })
        })
    }

    pub(crate) fn set_id(&self, id: RequestId) {
        self.span.record("id", id.0);
    }

    /// Closes the child span of the last wait and opens one for `wait`, if their fields differ.
    pub(crate) fn set_wait(&mut self, wait: Option<Wait>) {
        let old = self.wait.as_ref().map(|(old, _)| (old.on, &old.rule));
        if old != wait.as_ref().map(|new| (new.on, &new.rule)) {
            self.wait = None;
            self.wait = wait.and_then(|wait| self.child(&wait).map(|span| (wait, span)));
        }
    }

    pub(crate) fn end(&self, ending: &Ending, cached: Tokens, answer: Tokens) {
        let span = &self.span;
        span.record("cached_tokens", cached.0).record("answer_tokens", answer.0);
        span.record("ending", ending_name(ending));
        match ending {
            Ending::Refused(refusal) => span.record("error", display(refusal)),
            Ending::Failed(failure) => span.record("error", display(failure)),
            Ending::Finished(_) | Ending::Cancelled => span,
        };
    }

    /// Opens a wait's span with the request's own subscriber, since the driver's thread may have
    /// another subscriber, or none.
    fn child(&self, wait: &Wait) -> Option<Span> {
        let (on, rule) = (wait.on.name(), wait.rule.as_deref());
        self.span.with_subscriber(|(_, subscriber)| {
            let open = || tracing::debug_span!(parent: &self.span, "wait", on, rule);
            tracing::dispatcher::with_default(subscriber, open)
        })
    }
}
