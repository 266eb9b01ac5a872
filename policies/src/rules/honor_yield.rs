//! `honor_yield`: lets a caller ask its own read to give way.

use laneway_core::{Job, Occasion, Pause, Policy, Question, Questions, View};

/// Lets a caller ask its read to give way to the next prompt. In text: `honor_yield`.
///
/// Without this rule, the caller's request to yield is logged and ignored. Good where the caller
/// knows best, as when a user has moved on from a document. It does nothing for callers that don't
/// ask.
pub fn honor_yield() -> HonorYield {
    HonorYield(())
}

/// The rule that [`honor_yield`] makes.
#[derive(Clone, Copy, Debug)]
pub struct HonorYield(());

impl Policy for HonorYield {
    fn name(&self) -> String {
        "honor_yield".into()
    }

    fn answers(&self) -> Questions {
        Question::Pause.into()
    }

    fn pause(&self, _: &View, _: &Job, occasion: Occasion<'_>) -> Option<Pause> {
        matches!(occasion, Occasion::Yield).then_some(Pause::GiveWay)
    }
}
