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
    /// The request has just arrived, and is not in the queue yet. A rule that bounds the queue
    /// refuses it now.
    Arriving,
    /// The request waits for its first slot.
    Waiting,
    /// The request has a slot and pages for its whole prompt. It is being read (prefilled), or
    /// waits for the read lane.
    Reading,
    /// The request has a slot, and generates tokens.
    Decoding,
    /// The request has lost its slot. It keeps its pages, and waits for another slot.
    Parked,
    /// The request has lost its slot and its pages, and waits to be read again.
    Preempted,
    /// The request has ended.
    Ended,
}

/// A request, and how far it has come.
// The fields are ordered for the processor's cache: those that rules rank by fill the first cache
// line, and those that a step needs fill the second.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[repr(C, align(64))]
pub struct Job {
    /// The request's id. Requests that were submitted later have larger ids.
    pub id: RequestId,
    /// When the request reached the program that embeds the engine, which may be well before it was
    /// [`submitted`](Self::submitted).
    pub arrived: Time,
    /// The device time that the request has used: its share, by rows, of each step that it was in.
    pub service: Duration,
    /// The request's priority.
    pub priority: i32,
    /// The length of the prompt.
    pub prompt: Tokens,
    /// How many tokens the prefix cache supplies. While the request waits, this is as of when it
    /// began to wait; [`View::cached`](crate::View::cached) looks again.
    pub cached: Tokens,
    /// How many tokens have been read, including the cached ones. Rows that have been through only
    /// some of the layers count in proportion.
    pub read: Tokens,
    /// How many tokens the answer has so far.
    pub generated: Tokens,
    /// How often a later arrival has overtaken the request since it last made progress. In the
    /// queue, this counts only while the request is the earliest that waits, or the earliest that
    /// no rule defers.
    pub passed_over: u32,
    /// Where the request stands.
    pub phase: Phase,
    /// Whether the caller has stopped taking the request's tokens.
    pub stalled: bool,
    /// Whether the request is in a step that has not reached its fence.
    pub in_flight: bool,
    /// Whether any of the request has been computed: in its own rows, or in pages that another
    /// request filled for it while it had a slot.
    pub has_run: bool,
    /// The work that the request's pictures still need from the encoder, as the number of tokens
    /// that take as long to read. Tiles that are cached need none.
    pub unencoded: Tokens,
    /// The slot that the request holds, if it is running.
    pub slot: Option<SlotId>,
    /// What was submitted.
    pub request: Arc<Request>,
    pub(crate) answer: Arc<Vec<TokenId>>,
    /// A copy of the answer's last token, which saves a decode step a miss in the processor's
    /// cache.
    pub(crate) latest: TokenId,
    /// The longest that the answer can get: `max_tokens`, or less if the context or the KV pool is
    /// too small.
    pub most_allowed: Tokens,
    pub(crate) sequence: Sequence,
    /// When the request reached the scheduler.
    pub submitted: Time,
    /// When the request got its first token.
    pub first_token: Option<Time>,
    /// When the request got its latest token.
    pub last_token: Option<Time>,
    /// The time between the request's two latest sampling steps, leaving out any time that it was
    /// parked or stalled. `None` for a first token, and for the first after a preemption.
    pub pause: Option<Duration>,
    /// How long the caller waited between the request's two latest sampling steps, including any
    /// time that it was parked or preempted. After a stall, this counts from when the caller took
    /// tokens again. `None` for a first token.
    pub gap: Option<Duration>,
    /// How many tokens the request's latest sampling step gave it: one, plus the guesses that were
    /// right.
    pub run: Tokens,
    /// How often the request has been preempted.
    pub preemptions: u32,
    /// How often the request's read has let another go first.
    pub gave_way: u32,
    /// The first tool that the answer calls. It is known only once the answer has finished, so
    /// [`Policy::retain`](crate::Policy::retain) and [`Event::Ended`](crate::Event::Ended) see it.
    pub tool: Option<Arc<str>>,

