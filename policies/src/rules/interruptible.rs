//! `interruptible`: keeps a read's steps short, so that the read can be interrupted between them.

use std::time::Duration;

use laneway_core::{Draft, Limit, Policy, Question, Questions, View};

/// Limits each step of a read to the time `every`, by taking the chunk through a few layers at a
/// time. In text: `interruptible(every: 500ms)`.
///
/// A read can give way or be cancelled only between steps. Slicing a chunk by layers makes more
/// steps without loading any weights more often. If the back end can't slice a chunk by layers, the
/// rule leaves it whole.
///
/// Good for large chunks or slow devices. It does badly if a single layer takes longer than
/// `every`: the chunk is then sliced by rows too, and each slice loads the layer's weights again.
/// The scheduler stops slicing where that would [gain too little](Limit::time), so a step can still
/// take longer than `every`.
pub fn interruptible(every: Duration) -> Interruptible {
    Interruptible { every }
}

/// The rule that [`interruptible`] makes.
#[derive(Clone, Copy, Debug)]
pub struct Interruptible {
    every: Duration,
}

impl Policy for Interruptible {
    fn name(&self) -> String {
        format!("interruptible(every: {:?})", self.every)
    }

    fn answers(&self) -> Questions {
        Question::Limit.into()
    }

    fn limit(&self, _: &View, draft: &Draft<'_>) -> Option<Limit> {
        draft.by_layers.then_some(Limit::time(self.every))
    }
}
