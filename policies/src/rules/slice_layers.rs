//! `slice_layers`: takes each chunk through the model a fixed number of layers at a time.

use laneway_core::{Cut, Job, Policy, Question, Questions, Rows, View};

/// Makes each chunk as large as the limit allows, and takes it through `layers` layers in each
/// step. In text: `slice_layers(1)`.
///
/// Good where the cost model is too inexact to slice steps by time. It does badly for short
/// prompts, which pay a step's fixed cost many times. A back end that can't keep hidden states
/// between steps ignores the rule, and runs all layers in each step.
pub fn slice_layers(layers: u32) -> SliceLayers {
    SliceLayers { layers }
}

/// The rule that [`slice_layers`] makes.
#[derive(Clone, Copy, Debug)]
pub struct SliceLayers {
    layers: u32,
}

impl Policy for SliceLayers {
    fn name(&self) -> String {
        format!("slice_layers({})", self.layers)
    }

    fn answers(&self) -> Questions {
        Question::Split.into()
    }

    fn split(&self, _: &View, read: &Job, limit: Rows) -> Option<Cut> {
        Some(Cut::rows(limit.min(read.remaining().rows())).layers(self.layers))
    }
}
