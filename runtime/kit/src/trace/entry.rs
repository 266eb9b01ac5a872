//! One request of a trace, and the random prompt that is generated in place of its text.

use std::cmp::Ordering;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use laneway_core::{Capabilities, Picture, Refusal, Request, Rows, TokenId, Tokens};

use super::Notes;
use super::agenda::History;
use super::links::Link;
use crate::watchers::TraceRow;

pub(super) const MOST_PICTURES: u32 = 10_000;

/// The prompt positions of a picture whose size the trace doesn't give: 24 by 24 patches, as in
/// LLaVA.
const PICTURE: u32 = 576;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Entry {
    pub(super) id: Id,
    pub(super) at: Duration,
    /// The order among requests with the same arrival time, if the trace gives one.
    pub(super) rank: u32,
    pub(super) prompt: Tokens,
    pub(super) answer: Tokens,
    /// An id for each block at the start of the prompt. Equal ids give equal tokens, which
    /// reproduces shared prefixes. The rest of the prompt is unique.
    pub(super) blocks: Vec<u64>,
    /// How many pictures of unknown size the prompt begins with.
    pub(super) images: u32,
    pub(super) cancel: Cancel,
    /// What other rows call this one, if they follow it.
    pub(super) name: Option<Arc<str>>,
    /// If set, the request arrives by this link and not at `at`.
    pub(super) follows: Option<Link>,
    /// The request's other fields, such as its tenant, priority and labels.
    pub(super) template: Option<Arc<Request>>,
}

/// An entry's position among the requests as its file lists them, from 0. All ids compare as equal,
/// because the order of a file's rows makes no difference to a replay.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Id(pub(super) u32);

impl PartialEq for Id {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// Gives each of `entries` its position as its id.
pub(super) fn number(entries: &mut [Entry]) {
    entries.iter_mut().zip(0..).for_each(|(entry, id)| entry.id = Id(id));
}

/// When the caller cancels the request, if it does: at whichever of these comes first.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Cancel {
    pub(super) after: Option<Duration>,
    pub(super) after_tokens: Option<u32>,
}

impl Entry {
    pub(super) fn new(at: Duration, prompt: Tokens, answer: Tokens) -> Self {
        Self { at, prompt, answer, ..Self::default() }
    }

    /// The name of the row that this one follows.
    pub(super) fn followed(&self) -> Option<&Arc<str>> {
        self.follows.as_ref().map(|link| &link.name)
    }

    /// The most tokens that the request's caller can get.
    pub(super) fn longest_answer(&self) -> Tokens {
        let cap = self.template.as_ref().and_then(|it| it.max_tokens).unwrap_or(Tokens::MAX);
        self.answer.min(cap).min(self.cancel.after_tokens.map_or(Tokens::MAX, Tokens))
    }

    /// Adds a note for the user if the entry's fields disagree, or if every engine would refuse it.
    pub(super) fn noted(self, line: usize, block: Tokens, notes: &mut Notes) -> Self {
        if self.blocks.len() > self.prompt.get().div_ceil(block.get()) {
            notes.add(line, "the prompt ends before its hash_ids do; the rest are unused");
        }
        if self.template.as_ref().and_then(|it| it.max_tokens).is_some_and(|it| it < self.answer) {
            notes.add(line, "the answer is longer than max_tokens, and so ends there");
        }
        if self.prompt == Tokens::ZERO || self.answer == Tokens::ZERO {
            notes.add(line, "the prompt or the answer has no tokens, so the request is refused");
        }
        self
    }

    /// What a log of requests says of this entry.
    pub(super) fn row(&self) -> TraceRow {
        let Self { id, prompt, answer, .. } = *self;
        TraceRow { id: id.0.into(), prompt, answer, template: self.template.clone() }
    }

    /// Compares by time and then by content, so that the order of a file's rows doesn't matter.
    pub(super) fn order(&self, other: &Self) -> Ordering {
        let key = |it: &Self| (it.at, it.rank, it.prompt, it.answer, it.images);
        let rest = |it: &Self| format!("{:?} {:?}", it.cancel, it.template);
        let by_rest = || if self == other { Ordering::Equal } else { rest(self).cmp(&rest(other)) };
        let [own, others] = [self, other].map(|it| (&it.blocks, &it.name, &it.follows));
        key(self).cmp(&key(other)).then_with(|| own.cmp(&others)).then_with(by_rest)
    }

    /// Builds a request with this entry's lengths. Its prompt begins with what it keeps of
    /// `history`. After that, each block id seeds `block` tokens at its own place, and `seed` gives
    /// the rest.
    pub(super) fn request(
        &self,
        capabilities: &Capabilities,
        block: Tokens,
        seed: u64,
        history: Option<&History>,
    ) -> Result<Request, Refusal> {
        let (prompt, answer, context) = (self.prompt, self.answer, capabilities.context);
        // Refuse a prompt that exceeds the context here, as the engine would, to avoid first
        // generating gigabytes of it.
        if prompt > context {
            return Err(Refusal::PastContext { prompt, answer, context });
        }
        let mut request = self.template.as_deref().cloned().unwrap_or_default();
        request.prompt = vec![0; prompt.get()];
        let named = self.blocks.len().saturating_mul(block.get()).min(prompt.get());
        let (named, own) = request.prompt.split_at_mut(named);
        for (ids, &name) in named.chunks_mut(block.get()).zip(&self.blocks) {
            draw(ids, name, capabilities.vocabulary);
        }
        draw(own, seed, capabilities.vocabulary);

        let rows = PICTURE.min(prompt.0 / self.images.max(1));
        let picture = |index| Picture::new(Tokens(index * rows), Rows(rows), [0; 32]);
        request.pictures.extend((0..self.images).map(picture));
        if let Some((history, link)) = history.zip(self.follows.as_ref()) {
            history.begin(&mut request, link.kept.unwrap_or(Tokens::MAX));
        }

        // Make the answer end at the trace's length without revealing that length to the policy,
        // which couldn't know it in real life. Rules see the trace's `max_tokens` if it has one,
        // and otherwise the space left in the context.
        let cap = request.max_tokens;
        let answer = cap.map_or(answer, |cap| cap.min(answer));
        if answer == Tokens::ZERO {
            // The engine refuses `max_tokens` of zero, with its own message.
            return Ok(request.max_tokens(answer));
        }
        // Refuse an answer that doesn't fit. The engine would cut it short instead, and the figures
        // would no longer describe the trace.
        if answer > capabilities.fit(&request)? {
            return Err(match answer > context - prompt {
                true => Refusal::PastContext { prompt, answer, context },
                false => Refusal::PastPool { prompt, answer, pool: capabilities.pool() },
            });
        }
        Ok(if cap == Some(answer) { request } else { request.stop_after(answer) })
    }
}

/// Fills `ids` with random token ids. With the same `seed`, a shorter list is the start of a
/// longer.
fn draw(ids: &mut [TokenId], seed: u64, vocabulary: u32) {
    let mut rng = Rng::with_seed(seed);
    // A trace has hundreds of millions of prompt tokens, so each random number gives two.
    let mut pair = || {
        let bits = rng.u64(..);
        let scaled = |half: u64| ((half * u64::from(vocabulary)) >> 32) as TokenId;
        [scaled(bits >> 32), scaled(bits & 0xffff_ffff)]
    };
    let (pairs, last) = ids.as_chunks_mut();
    pairs.fill_with(&mut pair);
    last.fill(pair()[0]);
}
