//! `batch_alike`: a short prompt doesn't wait for a long one in the same step.

use laneway_core::{Draft, Job, Lane, Phase, Policy, Question, Questions, View, Work};

/// Keeps a prompt out of another's step if it takes more than `ratio` times as long to read. In
/// text: `batch_alike(ratio: 4)`.
///
/// Without it, any prompt that fits joins. Good for the first token of short prompts, which still
/// share steps with each other. It does badly for throughput, by the fixed cost of the extra steps.
pub fn batch_alike() -> BatchAlike {
    BatchAlike { ratio: 4.0 }
}

/// The rule that [`batch_alike`] makes.
#[derive(Clone, Copy, Debug)]
pub struct BatchAlike {
    ratio: f64,
}

impl BatchAlike {
    /// How many times as long as the step's lead a prompt may take. The default is 4.
    #[must_use]
    pub fn ratio(self, ratio: f64) -> Self {
        Self { ratio }
    }
}

impl Policy for BatchAlike {
    fn name(&self) -> String {
        format!("batch_alike(ratio: {})", self.ratio)
    }

    fn answers(&self) -> Questions {
        Question::Join.into()
    }

    fn join(&self, view: &View, job: &Job, draft: &Draft<'_>) -> Option<bool> {
        let lead = draft.lead().filter(|_| job.phase == Phase::Reading)?;
        let alone = |job: &Job| {
            let work = Work::through(draft.work.layers).with(job.read..job.length(), true);
            view.predict(Lane::Read, &work).as_secs_f64()
        };
        Some(alone(job) <= self.ratio * alone(lead))
    }
}
