//! `read_by_layers`: takes a whole prompt through one layer at a time, to upload each expert once.

use derive_setters::Setters;
use laneway_core::{Cut, Job, Policy, Question, Questions, Rows, View};

/// Takes the whole prompt through one layer before starting the next. An expert that is not in the
/// expert cache is then uploaded once per prompt instead of once per chunk. In text:
/// `read_by_layers` or `read_by_layers(gain: 1.05)`.
///
/// The read borrows enough of the expert cache for two layers' experts, so that the next layer's
/// are uploaded while this layer is computed. Each step has at most the chunk limit's rows, and the
/// read can give way or be parked after any step. The rule has no opinion if the cache can't lend
/// that much, or if no buffer is free to hold the prompt's hidden states between steps.
///
/// Good for long prompts where experts are uploaded from host memory. Without a `gain` it does
/// badly for short prompts, which would otherwise upload only the experts that they route to.
pub fn read_by_layers() -> ReadByLayers {
    ReadByLayers { gain: None }
}

/// The rule that [`read_by_layers`] makes.
#[derive(Clone, Copy, Debug, Setters)]
pub struct ReadByLayers {
    /// If this is set, a prompt is read by layers only if the back end's cost model predicts that
    /// doing so is at least `gain` times as fast as reading it in chunks.
    #[setters(strip_option)]
    gain: Option<f64>,
}

impl Policy for ReadByLayers {
    fn name(&self) -> String {
        match self.gain {
            Some(gain) => format!("read_by_layers(gain: {gain})"),
            None => "read_by_layers".to_owned(),
        }
    }

    fn answers(&self) -> Questions {
        Question::Split.into()
    }

    fn split(&self, view: &View, read: &Job, limit: Rows) -> Option<Cut> {
        let gain = view.gain_by_layers(read, limit)?;
        self.gain.is_none_or(|least| gain >= least).then(Cut::by_layers)
    }
}
