//! One request's row: what it was, and the spans of its life.

use std::fmt::Write;
use std::time::Duration;

use laneway_core::{Ending, Job, RequestId, Time, Tokens};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// Its read has not begun.
    Waiting,
    Reading,
    /// It has begun, and has given way, lost its slot, or is held up by its caller.
    Parked,
    Decoding,
    /// It is a stream, and its next token takes too long.
    Stalled,
}

impl State {
    pub(super) const ALL: [Self; 5] =
        [Self::Waiting, Self::Reading, Self::Parked, Self::Decoding, Self::Stalled];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Reading => "reading",
            Self::Parked => "parked",
            Self::Decoding => "decoding",
            Self::Stalled => "stalled",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    pub(super) state: State,
    pub(super) start: Time,
    pub(super) end: Time,
}

#[derive(Clone, Debug)]
pub(super) struct Row {
    pub(super) id: RequestId,
    pub(super) prompt: Tokens,
    /// Its tenant and labels, as its caller spelled them.
    pub(super) labels: String,
    /// How it ended, once it has.
    pub(super) outcome: String,
    pub(super) arrived: Time,
    /// They follow each other from its arrival, without gaps.
    pub(super) spans: Vec<Span>,
    /// What it has been doing since the last of them.
    pub(super) state: State,
    pub(super) longest_pause: Duration,
}

impl Row {
    pub(super) fn new(job: &Job) -> Self {
        let mut labels = job.request.tenant.as_deref().unwrap_or_default().to_owned();
        for (name, value) in &job.request.labels {
            let _ = write!(labels, "{}{name}={value}", if labels.is_empty() { "" } else { ", " });
        }
        Self {
            id: job.id,
            prompt: job.prompt,
            labels,
            outcome: "live".into(),
            arrived: job.arrived,
            spans: Vec::new(),
            state: State::Waiting,
            longest_pause: Duration::ZERO,
        }
    }

    /// Where its last span ends.
    pub(super) fn until(&self) -> Time {
        self.spans.last().map_or(self.arrived, |span| span.end)
    }

    /// Takes its present state up to `now`. A stream is closed at each token, so that is one pause.
    pub(super) fn close(&mut self, now: Time, stall: Duration) {
        let (start, mut state) = (self.until(), self.state);
        if state == State::Decoding {
            self.longest_pause = self.longest_pause.max(now - start);
            state = if now - start > stall { State::Stalled } else { state };
        }
        match self.spans.last_mut() {
            // A token lies between two stalls, so each is a span of its own.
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
