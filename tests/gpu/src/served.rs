//! Serves four streams and a long prompt through an engine, so that both lanes work at once.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use futures::TryStreamExt;
use futures::executor::block_on;
use futures::future::{Either, select, try_join_all};
use laneway_core::{Event, Lane, Request, Rules, Sampling, Token, Tokens, View};
use laneway_engine::{Backend, Engine};
use laneway_models::{Limits, SplitModel};

use crate::Result;
use crate::same_answer::scrambled;

/// The tokens of each stream's prompt and of its answer.
const STREAMS: [(usize, u32); 4] = [(5, 150), (70, 150), (450, 150), (1000, 150)];

/// Limits with enough slots and KV pages to run the four streams and one long prompt at once.
pub fn limits() -> Limits {
    Limits::default().slots(STREAMS.len() as u32 + 1).pool(Tokens(32_768))
}

/// Serves the requests one at a time, and returns all their tokens. The last prompt has `long`
/// tokens.
pub fn alone(model: &SplitModel, long: usize) -> Result<Vec<Token>> {
    let (backend, policy) =
        (model.backend(limits().slots(1))?, laneway_policies::load("blocking")?);
    serve(backend, policy, long, |_| Sampling::greedy()).map(|(tokens, _)| tokens)
}

/// Serves the requests together, with the long prompt read beside the streams, and returns all
/// tokens.
pub fn together(backend: impl Backend, long: usize) -> Result<Vec<Token>> {
    together_under(backend, laneway_policies::load("default")?, long, |_| Sampling::greedy())
}

/// Serves the requests together under `policy`. `sampling` gives each request's settings by its
/// number.
pub fn together_under(
    backend: impl Backend,
    policy: Rules,
    long: usize,
    sampling: impl Fn(usize) -> Sampling,
) -> Result<Vec<Token>> {
    let (tokens, confined) = serve(backend, policy, long, sampling)?;
    if confined {
        Ok(tokens)
    } else {
        Err("the long prompt was not read beside the streams".into())
    }
}

/// Returns all the tokens, and whether any of the long prompt was read beside streams.
fn serve(
    backend: impl Backend,
    policy: Rules,
    long: usize,
    sampling: impl Fn(usize) -> Sampling,
) -> Result<(Vec<Token>, bool)> {
    let vocabulary = backend.capabilities().vocabulary as usize;
    let confined = Arc::new(AtomicBool::new(false));
    let seen = confined.clone();
    let (engine, driver) = Engine::builder(backend)
        .policy(policy)
        .observer(move |_: &View, event: &Event<'_>| {
            if let Event::Launched { step, .. } = event {
                let is_long = step.pieces.iter().any(|piece| piece.positions.end > Tokens(2000));
                let has_riders = step.pieces.iter().any(|piece| piece.decodes);
                let is_read = step.lane == Lane::Read;
                seen.fetch_or(is_long && is_read && (step.beside || has_riders), Relaxed);
            }
        })
        .build()?;

    let work = Box::pin(async {
        let mut decodes = Vec::new();
        for (index, (prompt, answer)) in STREAMS.into_iter().chain([(long, 8)]).enumerate() {
            let request =
                Request::new(scrambled(prompt, prompt, vocabulary)).sampling(sampling(index));
            decodes.push(engine.submit(request.max_tokens(Tokens(answer)))?.await?);
        }
        try_join_all(decodes.into_iter().map(TryStreamExt::try_collect::<Vec<_>>)).await
    });
    match block_on(select(work, driver)) {
        Either::Left((answers, _)) => Ok((answers?.concat(), confined.load(Relaxed))),
        Either::Right(_) => Err("the driver stopped".into()),
    }
}
