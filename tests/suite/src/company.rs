//! Answers one request alone, in a batch or beside a read, and counts how many of its decode steps
//! overlapped the other requests' work.

use std::sync::{Arc, Mutex};

use futures::executor::block_on;
use futures::future::{Either, select};
use futures::{FutureExt, StreamExt, TryStreamExt};
use laneway_core::{Event, Lane, Request, Sampling, Step, Token, TokenId, Tokens, View};
use laneway_engine::{Engine, Error};
use laneway_models::{ExpertReport, ModelBackend};

/// The length of the watched request's prompt. No other request has this length.
const PROMPT: u32 = 9;

/// What else the engine does while it answers the watched request.
#[derive(Clone, Copy, Debug)]
pub enum Company {
    /// The engine does nothing else.
    Alone,
    /// The engine decodes this many other streams.
    Batch(u32),
    /// The engine reads prompts of this many tokens, one after another.
    Reads(u32),
}

/// An answer, and what happened around it.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    /// Each token, with the bits of its log-probability.
    pub answer: Vec<(TokenId, u32)>,
    /// How many of the watched request's decode steps also held other streams.
    pub batched: u32,
    /// How many of the watched request's decode steps overlapped another request's read.
    pub beside_a_read: u32,
    /// The counters of the expert cache, if there is one.
    pub cache: ExpertReport,
}

/// Samples an answer of `length` tokens under the `default` policy, while `backend` also does the
/// work that `company` names.
pub fn answer(backend: ModelBackend, company: Company, length: u32) -> Result<Outcome, Error> {
    let (meter, outcome) = (backend.expert_meter(), Arc::new(Mutex::new(Outcome::default())));
    let policy = laneway_policies::load("default").expect("a preset");
    let builder = Engine::builder(backend).policy(policy).observer(overlaps(outcome.clone()));
    let (engine, driver) = builder.build().expect("a back end with room");

    let vocabulary = engine.capabilities().vocabulary;
    let request = |seed: u32, prompt: u32, answer: u32| {
        let id = |at: u32| seed.wrapping_add(at.wrapping_mul(at + seed)) % vocabulary;
        let sampling = Sampling::default().temperature(1.0).seed(seed.into());
        let request = Request::new(Vec::from_iter((0..prompt).map(id)));
        request.sampling(sampling).max_tokens(Tokens(answer))
    };
    let work = async {
        let mut others = Vec::new();
        if let Company::Batch(streams) = company {
            for seed in 1..=streams {
                others.push(engine.submit(request(seed, PROMPT + seed, 2 * length))?);
            }
        }
        let tokens = engine.submit(request(0, PROMPT, length))?.await?.try_collect::<Vec<Token>>();
        let reads = async {
            let Company::Reads(prompt) = company else { return std::future::pending().await };
            let mut seed = 0;
            loop {
                seed += 1;
                engine.submit(request(seed, prompt, 1))?.await?.count().await;
            }
        };
        select(tokens, Box::pin(reads)).map(|first| first.factor_first().0).await
    };
    let Either::Left((tokens, _)) = block_on(select(Box::pin(work), driver)) else {
        panic!("the driver stopped");
    };
    let answer = tokens?.iter().map(|token| (token.id, token.logprob.to_bits())).collect();
    let counts = outcome.lock().unwrap().clone();
    Ok(Outcome { answer, cache: meter.read().pop().unwrap_or_default(), ..counts })
}

/// An observer that counts what the watched request's decode steps shared the device with.
fn overlaps(outcome: Arc<Mutex<Outcome>>) -> impl FnMut(&View, &Event<'_>) + Send {
    let is_watched = |step: &Step| {
        step.pieces.iter().any(|it| it.decodes && it.request.prompt_len() == Tokens(PROMPT))
    };
    let (mut is_reading, mut met_a_read) = (false, false);
    move |_, event| match event {
        Event::Launched { step, .. } if step.lane == Lane::Read => is_reading = true,
        Event::Launched { .. } => met_a_read = is_reading,
        Event::Stepped { step, .. } => {
            if is_watched(step) {
                let mut outcome = outcome.lock().unwrap();
                outcome.batched +=
                    u32::from(step.pieces.iter().filter(|it| it.decodes).count() > 1);
                outcome.beside_a_read += u32::from(met_a_read || is_reading);
            }
            is_reading &= step.lane != Lane::Read;
        }
        _ => {}
    }
}
