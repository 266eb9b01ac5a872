//! `batch_by`: batches together only requests that have the same label or variant.

use std::sync::Arc;

use laneway_core::{Draft, Job, Phase, Policy, Purpose, Question, Questions, View};

/// Lets requests share a step only if they have the same value of `label`, or all lack it. In text:
/// `batch_by("adapter")`.
///
/// Requests with the same value form a group. The groups decode round-robin, provided that this
/// rule is written before any other that orders streams. Streams of a different group from the
/// prompt being read can't join its step, and decode after it.
///
/// Good for a back end that runs one adapter at a time. It does badly with many groups, because
/// each group adds one step to every other group's pause.
pub fn batch_by(label: impl Into<Arc<str>>) -> BatchBy {
    BatchBy { label: Some(label.into()) }
}

/// Lets requests share a step only if they have the same variant. This is [`batch_by`] with the
/// variant in place of a label. In text: `batch_by(variant)`.
pub fn batch_by_variant() -> BatchBy {
    BatchBy { label: None }
}

/// The rule that [`batch_by`] makes.
#[derive(Clone, Debug)]
pub struct BatchBy {
    label: Option<Arc<str>>,
}

impl BatchBy {
    fn kind<'a>(&self, job: &'a Job) -> Option<&'a Arc<str>> {
        match &self.label {
            Some(label) => job.request.labels.get(label),
            None => job.request.variant.as_ref(),
        }
    }
}

impl Policy for BatchBy {
    fn name(&self) -> String {
        match &self.label {
            Some(label) => format!("batch_by({label:?})"),
            None => "batch_by(variant)".into(),
        }
    }

    fn answers(&self) -> Questions {
        [Question::Join, Question::Rank].into()
    }

    fn join(&self, _: &View, job: &Job, draft: &Draft<'_>) -> Option<bool> {
        Some(self.kind(job) == self.kind(draft.primary()?))
    }

    // Ranks streams by the time of their latest token. The stream that has waited longest comes
    // first in the step, and `join` then admits only its group, so the groups rotate.
    fn rank(&self, _: &View, job: &Job, purpose: Purpose) -> Option<f64> {
        let is_stream = purpose == Purpose::Serve && job.phase == Phase::Decoding;
        job.last_token.filter(|_| is_stream).map(|last| last.0 as f64)
    }
}
