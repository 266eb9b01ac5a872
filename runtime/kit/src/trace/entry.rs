//! One request of a trace, and the prompt that stands in for its text.

use std::cmp::Ordering;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use laneway_core::{Capabilities, Picture, Refusal, Request, Rows, Tokens};

use super::Notes;

pub(super) const MOST_PICTURES: u32 = 10_000;

/// The rows of a picture whose size the trace doesn't give: 24 by 24 patches, as in LLaVA.
const PICTURE: u32 = 576;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Entry {
    pub(super) at: Duration,
    /// Its place among those of the same time, if the trace says.
    pub(super) rank: u32,
    pub(super) prompt: Tokens,
    pub(super) answer: Tokens,
    /// Names the start of its prompt, block by block. The rest is like no other prompt.
    pub(super) blocks: Vec<u64>,
    /// How many pictures of unknown size its prompt begins with.
    pub(super) images: u32,
    pub(super) cancel: Option<Cancel>,
    /// All else that a policy can know of it.
    pub(super) template: Option<Arc<Request>>,
}

/// When a caller leaves.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Cancel {
    After(Duration),
    AfterTokens(u32),
}

impl Entry {
    pub(super) fn new(at: Duration, prompt: Tokens, answer: Tokens) -> Self {
        Self { at, prompt, answer, ..Self::default() }
    }

    /// Remarks on it, if no engine would take it or its fields disagree.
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

    /// By time, and then by content, so that the order of a file's rows changes nothing.
    pub(super) fn order(&self, other: &Self) -> Ordering {
        let key = |it: &Self| (it.at, it.rank, it.prompt, it.answer, it.images);
        let rest = |it: &Self| format!("{:?} {:?}", it.cancel, it.template);
        let order = key(self).cmp(&key(other)).then_with(|| self.blocks.cmp(&other.blocks));
        order.then_with(
            || if self == other { Ordering::Equal } else { rest(self).cmp(&rest(other)) },
        )
    }

    /// A request of its lengths. Each of its blocks is `block` long, and `rng` draws the rest.
    pub(super) fn request(
        &self,
        capabilities: &Capabilities,
        block: Tokens,
        rng: &mut Rng,
    ) -> Result<Request, Refusal> {
        let (prompt, answer, context) = (self.prompt, self.answer, capabilities.context);
        // The engine would refuse it too, but only after gigabytes of prompt had been made.
        if prompt > context {
            return Err(Refusal::PastContext { prompt, answer, context });
        }
        let mut request = self.template.as_deref().cloned().unwrap_or_default();
        let ids = &mut request.prompt;
        ids.reserve_exact(prompt.get());
        let mut draw = |rng: &mut Rng, most: Tokens| {
            let wanted = most.get().min(prompt.get() - ids.len());
            ids.extend((0..wanted).map(|_| rng.u32(..capabilities.vocabulary)));
        };
        self.blocks.iter().for_each(|&name| draw(&mut Rng::with_seed(name), block));
        draw(&mut rng.fork(), prompt);

        let rows = PICTURE.min(prompt.0 / self.images.max(1));
        let picture = |index| Picture::new(Tokens(index * rows), Rows(rows), [0; 32]);
        request.pictures.extend((0..self.images).map(picture));
        self.with_answer(request, capabilities)
    }

    /// Has the answer end at its length, which no policy may know in advance. Rules see the row's
    /// `max_tokens`, or else all the room that there is.
    fn with_answer(
        &self,
        request: Request,
        capabilities: &Capabilities,
    ) -> Result<Request, Refusal> {
        let (prompt, cap) = (self.prompt, request.max_tokens);
        let answer = cap.map_or(self.answer, |cap| cap.min(self.answer));
        if answer == Tokens::ZERO {
            // The engine refuses it, and says why.
            return Ok(request.max_tokens(answer));
        }
        // The engine would cut such an answer short, and the figures would not be the trace's.
        if answer > capabilities.fit(&request)? {
            let (context, pool) = (capabilities.context, capabilities.pool());
            return Err(match answer > context - prompt {
                true => Refusal::PastContext { prompt, answer, context },
                false => Refusal::PastPool { prompt, answer, pool },
            });
        }
        Ok(if cap == Some(answer) { request } else { request.stop_after(answer) })
    }
}
