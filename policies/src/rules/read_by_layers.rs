//! `read_by_layers`: the whole prompt goes through one layer at a time.

use laneway_core::{Cut, Job, Policy, Question, Questions, Rows, View};

/// Takes all of a prompt through each layer before the next, so that each absent expert goes up once
/// for the prompt and not once for each chunk. In text: `read_by_layers` or
/// `read_by_layers(gain: 1.05)`.
///
/// The read borrows room for two layers' experts, so the link fills one half while the other is
/// computed on. Its steps are slices within the limit, and it can give way or be parked after any.
/// The rule has no opinion where the expert cache can't lend that room, or no carry is free.
///
/// Good for long prompts where experts stream from host memory. Without a `gain` it does badly for
/// short ones, which would have moved only the experts that they route to.
pub fn read_by_layers() -> ReadByLayers {
    ReadByLayers { gain: None }
}

/// The rule that [`read_by_layers`] makes.
#[derive(Clone, Copy, Debug)]
pub struct ReadByLayers {
    gain: Option<f64>,
}

impl ReadByLayers {
    /// Leaves a prompt to be read in chunks, unless the back end's cost model has it go at least
    /// this many times as fast by layers.
    #[must_use]
    pub fn gain(self, gain: f64) -> Self {
        Self { gain: Some(gain) }
    }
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
