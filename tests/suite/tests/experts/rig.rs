//! Loads a model with a cache of some size, and runs requests on it.

use std::num::NonZeroUsize;
use std::sync::Arc;

use futures::TryStreamExt;
use futures::executor::block_on;
use futures::future::{join, join_all};
use laneway_core::{Bytes, Request, Sampling, Token, TokenId, Tokens};
use laneway_cpu::Cpu;
use laneway_engine::{Backend, Engine};
use laneway_models::{Checkpoint, Config, ExpertReport, Model, ModelBackend, ModelError};
use laneway_suite::tiny;
use serde_json::{Value, json};

/// Each request's tokens, and the bits of their log-probabilities.
pub type Answers = Vec<Vec<(TokenId, u32)>>;

/// A policy that reads in the tallest chunks that there is room for.
pub const CHUNKS: &str = "chunk_limit(auto)";

pub fn cpu() -> Cpu {
    Cpu::new(NonZeroUsize::new(2)).unwrap()
}

/// The config of a tiny model that routes each row to `per_row` experts. It has enough layers that
/// a cache of only some experts can still lend the room of two layers' experts.
pub fn config(per_row: u32) -> Config {
    Config::parse(&config_json(per_row).to_string()).unwrap()
}

/// The `config.json` of [`config`].
pub fn config_json(per_row: u32) -> Value {
    let mut config = tiny::granite();
    config["num_hidden_layers"] = json!(12);
    config["num_local_experts"] = json!(20);
    config["num_experts_per_tok"] = json!(per_row);
    config
}

/// A model that routes each row to eight experts. With that many, the default `Slack` always leaves
/// enough rows for padding the experts' batched matmuls.
pub fn checkpoint() -> Checkpoint {
    Checkpoint::random(config(8), 5)
}

/// The smallest expert cache that the CPU accepts for `checkpoint`, taken from the error for a
/// cache of no memory.
pub fn least(checkpoint: &Checkpoint) -> Bytes {
    match Model::load_with(cpu(), checkpoint, Some(Bytes::ZERO), drop) {
        Err(ModelError::ExpertMemory { least, .. }) => least,
        other => panic!("a cache of no memory gave {other:?}"),
    }
}

/// The size of all of `checkpoint`'s experts in bf16, divided by `parts`.
pub fn share(checkpoint: &Checkpoint, parts: u64) -> Bytes {
    let shape = checkpoint.config().shape();
    let experts = shape.experts.unwrap();
    let numbers = shape.layers * experts.count * 3 * experts.width * experts.inner;
    Bytes(2 * numbers as u64 / parts)
}

pub fn request(prompt: impl IntoIterator<Item = TokenId>, answer: u32) -> Request {
    Request::new(Vec::from_iter(prompt)).max_tokens(Tokens(answer)).sampling(Sampling::greedy())
}

/// A prompt of `length` ids. Prompts with different seeds share no prefix.
pub fn prompt(seed: u32, length: u32) -> impl Iterator<Item = TokenId> {
    (0..length).map(move |at| (seed + at * at + 7 * seed * at) % 251)
}

/// Runs `work` on an engine with this `policy`.
pub fn with_engine<T>(
    backend: impl Backend,
    policy: &str,
    work: impl AsyncFnOnce(&Engine) -> T,
) -> T {
    let policy = laneway_policies::parse(policy).unwrap();
    let (engine, driver) = Engine::builder(backend).policy(policy).build().unwrap();
    block_on(join(async move { work(&engine).await }, driver)).0
}

pub async fn answer(engine: &Engine, request: &Request) -> Result<Vec<(TokenId, u32)>, String> {
    let decode = engine.submit(request.clone()).unwrap().await.map_err(|it| it.to_string())?;
    let tokens: Vec<Token> = decode.try_collect().await.map_err(|it| it.to_string())?;
    Ok(tokens.iter().map(|token| (token.id, token.logprob.to_bits())).collect())
}

/// Submits `requests` together. Returns their answers, and each expert cache's report.
pub fn run(
    backend: ModelBackend,
    policy: &str,
    requests: &[Request],
) -> (Answers, Vec<ExpertReport>) {
    let backend = Arc::new(backend);
    let answers = with_engine(backend.clone(), policy, async |engine| {
        join_all(requests.iter().map(async |request| answer(engine, request).await.unwrap())).await
    });
    (answers, reports(&backend))
}

/// Returns each expert cache's report, once the cache has finished refilling its empty expert
/// slots.
pub fn reports(backend: &ModelBackend) -> Vec<ExpertReport> {
    // Each lane's thread works through its queue in order. So when the call of `reserve` below
    // returns, any refill of an expert cache has ended.
    let rings = vec![Bytes(1 << 16); backend.capabilities().stages.len()];
    block_on(backend.reserve(&rings)).unwrap();
    backend.expert_meter().read()
}
