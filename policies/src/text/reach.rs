//! Finding rules that can never be reached.

use laneway_core::Share;

use super::claim::Claim;

/// How many comparisons are tried for one policy. Whatever is left is taken to be reachable.
const EFFORT: usize = 300_000;

/// Something that a rule can settle, by always having an opinion on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Topic {
    ChunkSize,
    Split,
    Share(Share),
    Yield,
    Order,
    Victim,
    Wait,
    Retention,
}

/// A rule that settles a topic wherever a condition holds.
#[derive(Clone, Debug)]
pub(super) struct Settler {
    pub(super) topic: Topic,
    pub(super) condition: Claim,
    pub(super) name: String,
}

/// The rules that have been written so far.
#[derive(Debug)]
pub(super) struct Reach {
    settlers: Vec<Settler>,
    /// For each `or_else` that the next rule is a fallback of, the settlers that are asked first.
    tried_first: Vec<std::ops::Range<usize>>,
    /// Whether any of them might have the streams ride in a read's step.
    may_mix: bool,
    effort: usize,
}

impl Reach {
    pub(super) fn new() -> Self {
        Self { settlers: Vec::new(), tried_first: Vec::new(), may_mix: false, effort: EFFORT }
    }

    pub(super) fn is_impossible(&mut self, condition: &Claim) -> bool {
        condition.is_impossible(&mut self.effort)
    }

    pub(super) fn add(&mut self, settler: Settler) {
        self.settlers.push(settler);
    }

    /// Notes a rule that answers how a read shares the device, and not always with `Beside`.
    pub(super) fn add_mixer(&mut self) {
        self.may_mix = true;
    }

    /// Starts the first part of an `or_else`.
    pub(super) fn open(&mut self) {
        self.tried_first.push(self.settlers.len()..self.settlers.len());
    }

    /// Starts its next part, which is a fallback of all that came since it opened.
    pub(super) fn fall_back(&mut self) {
        if let Some(first) = self.tried_first.last_mut() {
            first.end = self.settlers.len();
        }
    }

    pub(super) fn close(&mut self) {
        self.tried_first.pop();
    }

    /// An earlier rule, if those before leave no say on `topic` anywhere that `condition` holds.
    pub(super) fn shadow(&mut self, topic: Topic, condition: &Claim) -> Option<&str> {
        self.effort = self.effort.checked_sub(self.settlers.len())?;
        let silences = |&(at, earlier): &(usize, &Settler)| match (earlier.topic, topic) {
            // The first opinion on a split wins.
            (Topic::Split, Topic::Split) => true,
            // So does the first on sharing, but the rules that lose still limit the step:
            // `read_beside` any step, and `mixed_batch` one that another rule has mixed.
            (Topic::Share(Share::Beside), Topic::Share(Share::Mixed)) => !self.may_mix,
            (first, _) => first == topic && self.tried_first.iter().any(|it| it.contains(&at)),
        };
        let earlier: Vec<_> = self.settlers.iter().enumerate().filter(silences).collect();
        let (_, last) = earlier.last()?;
        let elsewhere = earlier.iter().map(|(_, earlier)| earlier.condition.clone().negated());
        let has_a_say = Claim::all(elsewhere.chain([condition.clone()]));
        has_a_say.is_impossible(&mut self.effort).then_some(&last.name)
    }
}
