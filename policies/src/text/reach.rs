//! Finding rules that can never be reached.

use laneway_core::Share;

use super::claim::Claim;

/// The most comparisons that the search for unreachable rules may make for one policy. After that,
/// all remaining rules are assumed to be reachable.
const EFFORT: usize = 300_000;

/// A decision on which some rules always have an opinion. Such a rule "settles" the topic, and can
/// leave a later rule on the same topic with nothing to decide.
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
    ToolRetention,
    Snapshots,
}

/// A rule that always has an opinion on `topic` wherever `condition` holds.
#[derive(Clone, Debug)]
pub(super) struct Settler {
    pub(super) topic: Topic,
    pub(super) condition: Claim,
    pub(super) name: String,
}

/// Tracks the rules bound so far, to tell whether they make the next rule unreachable.
#[derive(Debug)]
pub(super) struct Reach {
    settlers: Vec<Settler>,
    /// For each enclosing `or_else`, the range of `settlers` in its earlier alternatives, which are
    /// asked before the next rule is.
    tried_first: Vec<std::ops::Range<usize>>,
    /// Whether any rule so far might mix the streams' rows into a read's step.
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

    /// Records a rule that answers the `share` question, and may answer other than `Share::Beside`.
    pub(super) fn add_mixer(&mut self) {
        self.may_mix = true;
    }

    /// Starts the first alternative of an `or_else`.
    pub(super) fn open(&mut self) {
        self.tried_first.push(self.settlers.len()..self.settlers.len());
    }

    /// Starts the next alternative of the innermost `or_else`, which is asked only if all its
    /// earlier alternatives have no opinion.
    pub(super) fn fall_back(&mut self) {
        if let Some(first) = self.tried_first.last_mut() {
            first.end = self.settlers.len();
        }
    }

    pub(super) fn close(&mut self) {
        self.tried_first.pop();
    }

    /// If earlier rules always have an opinion on `topic` wherever `condition` holds, returns the
    /// name of the last of them. A new rule on that topic, under that condition, would never be
    /// reached.
    pub(super) fn shadow(&mut self, topic: Topic, condition: &Claim) -> Option<&str> {
        self.effort = self.effort.checked_sub(self.settlers.len())?;
        let silences = |&(at, earlier): &(usize, &Settler)| match (earlier.topic, topic) {
            // The first rule with an opinion on how to split a prompt wins.
            (Topic::Split, Topic::Split) => true,
            // For the `share` question the first opinion wins too, but a losing rule may still
            // limit the step. `read_beside` limits any step. `mixed_batch` limits only mixed steps,
            // so after `read_beside` it is useless unless another rule can ask for a mixed step.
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
