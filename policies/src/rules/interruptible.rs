//! `interruptible`: a long read comes up for air.

use std::time::Duration;

use laneway_core::{Draft, Limit, Policy, Question, Questions, View};

use crate::Interval;

/// Ends a read's step at least this often, by taking its chunk through a few layers at a time. In
/// text: `interruptible(every: 500ms)`.
///
/// A read can give way or be cancelled only between steps. Slicing by layers adds such boundaries
/// and no passes over the weights. Where a chunk can't be sliced that way, it is left whole.
///
/// Good for large chunks or slow devices. It does badly if one layer takes longer than `every`:
/// the layer's rows are then sliced too, and each slice reads its weights again. The scheduler
/// stops cutting where that would [gain too little](Limit::time), so steps can outlast `every`.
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
        format!("interruptible(every: {})", Interval::Time(self.every))
    }

    fn answers(&self) -> Questions {
        Question::Limit.into()
    }

    fn limit(&self, _: &View, draft: &Draft<'_>) -> Option<Limit> {
        draft.by_layers.then_some(Limit::time(self.every))
    }
}
