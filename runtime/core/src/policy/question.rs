//! Names for the methods of a [`Policy`](crate::Policy), and sets of them.

/// One of the methods of a [`Policy`](crate::Policy).
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display, strum::VariantArray,
)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is the method of the same name")]
pub enum Question {
    Admit,
    Rank,
    Displace,
    Retain,
    Snapshot,
    Join,
    Limit,
    Pace,
    Share,
    Split,
    Pause,
    Reserve,
    Observe,
}

impl Question {
    /// Every question, in the order of the methods.
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;
}

/// A set of questions.
///
/// ```
/// use laneway_core::{Question, Questions};
///
/// let answers = Questions::from([Question::Rank, Question::Observe]);
/// assert!(answers.contains(Question::Rank) && !answers.contains(Question::Admit));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Questions(u32);

impl Questions {
    /// No question.
    pub const NONE: Self = Self(0);
    /// Every question.
    pub const ALL: Self = Self(u32::MAX);

    /// Whether `question` is in the set.
    pub fn contains(self, question: Question) -> bool {
        self.0 & Self::from(question).0 != 0
    }

    /// The questions that are in this set or in `others`.
    #[must_use]
    pub fn union(self, others: impl Into<Self>) -> Self {
        Self(self.0 | others.into().0)
    }

    /// Each question in the set.
    pub fn iter(self) -> impl Iterator<Item = Question> {
        Question::ALL.iter().copied().filter(move |&question| self.contains(question))
    }
}

impl From<Question> for Questions {
    fn from(question: Question) -> Self {
        Self(1 << question as u32)
    }
}

impl<const N: usize> From<[Question; N]> for Questions {
    fn from(questions: [Question; N]) -> Self {
        questions.into_iter().fold(Self::NONE, Self::union)
    }
}
