//! Probes: requests whose answers a hook forces, and which record the logits that the back end
//! gave.

use std::sync::Arc;

use futures::TryStreamExt;
use futures::future::MaybeDone;
use laneway_core::{Capabilities, Pages, Request, Token, TokenId, Tokens};
use laneway_engine::{Engine, Error, Read};
use parking_lot::Mutex;

use super::Cause;

const ANSWER: Tokens = Tokens(8);

/// One row of logits for each token of an answer.
pub(super) type Logits = Vec<Vec<f32>>;

/// What a hook has been called with: the answer so far, and the logits.
type Calls = Arc<Mutex<Vec<(Vec<TokenId>, Vec<f32>)>>>;

/// Makes probes that fit a back end's sizes, and compares the logits that they recorded. A probe is
/// a request whose answer a logits hook forces.
pub(super) struct Probes {
    vocabulary: u32,
    /// A length that is a whole number of pages. All prompts share their first `unit` tokens, and
    /// are just under two units long.
    pub(super) unit: Tokens,
    tolerance: f32,
    /// The most KV pages that one of the test requests takes.
    pub(super) pages: Pages,
}

impl Probes {
    pub(super) const COUNT: u32 = 4;

    pub(super) fn new(capabilities: &Capabilities, tolerance: f32) -> Result<Self, Cause> {
        let unit = Tokens(16_u32.next_multiple_of(capabilities.page_size.0.max(1)));
        let (longest, vocabulary) = (unit + unit + ANSWER, capabilities.vocabulary);
        if capabilities.context.min(capabilities.pool()) < longest || vocabulary < 2 {
            return Err(format!("the suite needs two token ids, and room for {longest}").into());
        }
        let tolerance = if capabilities.same_answer { 0.0 } else { tolerance };
        Ok(Self { vocabulary, unit, tolerance, pages: capabilities.pages_for(longest) })
    }

    pub(super) fn ids(&self, seed: u64, length: Tokens) -> Vec<TokenId> {
        let mut random = fastrand::Rng::with_seed(seed);
        (0..length.0).map(|_| random.u32(..self.vocabulary)).collect()
    }

    /// The probe (test request) with this `index`. Its answer grows into a new page. It has a cache
    /// salt of its own, so it shares no pages with the other probes.
    pub(super) fn request(&self, index: u32) -> Request {
        let own = self.ids(index.into(), self.unit - Tokens(1 + index));
        let prompt = [self.ids(u64::MAX, self.unit), own].concat();
        Request::new(prompt).max_tokens(ANSWER).cache_salt(index.to_string())
    }

    /// A request whose prompt is that of the probe with this `index`, and the start of its forced
    /// answer. It is just over two units long.
    pub(super) fn next_turn(&self, index: u32) -> Request {
        let mut request = self.request(index);
        let said = self.forced(&request).into_iter().take(3 + index as usize);
        request.prompt.extend(said);
        request.max_tokens(Tokens(4))
    }

    fn forced(&self, request: &Request) -> Vec<TokenId> {
        self.ids(!u64::from(request.prompt_len().0), ANSWER)
    }

    /// Submits `request` with a logits hook that forces its answer. The forced tokens depend only
    /// on the prompt's length.
    pub(super) fn start(&self, engine: &Engine, request: Request) -> Result<Probe, Error> {
        let forced = self.forced(&request);
        Probe::submit(engine, request, forced)
    }

    /// Submits `request` with a hook that records its logits and doesn't change them.
    pub(super) fn watch(engine: &Engine, request: Request) -> Result<Probe, Error> {
        Probe::submit(engine, request, Vec::new())
    }

    pub(super) fn compare(&self, all: &[Logits], alone: &[Logits]) -> Result<(), Cause> {
        let difference = all.iter().zip(alone).enumerate().find_map(|(probe, (logits, alone))| {
            Some(format!("in prompt {probe}, {}", self.difference(logits, alone)?))
        });
        difference.map_or(Ok(()), |difference| Err(difference.into()))
    }

    /// Describes the first of `logits` that is too far from its value in `alone`, which holds the
    /// logits from running the same request by itself.
    pub(super) fn difference(&self, logits: &Logits, alone: &Logits) -> Option<String> {
        logits.iter().zip(alone).enumerate().find_map(|(token, (row, alone))| {
            let finite = || alone.iter().copied().filter(|logit| logit.is_finite());
            let range = finite().fold(f32::MIN, f32::max) - finite().fold(f32::MAX, f32::min);
            let is_near = |(a, b): &(&f32, &f32)| {
                a.to_bits() == b.to_bits() || (*a - *b).abs() <= self.tolerance * range
            };
            let (id, (got, wanted)) =
                row.iter().zip(alone).enumerate().find(|it| !is_near(&it.1))?;
            Some(format!("logit {id} of the answer's token {token} is {got}, and alone {wanted}"))
        })
    }
}

/// A probe that has been submitted: a request whose answer a hook forces, and which records the
/// back end's logits.
pub(super) struct Probe {
    read: MaybeDone<Read>,
    calls: Calls,
    forced: Vec<TokenId>,
    length: usize,
    vocabulary: usize,
}

impl Probe {
    fn submit(engine: &Engine, mut request: Request, forced: Vec<TokenId>) -> Result<Self, Error> {
        let (calls, length) = (Calls::default(), request.max_tokens.unwrap_or(ANSWER).get());
        let (heard, script) = (calls.clone(), forced.clone());
        request.sampling = request.sampling.hook(move |answer, logits| {
            heard.lock().push((answer.to_vec(), logits.to_vec()));
            if let Some(&forced) = script.get(answer.len()) {
                let only = |id| if id == forced { 0.0 } else { f32::NEG_INFINITY };
                logits.iter_mut().zip(0..).for_each(|(logit, id)| *logit = only(id));
            }
        });
        let vocabulary = engine.capabilities().vocabulary as usize;
        let read = MaybeDone::Future(engine.submit(request)?);
        Ok(Self { read, calls, forced, length, vocabulary })
    }

    /// Waits until the request has its first token, or has ended.
    pub(super) async fn begun(&mut self) {
        (&mut self.read).await;
    }

    /// Waits for the answer, and returns it with the logits of each token.
    pub(super) async fn tokens(mut self) -> Result<(Vec<Token>, Logits), Cause> {
        self.begun().await;
        let MaybeDone::Done(decode) = self.read else { unreachable!("it has been awaited") };
        let tokens: Vec<_> = decode?.try_collect().await?;
        let ids: Vec<_> = tokens.iter().map(|token| token.id).collect();
        let (answers, logits): (Vec<_>, Logits) = self.calls.lock().drain(..).unzip();
        if ids.len() != self.length || answers.iter().ne((0..ids.len()).map(|at| &ids[..at])) {
            return Err(format!("for the answer {ids:?}, its hook was given {answers:?}").into());
        }
        if let Some(row) = logits.iter().find(|row| row.len() != self.vocabulary) {
            let (given, wanted) = (row.len(), self.vocabulary);
            return Err(format!("a hook got {given} logits for a vocabulary of {wanted}").into());
        }
        if ids.iter().zip(&self.forced).any(|(id, forced)| id != forced) {
            return Err(format!("a hook allowed {:?}, and got {ids:?}", self.forced).into());
        }
        Ok((tokens, logits))
    }

    pub(super) async fn finish(self) -> Result<Logits, Cause> {
        Ok(self.tokens().await?.1)
    }
}

pub(super) async fn answer(read: Read) -> Result<Vec<Token>, Error> {
    read.await?.try_collect().await
}
