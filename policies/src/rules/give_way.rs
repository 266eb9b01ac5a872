//! `give_way`: a long read lets a short prompt go first.

use laneway_core::{Job, Occasion, Pause, Policy, Question, Questions, View};

/// Parks a read, at a step boundary, for a waiting prompt that is much shorter and no less urgent.
/// In text: `give_way(ratio: 2, at_most: 2)`.
///
/// Lengths leave out what the prefix cache supplies, and count the encoder's work on pictures as
/// tokens. Nothing is recomputed, and if no slot is free the read lends its own. Once it has given
/// way `at_most` times, it holds the lane against all but a higher priority.
///
/// Good for a few chats among long documents, with a firm bound on what the documents lose. It
/// does badly under a steady flow of short prompts, most of which come after the turns are used up.
pub fn give_way() -> GiveWay {
    GiveWay { ratio: 2.0, at_most: 2 }
}

/// The rule that [`give_way`] makes.
#[derive(Clone, Copy, Debug)]
pub struct GiveWay {
    ratio: f64,
    at_most: u32,
}

impl GiveWay {
    /// The read must be at least this many times as long as the other prompt. The default is 2.
    #[must_use]
    pub fn ratio(self, ratio: f64) -> Self {
        Self { ratio, ..self }
    }

    /// How often one read gives way. The default is 2.
    #[must_use]
    pub fn at_most(self, at_most: u32) -> Self {
        Self { at_most, ..self }
    }
}

impl Policy for GiveWay {
    fn name(&self) -> String {
        format!("give_way(ratio: {}, at_most: {})", self.ratio, self.at_most)
    }

    fn answers(&self) -> Questions {
        Question::Pause.into()
    }

    fn pause(&self, _: &View, read: &Job, occasion: Occasion<'_>) -> Option<Pause> {
        let Occasion::Waiting(other) = occasion else { return None };
        if read.gave_way >= self.at_most {
            return (other.priority <= read.priority).then_some(Pause::Hold);
        }
        let is_short = f64::from(other.effort().0) * self.ratio <= f64::from(read.effort().0);
        (is_short && other.priority >= read.priority).then_some(Pause::GiveWay)
    }
}
