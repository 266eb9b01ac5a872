//! Serves four streams and a long prompt through an engine, so that both lanes work at once.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use futures::TryStreamExt;
use futures::executor::block_on;
use futures::future::{Either, select, try_join_all};
use laneway_cuda::Cuda;
use laneway_engine::{Engine, Event, Request, Token, Tokens, View};
use laneway_models::{Limits, Model};

use crate::Result;
use crate::same_answer::scrambled;

/// The tokens of each request's prompt and of its answer.
const REQUESTS: [(usize, u32); 5] = [(5, 150), (70, 150), (450, 150), (1000, 150), (20_000, 8)];

/// Every token, with one request running at a time.
pub fn alone(model: &Model<Cuda>) -> Result<Vec<Token>> {
    serve(model, "blocking", 1).map(|(tokens, _)| tokens)
}

/// Every token, with the long prompt read beside the streams.
pub fn together(model: &Model<Cuda>) -> Result<Vec<Token>> {
    let (tokens, confined) = serve(model, "default", REQUESTS.len() as u32)?;
    if confined {
        Ok(tokens)
    } else {
        Err("the long prompt was not read beside the streams".into())
    }
}

/// Also says whether any of the long prompt was read beside streams.
fn serve(model: &Model<Cuda>, policy: &str, slots: u32) -> Result<(Vec<Token>, bool)> {
    let vocabulary = model.config().shape().vocabulary;
    let confined = Arc::new(AtomicBool::new(false));
    let seen = confined.clone();
    let backend = model.backend(Limits::default().slots(slots).pool(Tokens(32_768)))?;
    let (engine, driver) = Engine::builder(backend)
        .policy(laneway_policies::load(policy)?)
        .observer(move |_: &View, event: &Event<'_>| {
            if let Event::Launched { step, .. } = event {
                let long = step.pieces.iter().any(|piece| piece.positions.end > Tokens(2000));
                seen.fetch_or(long && step.beside, Relaxed);
            }
        })
        .build()?;

    let work = Box::pin(async {
        let mut decodes = Vec::new();
        for (prompt, answer) in REQUESTS {
            let request = Request::new(scrambled(prompt, prompt, vocabulary));
            decodes.push(engine.submit(request.max_tokens(Tokens(answer)))?.await?);
        }
        try_join_all(decodes.into_iter().map(TryStreamExt::try_collect::<Vec<_>>)).await
    });
    match block_on(select(work, driver)) {
        Either::Left((answers, _)) => Ok((answers?.concat(), confined.load(Relaxed))),
        Either::Right(_) => Err("the driver stopped".into()),
    }
}
