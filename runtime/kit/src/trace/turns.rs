//! Recognises that a prompt extends the prompt and answer of a request that has ended.
//!
//! Of an ended request only lengths and keyed hashes are kept, and none of those hashes is written.

use std::cmp::Reverse;
use std::collections::{BTreeSet, VecDeque};
use std::iter::successors;
use std::time::Duration;

use itertools::{Itertools, chain};
use laneway_core::Time;

use super::prefixes::{BLOCK, Prefixes};

/// How many of the last tokens of a prompt, or of an answer, the next turn needn't repeat. A chat
/// template may write an answer's opening and its end differently once the answer is history.
const REWRITTEN: usize = 8;

/// An answer that has been moved is known by a phrase of this many tokens. The phrase leaves out
/// the answer's last `STOP` tokens, which may only mark its end.
const PHRASE: usize = 6;
const STOP: usize = 2;

/// The most earlier turns that one prompt is compared with.
const CANDIDATES: usize = 16;

/// The most bytes that remembered turns may take. The oldest are forgotten first.
const MEMORY: usize = 16 << 20;

/// The requests that have ended most recently.
#[derive(Default)]
pub(super) struct Turns {
    turns: VecDeque<Turn>,
    /// How many turns have been forgotten, which is the serial number of the first of `turns`.
    forgotten: usize,
    index: BTreeSet<(Stem, usize)>,
    bytes: usize,
}

/// How a prompt follows an earlier turn.
pub(super) struct Sequel {
    /// The name under which the earlier turn was remembered.
    pub(super) name: u64,
    pub(super) after: Duration,
    /// How many tokens the prompt repeats, unless that is all of a finished turn.
    pub(super) kept: Option<usize>,
}

struct Turn {
    name: u64,
    ended: Time,
    prompt: usize,
    length: usize,
    is_finished: bool,
    /// The starts by which the index finds the turn: most of its prompt, and most of its answer
    /// too.
    stems: [Stem; 2],
    /// Lengths at which a later prompt may part from the turn, in order, with the hash of the
    /// tokens up to each.
    marks: Box<[(usize, u64)]>,
    /// The length and the hash of a phrase near the end of the answer.
    phrase: Option<(usize, u64)>,
    conversation: Option<u64>,
    /// Whether the answer calls a tool, and no request has followed it yet.
    awaits_tool: bool,
}

/// The start of some request's tokens. The fields' order puts together the stems of one tenant that
/// end in the same block, so that a prompt needs only one look-up for each of its blocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Stem {
    tenant: u64,
    whole_blocks: u64,
    length: usize,
    hash: u64,
}

impl Stem {
    fn of(tokens: &Prefixes, tenant: u64, length: usize) -> Self {
        let whole_blocks = tokens.start(length / BLOCK * BLOCK);
        Self { tenant, whole_blocks, length, hash: tokens.start(length) }
    }
}

impl Turns {
    /// Remembers a request that finished or was cancelled at `ended`.
    pub(super) fn remember(
        &mut self,
        name: u64,
        tokens: &Prefixes,
        ended: Time,
        is_finished: bool,
        awaits_tool: bool,
    ) {
        let (prompt, length) = (tokens.prompt(), tokens.length());
        let answer = length - prompt;
        let stem = prompt.saturating_sub(REWRITTEN).max(prompt.min(REWRITTEN));
        let most = length - REWRITTEN.min(answer / 2);
        let blocks = (prompt.next_multiple_of(BLOCK)..most).step_by(BLOCK);
        let marks = chain!(stem..=prompt, blocks, most..=length).dedup();
        let phrase =
            (length.saturating_sub(STOP + PHRASE).max(prompt))..length.saturating_sub(STOP);
        let tenant = tokens.hash(&tokens.request().tenant);
        let turn = Turn {
            name,
            ended,
            prompt,
            length,
            is_finished,
            stems: [stem, most].map(|length| Stem::of(tokens, tenant, length)),
            marks: marks.map(|length| (length, tokens.start(length))).collect(),
            // A shorter phrase could be in any prompt.
            phrase: (phrase.len() >= PHRASE / 2).then(|| (phrase.len(), tokens.phrase(phrase))),
            conversation: conversation(tokens),
            awaits_tool,
        };
        self.index.extend(turn.stems.map(|stem| (stem, self.forgotten + self.turns.len())));
        self.bytes += turn.bytes();
        self.turns.push_back(turn);
        while self.bytes > MEMORY
            && let Some(oldest) = self.turns.pop_front()
        {
            oldest.stems.iter().for_each(|&stem| _ = self.index.remove(&(stem, self.forgotten)));
            (self.bytes, self.forgotten) = (self.bytes - oldest.bytes(), self.forgotten + 1);
        }
    }

