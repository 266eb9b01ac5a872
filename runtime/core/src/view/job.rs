//! A request's progress, as the scheduler keeps it and policies see it.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use crate::memory::Sequence;
use crate::scheduler::Tiles;
use crate::{Finish, PageId, Request, RequestId, SlotId, Time, TokenId, Tokens};

/// Where a request stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Phase {
    /// It has just come, and is not in the queue yet. A rule that bounds the queue refuses it now.
    Arriving,
    /// It waits for its first slot.
    Waiting,
    /// It has a slot and pages for its whole prompt, and is being read or waits for the read lane.
    Reading,
    /// It has a slot, and is a stream.
    Decoding,
    /// It has lost its slot, and waits for another with its pages.
    Parked,
    /// It has lost its slot and its pages, and waits to be read again.
    Preempted,
    /// It is over.
    Ended,
}

/// A request, and how far it has come.
// What rules rank by fills its first cache line, and what a step needs its second.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[repr(C, align(64))]
pub struct Job {
    /// Its name. Those that were submitted later have larger ids.
    pub id: RequestId,
    /// When it reached the host, which may be well before it was [`submitted`](Self::submitted).
    pub arrived: Time,
    /// Its share, by rows, of the time of the steps that it was in.
    pub service: Duration,
    /// The request's priority.
    pub priority: i32,
    /// The length of its prompt.
    pub prompt: Tokens,
    /// How much of it the prefix cache supplies. While it waits, this is as of when it began to;
    /// [`View::cached`](crate::View::cached) looks again.
    pub cached: Tokens,
    /// How much of it has been read, the cached part included. Rows that have been through only
    /// some of the layers count in proportion.
    pub read: Tokens,
    /// How long its answer is so far.
    pub generated: Tokens,
    /// How often a later arrival has gone ahead of it since it last got any further. In the queue,
    /// that counts only while it is the first, or the first that no rule defers.
    pub passed_over: u32,
    /// Where it stands.
    pub phase: Phase,
    /// Whether its caller has stopped taking its tokens.
    pub stalled: bool,
    /// Whether it is in a step in flight.
    pub in_flight: bool,
    /// Whether any step has held rows of it, or has filled pages that it shares while it had a slot.
    pub has_run: bool,
    /// The work that its pictures still need from the encoder, as the number of tokens that take
    /// as long to read. Tiles that are cached need none.
    pub unencoded: Tokens,
    /// The slot that it holds.
    pub slot: Option<SlotId>,
    /// What was submitted.
    pub request: Arc<Request>,
    pub(crate) answer: Arc<Vec<TokenId>>,
    /// The last token of its answer, so that a decode step needn't reach for it.
    pub(crate) latest: TokenId,
    /// How long its answer can get.
    pub most_allowed: Tokens,
    pub(crate) sequence: Sequence,
    /// When it reached the scheduler.
    pub submitted: Time,
    /// When it got its first token.
    pub first_token: Option<Time>,
    /// When it got its latest token.
    pub last_token: Option<Time>,
    /// How long it waited for its latest token since the one before, leaving out any time that it
    /// was parked or stalled. A first token has none, nor has the first after a preemption.
    pub pause: Option<Duration>,
    /// How long its caller waited for its latest token since the one before, including any time
    /// that it was parked or preempted. A caller that has stalled it is not waiting, so that gap
    /// counts from when the caller reads on. A first token has none.
    pub gap: Option<Duration>,
    /// How many tokens its latest sampling step gave it: one, plus the guesses that were right.
    pub run: Tokens,
    /// How often it has lost its pages.
    pub preemptions: u32,
    /// How often its read has let another go first.
    pub gave_way: u32,

    pub(crate) tiles: Tiles,
    /// The most that it had read when it was preempted. Reading that again is no progress.
    pub(crate) lost: Tokens,
    pub(crate) attempt: Attempt,
    /// Whether a rule has honoured a yield that it has not made yet.
    pub(crate) yielding: bool,
    /// When its present pause began.
    pub(crate) pausing_since: Option<Time>,
    /// When its caller began to wait for its next token, once it has had its first.
    pub(crate) awaited_since: Option<Time>,
    pub(crate) review: Option<Time>,
}

/// How far one try at reading a request has come. Preemption ends the try.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Attempt {
    Unstarted,
    Running,
    Paused,
    Complete,
}

