//! `read_by_layers`: a chunk goes through the model a few layers at a time.

use laneway_core::{Cut, Job, Policy, Question, Questions, Rows, View};

/// Makes each chunk as large as the limit allows, and takes it through `layers` layers in each
/// step. In text: `read_by_layers(1)`.
///
/// Good where experts stream from host memory: a prompt that fits one chunk uploads each expert
/// once, and its steps are still short. It does badly for short prompts, which pay a step's fixed
/// cost many times. A back end without carries runs all layers in each step regardless.
pub fn read_by_layers(layers: u32) -> ReadByLayers {
    ReadByLayers { layers }
}

/// The rule that [`read_by_layers`] makes.
#[derive(Clone, Copy, Debug)]
pub struct ReadByLayers {
    layers: u32,
}

impl Policy for ReadByLayers {
    fn name(&self) -> String {
        format!("read_by_layers({})", self.layers)
    }

    fn answers(&self) -> Questions {
        Question::Split.into()
    }

    fn split(&self, _: &View, read: &Job, limit: Rows) -> Option<Cut> {
        Some(Cut::rows(limit.min(read.remaining().rows())).layers(self.layers))
    }
}