    /// The turn that a `prompt` which `arrived` then follows, if any. Of several, it is the one of
    /// which the prompt repeats the most, and then the latest.
    pub(super) fn find(&mut self, prompt: &Prefixes, arrived: Time) -> Option<Sequel> {
        let turn = |serial: usize| &self.turns[serial - self.forgotten];
        let candidates = self.begun_by(prompt).take(CANDIDATES);
        let (kept, serial) = candidates
            .map(|serial| (turn(serial).kept_by(prompt), serial))
            .sorted_unstable_by_key(|&found| Reverse(found))
            .dedup()
            .find(|&(kept, serial)| turn(serial).is_followed_by(prompt, kept))?;
        let turn = &mut self.turns[serial - self.forgotten];
        turn.awaits_tool = false;
        let kept = (!turn.is_finished || kept < turn.length).then_some(kept);
        Some(Sequel { name: turn.name, after: arrived - turn.ended, kept })
    }

    /// The serial numbers of the turns that have a stem with which `prompt` begins: the longest
    /// stems first, and of equal ones the latest.
    fn begun_by(&self, prompt: &Prefixes) -> impl Iterator<Item = usize> {
        let tenant = prompt.hash(&prompt.request().tenant);
        let lengths = (0..=prompt.prompt() / BLOCK).rev().flat_map(move |block| {
            let least = Stem { hash: 0, ..Stem::of(prompt, tenant, block * BLOCK) };
            let longest_below = move |length| {
                let mut stems = self.index.range((least, 0)..(Stem { length, ..least }, 0));
                stems.next_back().map(|(stem, _)| stem.length)
            };
            successors(longest_below(prompt.prompt() + 1), move |&length| longest_below(length))
        });
        lengths.flat_map(move |length| {
            let stem = Stem::of(prompt, tenant, length);
            // Take few of each, so that many copies of this very prompt don't hide its earlier
            // turn.
            let turns = self.index.range((stem, 0)..=(stem, usize::MAX)).rev();
            turns.map(|&(_, serial)| serial).take(CANDIDATES / 4)
        })
    }
}

impl Turn {
    /// How many of the turn's tokens `prompt` begins with, rounded down to a mark.
    fn kept_by(&self, prompt: &Prefixes) -> usize {
        let is_kept =
            |&(length, hash): &_| length <= prompt.prompt() && prompt.start(length) == hash;
        self.marks[..self.marks.partition_point(is_kept)].last().map_or(0, |&(length, _)| length)
    }

    /// Whether `prompt`, which begins with `kept` of the turn's tokens, is a later turn. If those
    /// include none of the answer, the two might only share a system prompt and ask short
    /// questions, so some other sign is needed.
    fn is_followed_by(&self, prompt: &Prefixes, kept: usize) -> bool {
        let is_same_conversation =
            || self.conversation.is_some_and(|it| Some(it) == conversation(prompt));
        let quotes_answer = |(length, hash)| {
            let ends = kept + length..=prompt.prompt().min(self.length + BLOCK);
            ends.into_iter().any(|end| prompt.phrase(end - length..end) == hash)
        };
        prompt.prompt() > self.prompt
            && (kept > self.prompt
                || self.awaits_tool
                || is_same_conversation()
                || self.phrase.is_some_and(quotes_answer))
    }

    /// The turn's memory. The nodes of the index are at least half full.
    fn bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&*self.marks) + 2 * size_of::<[(Stem, usize); 2]>()
    }
}

fn conversation(tokens: &Prefixes) -> Option<u64> {
    tokens.request().conversation.as_ref().map(|name| tokens.hash(name))
}

#[cfg(test)]
mod tests {
    use std::hash::RandomState;

    use laneway_core::Request;

    use super::*;

    #[test]
    fn the_oldest_turns_are_forgotten() {
        let (key, mut turns) = (RandomState::new(), Turns::default());
        let tokens = |ids: &[u32]| Prefixes::new(&key, Request::new(ids).into());
        for name in 0..60_000 {
            let mut turn = tokens(&[name]);
            turn.extend([7]);
            turns.remember(name.into(), &turn, Time::ZERO, true, false);
        }
        assert!(turns.bytes <= MEMORY && turns.index.len() == 2 * turns.turns.len());
        let mut followed = |name| turns.find(&tokens(&[name, 7, 8]), Time::ZERO).map(|it| it.name);
        assert_eq!([0, 30_000, 59_999].map(&mut followed), [None, Some(30_000), Some(59_999)]);
    }
}
