//! `batch_alike`: keeps a long prompt from joining, and so delaying, a short prompt's step.

use derive_setters::Setters;
use laneway_core::{Draft, Job, Lane, Phase, Policy, Question, Questions, View, Work};

/// Keeps a prompt out of a step if it takes more than `ratio` times as long to read as the step's
/// first prompt. In text: `batch_alike(ratio: 4)`.
///
/// Without this rule, any prompt that fits joins the step. With it, short prompts get their first
/// token sooner, and still share steps with each other. It does badly for throughput, because there
/// are more steps and each has a fixed cost.
pub fn batch_alike() -> BatchAlike {
    BatchAlike { ratio: 4.0 }
}

/// The rule that [`batch_alike`] makes.
#[derive(Clone, Copy, Debug, Setters)]
pub struct BatchAlike {
    /// A prompt joins a step only if it takes at most `ratio` times as long to read as the step's
    /// first prompt. The default is 4.
    ratio: f64,
}

impl Policy for BatchAlike {
    fn name(&self) -> String {
        format!("batch_alike(ratio: {})", self.ratio)
    }

    fn answers(&self) -> Questions {
        Question::Join.into()
    }

    fn join(&self, view: &View, job: &Job, draft: &Draft<'_>) -> Option<bool> {
        let primary = draft.primary().filter(|_| job.phase == Phase::Reading)?;
        let alone = |job: &Job| {
            let work =
                Work::through(draft.work.layers).with_rows_of(job, job.read..job.length(), true);
            view.predict(Lane::Read, &work).as_secs_f64()
        };
        Some(alone(job) <= self.ratio * alone(primary))
    }
}
