//! A back end made from a plain blocking `forward` function.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use async_trait::async_trait;
use laneway_core::{
    Capabilities, Failure, Fault, Pages, Piece, RequestId, Rows, Step, TokenId, Tokens,
    panic_message,
};

use crate::{Backend, Sampled, Sampler, Worker};

/// Puts a model of your own under the scheduler.
///
/// You write `forward(state, ids)`. It appends `ids` to one request's `state`, such as its KV
/// cache, and returns the logits of the token that follows them. The adapter gives it a thread,
/// keeps a state for each request, and samples. To [score](laneway_core::Request::score_prompt) a
/// prompt, it calls `forward` once for each token that is scored.
///
/// ```
/// use futures::{TryStreamExt, executor::block_on, join};
/// use laneway_core::{Request, TokenId, Tokens};
/// use laneway_engine::{Adapter, Engine};
///
/// // A model that says the last digit of the sum of all digits so far.
/// let forward = |sum: &mut u32, ids: &[TokenId]| {
///     *sum += ids.iter().sum::<u32>();
///     Ok((0..10).map(|digit| f32::from(digit == *sum % 10)).collect())
/// };
/// let backend = Adapter::new(10, Tokens(4096)).spawn(forward)?;
///
/// let (engine, driver) = Engine::builder(backend).build()?;
/// let client = async move {
///     let read = engine.submit(Request::new([1, 2]).max_tokens(Tokens(3)))?;
///     read.await?.map_ok(|token| token.id).try_collect::<Vec<_>>().await
/// };
/// assert_eq!(block_on(async { join!(client, driver) }).0?, [3, 6, 2]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Adapter {
    capabilities: Capabilities,
    pool: Option<Tokens>,
}

impl Adapter {
    /// For a model with `vocabulary` token ids, whose prompt and answer fit in `context`.
    pub fn new(vocabulary: u32, context: Tokens) -> Self {
        let capabilities = Capabilities::new(vocabulary, context).slots(8).max_rows(Rows(512));
        Self { capabilities: capabilities.scores_prompts(true), pool: None }
    }

    /// Sets how many requests run at once. The default is 8.
    pub fn slots(self, slots: u32) -> Self {
        Self { capabilities: self.capabilities.slots(slots), ..self }
    }

    /// Sets the most ids in one call of `forward`. The default is 512.
    pub fn max_rows(self, rows: Rows) -> Self {
        Self { capabilities: self.capabilities.max_rows(rows), ..self }
    }

    /// Sets how many positions all requests' states together may hold, rounded up to a multiple of
    /// 16. Past that, the scheduler preempts a request: its state is dropped, and later computed
    /// again. The default is one full context for each slot.
    pub fn pool(self, pool: Tokens) -> Self {
        Self { pool: Some(pool), ..self }
    }

    /// Declares that the logits are the same to the bit however the ids are cut into calls.
    pub fn same_answer(self, same: bool) -> Self {
        Self { capabilities: self.capabilities.same_answer(same), ..self }
    }

    /// Starts the thread that calls `forward`. Each request's state begins as `S::default()`.
    ///
    /// A panic or a [`Fault::step`] from `forward` fails that request alone, and drops its state.
    /// A [`Fault::lost`] fails every request, now and later.
    pub fn spawn<S, F>(self, forward: F) -> Result<impl Backend, Fault>
    where
        S: Default + Send + 'static,
        F: FnMut(&mut S, &[TokenId]) -> Result<Vec<f32>, Fault> + Send + 'static,
    {
        let Self { capabilities: it, pool } = self;
        let for_all = || it.pages_for(it.context).0.saturating_mul(it.slots);
        let pages = pool.map_or_else(|| Pages(for_all()), |pool| it.pages_for(pool));
        let (forward, vocabulary) = (Box::new(forward), it.vocabulary as usize);
        let model =
            Model { forward, vocabulary, states: HashMap::new(), sampler: Sampler::default() };
        Ok(Adapted {
            capabilities: it.pages(pages),
            worker: Worker::spawn("laneway-model", model)?,
        })
    }
}

