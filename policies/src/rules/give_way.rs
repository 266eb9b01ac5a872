//! `give_way`: interrupts a long read to let a short prompt go first.

use derive_setters::Setters;
use laneway_core::{Job, Occasion, Pause, Policy, Question, Questions, View};

/// Suspends a read between two steps when a waiting prompt is much shorter and has no lower
/// priority. In text: `give_way(ratio: 2, at_most: 2)`.
///
/// A prompt's length here excludes what the prefix cache supplies, and includes the encoder's work
/// on its pictures, counted as tokens. The read later resumes with nothing recomputed. If no slot
/// is free, it lends its own to the short prompt. After giving way `at_most` times, a read gives
/// way only to a higher priority.
///
/// Good for a few chats among long documents, with a firm bound on how often a document is
/// interrupted. It does badly under a steady flow of short prompts, because most of them arrive
/// after the read has already given way `at_most` times.
pub fn give_way() -> GiveWay {
    GiveWay { ratio: 2.0, at_most: 2 }
}

/// The rule that [`give_way`] makes.
#[derive(Clone, Copy, Debug, Setters)]
pub struct GiveWay {
    /// A read gives way only if it is at least `ratio` times as long as the waiting prompt. The
    /// default is 2.
    ratio: f64,
    /// How many times one read may give way. The default is 2.
    at_most: u32,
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
