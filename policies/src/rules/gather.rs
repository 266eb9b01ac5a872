//! `gather`: delays a short prompt briefly, so that others can be batched with it.

use std::time::Duration;

use derive_setters::Setters;
use laneway_core::{Draft, Lane, Pace, Phase, Policy, Question, Questions, Tokens, View};

/// Delays a read step until its oldest prompt has waited `wait`, or its prompts total `enough`
/// tokens, or every slot is taken. In text: `gather(wait: 5ms, enough: 512)`.
///
/// Good for a high rate of short prompts, on a device where a small step costs almost as much as a
/// full one. It does badly in light traffic, where every short prompt is delayed and no other
/// comes.
pub fn gather(wait: Duration) -> Gather {
    Gather { wait, enough: Tokens(512) }
}

/// The rule that [`gather`] makes.
#[derive(Clone, Copy, Debug, Setters)]
pub struct Gather {
    #[setters(skip)]
    wait: Duration,
    /// How many prompt tokens make a step worth running without further delay. The default is 512.
    enough: Tokens,
}

impl Policy for Gather {
    fn name(&self) -> String {
        format!("gather(wait: {:?}, enough: {})", self.wait, self.enough.0)
    }

    fn answers(&self) -> Questions {
        Question::Pace.into()
    }

    fn pace(&self, view: &View, draft: &Draft<'_>) -> Option<Pace> {
        if draft.lane != Lane::Read || draft.primary()?.has_run || view.free_slots() == 0 {
            return None;
        }
        let prompts = draft.jobs.iter().chain(&draft.followers);
        let prompts = prompts.filter(|job| job.phase == Phase::Reading);
        let tokens: Tokens = prompts.clone().map(|job| job.remaining()).sum();
        let until = prompts.map(|job| job.arrived).min()? + self.wait;
        (tokens < self.enough && view.now() < until).then_some(Pace::Until(until))
    }
}
