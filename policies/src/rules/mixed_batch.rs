//! `mixed_batch`: chunked prefill, with decode rows and prompt rows in the same step.

use laneway_core::{Draft, Job, Limit, Policy, Question, Questions, Share, Tokens, View};

/// Puts one decode row for each stream and a chunk of a prompt in the same step, with at most
/// `budget` rows in all. In text: `mixed_batch(budget: 512)`.
///
/// This is the chunked prefill of Sarathi-Serve and vLLM. The streams get their rows first, so
/// prompts wait if there are `budget` streams or more.
///
/// Good where all weights are on the device and a small step is efficient. It does badly where
/// experts are uploaded from host memory, because every step uploads them again.
pub fn mixed_batch(budget: Tokens) -> MixedBatch {
    MixedBatch { budget }
}

/// The rule that [`mixed_batch`] makes.
#[derive(Clone, Copy, Debug)]
pub struct MixedBatch {
    budget: Tokens,
}

impl Policy for MixedBatch {
    fn name(&self) -> String {
        format!("mixed_batch(budget: {})", self.budget.0)
    }

    fn answers(&self) -> Questions {
        [Question::Share, Question::Limit].into()
    }

    fn share(&self, _: &View, _: &Job) -> Option<Share> {
        Some(Share::Mixed)
    }

    fn limit(&self, _: &View, draft: &Draft<'_>) -> Option<Limit> {
        (draft.share == Some(Share::Mixed)).then_some(Limit::rows(self.budget.rows()))
    }
}
