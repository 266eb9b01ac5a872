//! `batch_by`: only requests of one kind share a step.

use std::sync::Arc;

use laneway_core::{Draft, Job, Phase, Policy, Purpose, Question, Questions, View};

/// Lets requests share a step only if they have the same value of `label`, or all lack it. In text:
/// `batch_by("adapter")`.
///
/// The kinds take turns to decode, provided that this is written before any other rule that orders
/// streams. Good for a back end that runs one adapter at a time. It does badly with many kinds,
/// each of which slows the others by a step. Streams that can't ride in a read's step take a turn
/// after it.
pub fn batch_by(label: impl Into<Arc<str>>) -> BatchBy {
    BatchBy { label: Some(label.into()) }
}

/// Like [`batch_by`], with the request's variant for a label. In text: `batch_by(variant)`.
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
        Some(self.kind(job) == self.kind(draft.lead()?))
    }

    // The stream that has waited longest leads the step, and so its kind has the turn.
    fn rank(&self, _: &View, job: &Job, purpose: Purpose) -> Option<f64> {
        let is_stream = purpose == Purpose::Serve && job.phase == Phase::Decoding;
        job.last_token.filter(|_| is_stream).map(|last| last.0 as f64)
    }
}
