//! One request's row of a timeline: its description, and the spans of time that it spent in each
//! state.

use std::ops::Range;
use std::time::Duration;

use itertools::Itertools;
use laneway_core::{Ending, Job, RequestId, Time, Tokens, View};

#[derive(Clone, Copy, Debug, derive_more::Display, PartialEq, Eq)]
#[display(rename_all = "lowercase")]
pub(super) enum State {
    /// The request's read has not begun.
    Waiting,
    Reading,
    /// The request has begun, but has given way, lost its slot, or is waiting for its caller to
    /// take tokens.
    Parked,
    Decoding,
    /// The request is decoding, and its next token took longer than the timeline's stall threshold.
    Stalled,
}

impl State {
    pub(super) const ALL: [Self; 5] =
        [Self::Waiting, Self::Reading, Self::Parked, Self::Decoding, Self::Stalled];
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    pub(super) state: State,
    pub(super) start: Time,
    pub(super) end: Time,
}

#[derive(Clone, Debug)]
pub(super) struct Row {
    /// The id that the request is shown with.
    pub(super) id: RequestId,
    pub(super) prompt: Tokens,
    /// The request's tenant and labels, as one string for display.
    pub(super) labels: String,
    /// How the request ended, or "live" until it has.
    pub(super) outcome: String,
    pub(super) arrived: Time,
    /// The request's states since its arrival, as consecutive intervals of time with no gaps.
    pub(super) spans: Vec<Span>,
    /// The request's state since the end of the last span.
    pub(super) state: State,
    pub(super) longest_pause: Duration,
    /// Set if the model has recurrent state.
    pub(super) snapshots: Option<Snapshots>,
}

/// A request's use of snapshots of recurrent state.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Snapshots {
    /// The position of the snapshot from which the request's latest read began, or zero.
    pub(super) restored: Tokens,
    pub(super) taken: u32,
}

impl Row {
    pub(super) fn new(id: RequestId, view: &View, job: &Job) -> Self {
        let tenant = job.request.tenant.iter().filter(|it| !it.is_empty()).map(|it| it.to_string());
        let labels = job.request.labels.iter().map(|(name, value)| format!("{name}={value}"));
        Self {
            id,
            prompt: job.prompt,
            labels: tenant.chain(labels).join(", "),
            outcome: "live".into(),
            arrived: job.arrived,
            spans: Vec::new(),
            state: State::Waiting,
            longest_pause: Duration::ZERO,
            snapshots: view.capabilities().recurrence.map(|_| Snapshots::default()),
        }
    }

    /// The time at which the last of the request's `spans`, its periods in one state, ends. With
    /// none, it is the request's arrival.
    pub(super) fn until(&self) -> Time {
        self.spans.last().map_or(self.arrived, |span| span.end)
    }

    /// The spans that overlap `window`.
    pub(super) fn spans_in(&self, window: &Range<Time>) -> impl Iterator<Item = &Span> + use<'_> {
        let Range { start, end } = *window;
        self.spans.iter().filter(move |span| span.start < end && span.end > start)
    }

    /// Records the current state as lasting until `now`. For a stream this is called at each token,
    /// so the time since the last call is one pause.
    pub(super) fn close(&mut self, now: Time, stall: Duration) {
        let (start, mut state) = (self.until(), self.state);
        if state == State::Decoding {
            self.longest_pause = self.longest_pause.max(now - start);
            state = if now - start > stall { State::Stalled } else { state };
        }
        match self.spans.last_mut() {
            // Merge with the previous span of the same state. Stalls stay separate, because a token
            // came between them.
            Some(last) if last.state == state && state != State::Stalled => last.end = now,
            _ if now > start => self.spans.push(Span { state, start, end: now }),
            _ => {}
        }
    }

    pub(super) fn end(&mut self, job: &Job, ending: &Ending) {
        self.spans.shrink_to_fit();
        self.outcome = match ending {
            Ending::Finished(_) => format!("finished with {}", job.generated),
            Ending::Cancelled => format!("cancelled after {}", job.generated),
            Ending::Refused(refusal) => format!("refused: {refusal}"),
            Ending::Failed(failure) => format!("failed: {failure}"),
        };
    }
}