impl Job {
    pub(crate) fn new(id: RequestId, request: Arc<Request>, most: Tokens, now: Time) -> Self {
        Self {
            id,
            phase: Phase::Arriving,
            priority: request.priority,
            prompt: request.prompt_len(),
            arrived: Time::ZERO + now.since_start().saturating_sub(request.waited),
            request,
            cached: Tokens::ZERO,
            read: Tokens::ZERO,
            generated: Tokens::ZERO,
            most_allowed: most,
            submitted: now,
            first_token: None,
            last_token: None,
            pause: None,
            gap: None,
            service: Duration::ZERO,
            run: Tokens::ZERO,
            preemptions: 0,
            gave_way: 0,
            passed_over: 0,
            has_run: false,
            stalled: false,
            in_flight: false,
            unencoded: Tokens::ZERO,
            slot: None,
            answer: Arc::default(),
            sequence: Sequence::default(),
            tiles: Tiles::default(),
            latest: 0,
            lost: Tokens::ZERO,
            attempt: Attempt::Unstarted,
            yielding: false,
            pausing_since: None,
            awaited_since: None,
            review: None,
        }
    }

    /// Its prompt and its answer so far.
    pub fn length(&self) -> Tokens {
        self.prompt + self.generated
    }

    /// The part of its [`length`](Self::length) that the prefix cache doesn't supply.
    pub fn uncached(&self) -> Tokens {
        self.length() - self.cached
    }

    /// All that its read comes to, done or not: what is [`uncached`](Self::uncached), and the
    /// encoder's work in tokens of text.
    pub fn effort(&self) -> Tokens {
        self.uncached() + self.tiles.done() + self.unencoded
    }

    /// How far to tell its caller that it has come. The encoder's work counts in proportion, so
    /// that a read of pictures is seen to move.
    pub(crate) fn progress(&self) -> Tokens {
        if self.phase != Phase::Reading {
            return self.read;
        }
        let done = self.read - self.cached + self.tiles.done();
        let share = u64::from(done.0) * u64::from(self.uncached().0) / u64::from(self.effort().0);
        self.cached + Tokens(share as u32)
    }

    /// What must still be read before its next token. For a stream, that is one token.
    #[inline]
    pub fn remaining(&self) -> Tokens {
        self.length() - self.read.max(self.cached)
    }

    /// Why the answer is complete, if `token` takes it to a length of `generated` and ends it.
    pub(crate) fn finish(&self, token: TokenId, generated: Tokens) -> Option<Finish> {
        let request = &self.request;
        if request.stop_tokens.contains(&token) || request.stop_after == Some(generated) {
            return Some(Finish::Stop);
        }
        (generated >= self.most_allowed).then_some(Finish::Length)
    }

    /// Whether its prompt has pictures.
    pub fn has_pictures(&self) -> bool {
        !self.request.pictures.is_empty()
    }

    /// The KV pages that it holds, in order of position.
    pub fn pages(&self) -> &[PageId] {
        self.sequence.pages()
    }

    /// The positions that its next token still needs computed.
    pub fn unwritten(&self) -> Range<Tokens> {
        self.written()..self.length()
    }

    pub(crate) fn written(&self) -> Tokens {
        self.sequence.written()
    }

    /// When the request times out, if it has a timeout.
    pub(crate) fn deadline(&self) -> Option<Time> {
        Some(self.arrived + self.request.timeout?)
    }

    /// The ids at `positions`: those in the prompt, and those in the answer.
    pub(crate) fn ids(&self, positions: &Range<Tokens>) -> [&[TokenId]; 2] {
        let Range { start, end } = *positions;
        let in_prompt = start.min(self.prompt).get()..end.min(self.prompt).get();
        let in_answer = (start - self.prompt).get()..(end - self.prompt).get();
        [&self.request.prompt[in_prompt], &self.answer[in_answer]]
    }

    /// The positions of the picture that a cut just before `position` would go through.
    pub(crate) fn picture_across(&self, position: Tokens) -> Option<Range<Tokens>> {
        let pictures = &self.request.pictures;
        let before =
            pictures[..pictures.partition_point(|picture| picture.at < position)].last()?;
        before.is_cut_at(position).then(|| before.positions())
    }
}