struct Adapted<S> {
    capabilities: Capabilities,
    worker: Worker<Model<S>>,
}

#[async_trait]
impl<S: Default + Send + 'static> Backend for Adapted<S> {
    fn capabilities(&self) -> Capabilities {
        self.capabilities.clone()
    }

    async fn run(&self, step: Arc<Step>) -> Result<Vec<Sampled>, Fault> {
        self.worker.call(move |model| model.run(&step)).await
    }

    fn release(&self, request: RequestId) {
        self.worker.tell(move |model| drop(model.states.remove(&request)));
    }
}

type Forward<S> = dyn FnMut(&mut S, &[TokenId]) -> Result<Vec<f32>, Fault> + Send;

/// The user's `forward` and each request's state, which live on the worker's thread.
struct Model<S> {
    forward: Box<Forward<S>>,
    vocabulary: usize,
    /// Each request's state. A request that fails in mid-prompt keeps its fault here until a step
    /// samples for it, because a step has results only for the pieces that it samples.
    states: HashMap<RequestId, Result<S, Fault>>,
    sampler: Sampler,
}

impl<S: Default> Model<S> {
    fn run(&mut self, step: &Step) -> Result<Vec<Sampled>, Fault> {
        let (mut ids, mut sampled, mut scores) = (&step.ids[..], Vec::new(), Vec::new());
        for piece in &step.pieces {
            let (own, mut fed) = (ids.split_off(..piece.rows().get()).unwrap_or_default(), 0);
            for it in piece.scored_rows(0) {
                let logits = self.logits(piece, &own[fed..=it.row])?;
                let score = |row: Vec<f32>| self.sampler.score(&row, it.id, it.top_logprobs);
                scores.push(logits.map(score).and_then(|it| it.map_err(Failure::NoToken)));
                fed = it.row + 1;
            }
            if fed < own.len() {
                let logits = self.logits(piece, &own[fed..])?;
                let sample = || logits.and_then(|row| self.sampler.sample_piece(piece, &row));
                sampled.extend(piece.samples.then(sample));
            }
        }
        sampled.append(&mut scores);
        Ok(sampled)
    }

    /// Like [`advance`](Self::advance), but tells the loss of the model, which is the outer error,
    /// from the failure of one request.
    fn logits(
        &mut self,
        piece: &Piece,
        ids: &[TokenId],
    ) -> Result<Result<Vec<f32>, Failure>, Fault> {
        match self.advance(piece, ids) {
            Err(lost @ Fault::Lost(_)) => Err(lost),
            logits => Ok(logits.map_err(Failure::Backend)),
        }
    }

    /// Calls `forward` on the next `ids` of a piece, and returns the logits that follow them.
    fn advance(&mut self, piece: &Piece, ids: &[TokenId]) -> Result<Vec<f32>, Fault> {
        let kept = self.states.remove(&piece.id);
        let advanced = catch_unwind(AssertUnwindSafe(|| {
            let mut state = kept.unwrap_or_else(|| Ok(S::default()))?;
            let logits = (self.forward)(&mut state, ids)?;
            match (logits.len(), self.vocabulary) {
                (given, wanted) if given == wanted => Ok((state, logits)),
                (given, wanted) => Err(Fault::step(format!(
                    "forward gave {given} logits for a vocabulary of {wanted}"
                ))),
            }
        }));
        let advanced = advanced.unwrap_or_else(|panic| {
            Err(Fault::step(format!("forward panicked: {}", panic_message(&*panic))))
        });
        let (state, logits) =
            advanced.inspect_err(|fault| _ = self.states.insert(piece.id, Err(fault.clone())))?;
        self.states.insert(piece.id, Ok(state));
        Ok(logits)
    }
}