    /// The prompt's rows that have yet to be scored. A preemption doesn't set this back, because
    /// the caller's side keeps the scores so far.
    pub(crate) unscored: Range<Tokens>,
    pub(crate) tiles: Tiles,
    /// The most tokens that the request had read when it was preempted. Reading them again doesn't
    /// count as progress, so it doesn't reset `passed_over`.
    pub(crate) lost: Tokens,
    pub(crate) attempt: Attempt,
    /// Whether the caller has asked the read to yield, a rule has agreed, and the read has yet to
    /// give way.
    pub(crate) yielding: bool,
    /// When the stream's current pause began, which [`pause`](Self::pause) counts from.
    pub(crate) pausing_since: Option<Time>,
    /// When the caller began to wait for the next token, which [`gap`](Self::gap) counts from.
    pub(crate) awaited_since: Option<Time>,
    /// When the policy is next asked whether to admit the request. The wait queue sets this.
    pub(crate) review: Option<Time>,
}

/// How far the current attempt at reading a request has come. A preemption starts a new attempt.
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
            unscored: request.scored_rows(),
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
            tool: None,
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

    /// The length of the prompt and the answer so far.
    pub fn length(&self) -> Tokens {
        self.prompt + self.generated
    }

    /// How many of the request's tokens the prefix cache doesn't supply.
    pub fn uncached(&self) -> Tokens {
        self.length() - self.cached
    }

    /// The whole size of the request's read, done or not: its [`uncached`](Self::uncached) tokens,
    /// and the encoder's work in tokens of text.
    pub fn effort(&self) -> Tokens {
        self.uncached() + self.tiles.done() + self.unencoded
    }

    /// The progress to report to the caller. The encoder's work counts in proportion, so that
    /// progress moves while pictures are being encoded.
    pub(crate) fn progress(&self) -> Tokens {
        if self.phase != Phase::Reading {
            return self.read;
        }
        let done = self.read - self.cached + self.tiles.done();
        let share = u64::from(done.0) * u64::from(self.uncached().0) / u64::from(self.effort().0);
        self.cached + Tokens(share as u32)
    }

    /// How many tokens must still be read before the next is sampled. For a stream, that is one.
    #[inline]
    pub fn remaining(&self) -> Tokens {
        self.length() - self.read.max(self.cached)
    }

    /// Whether the answer ends, and why, if `token` is its last token so far and its length is then
    /// `generated`.
    #[inline]
    pub(crate) fn finish(&self, token: TokenId, generated: Tokens) -> Option<Finish> {
        let request = &self.request;
        if request.stop_tokens.contains(&token) || request.stop_after == Some(generated) {
            return Some(Finish::Stop);
        }
        (generated >= self.most_allowed).then_some(Finish::Length)
    }

    /// Whether the prompt has pictures.
    pub fn has_pictures(&self) -> bool {
        !self.request.pictures.is_empty()
    }

    /// The KV pages that the request holds, in order of position.
    pub fn pages(&self) -> &[PageId] {
        self.sequence.pages()
    }

    /// The positions that must still be computed before the next token is sampled.
    pub fn unwritten(&self) -> Range<Tokens> {
        self.written()..self.length()
    }

    /// Those of `positions` whose rows have yet to be scored.
    #[inline]
    pub(crate) fn scored_among(&self, positions: &Range<Tokens>) -> Range<Tokens> {
        // A stream has scored its prompt, and its steps shouldn't load another of the job's lines
        // into the processor's cache to find that out.
        if self.phase == Phase::Decoding {
            return Range::default();
        }
        let start = self.unscored.start.max(positions.start);
        let rows = start..self.unscored.end.min(positions.end);
        if rows.is_empty() { Range::default() } else { rows }
    }

    /// The first row that must be computed even if the prefix cache has it: the first that is still
    /// to be scored, or else the last, from which the next token is sampled.
    pub(crate) fn first_with_logits(&self) -> Tokens {
        if self.unscored.is_empty() { self.length() - Tokens(1) } else { self.unscored.start }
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
