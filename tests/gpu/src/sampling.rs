//! Times decode steps in which some streams have a JSON schema, penalties, alternatives or a hook.
//!
//! A step's time depends on the experts that its tokens are routed to, and a mask's on its place in
//! the schema. So every token is drawn as usual, and is then replaced by the next token of a
//! document that follows the schema. Each arm thus runs the same rows, and the masks are a real
//! answer's.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use futures::TryStreamExt;
use futures::executor::block_on;
use futures::future::{join, try_join_all};
use laneway::backend::CostModel;
use laneway::{
    Backend, Bytes, Capabilities, Engine, Fault, Grammar, Lane, Limits, Loader, ModelBackend,
    Sampled, Sampling, Step, TextEngine, TokenId, Tokenizer, Tokens, async_trait, policies,
};
use laneway_gguf::{Gguf, Vocabulary};
use serde_json::json;

use crate::same_answer::scrambled;
use crate::{Result, tickets};

const STREAMS: usize = 32;
const ANSWER: Tokens = Tokens(128);

/// What some streams ask for, and how many do. The plain arm runs twice, to show the noise.
const ARMS: [(&str, usize); 11] = [
    ("plain", 0),
    ("schema", 1),
    ("schema", STREAMS),
    ("penalties", 1),
    ("penalties", STREAMS),
    ("plain", STREAMS),
    ("top_logprobs", 1),
    ("top_logprobs", STREAMS),
    ("schema, penalties, top_logprobs", STREAMS),
    ("hook", 1),
    ("hook", STREAMS),
];

/// A back end whose answers follow scripts, and which notes the fence of each full decode step.
struct Scripted {
    inner: ModelBackend,
    /// Each stream's answer, by its seed.
    scripts: Vec<Vec<TokenId>>,
    fences: Mutex<Vec<Instant>>,
}

#[async_trait]
impl Backend for Scripted {
    fn capabilities(&self) -> Capabilities {
        self.inner.capabilities()
    }

    async fn run(&self, step: Arc<Step>) -> std::result::Result<Vec<Sampled>, Fault> {
        let mut sampled = self.inner.run(step.clone()).await?;
        for (piece, token) in step.sampled().zip(&mut sampled) {
            let script = &self.scripts[piece.request.sampling.seed.unwrap_or(0) as usize];
            token.iter_mut().for_each(|token| token.id = script[piece.answer.len()]);
        }
        if step.lane == Lane::Decode && step.pieces.len() == STREAMS {
            self.fences.lock().expect("nothing panics with the lock").push(Instant::now());
        }
        Ok(sampled)
    }

    async fn reserve(&self, slot_sizes: &[Bytes]) -> std::result::Result<(), Fault> {
        self.inner.reserve(slot_sizes).await
    }

    fn costs(&self) -> Arc<dyn CostModel> {
        self.inner.costs()
    }
}

/// Prints a JSON list with each arm's seconds for a step, in each of `rounds` rounds. `vocabulary`
/// is a GGUF file with a tokenizer, and each stream's prompt has `prompt` tokens.
pub fn report(config: &str, vocabulary: &str, [prompt, rounds]: [usize; 2]) -> Result<()> {
    let own = Vocabulary::new(&Gguf::open(vocabulary)?.header.metadata)?;
    let tokenizer = Tokenizer::from_parts(&own.tokenizer_json, None, own.named_tokens)?;
    let scripts = (0..STREAMS as u64).map(|seed| tokenizer.encode(&tickets::ticket(seed)));
    let scripts = scripts.collect::<std::result::Result<Vec<_>, _>>()?;
    let pool = Tokens::of(2 * STREAMS * (prompt + ANSWER.get()));
    let inner = Loader::new(config)
        .random_weights(0)?
        .backend(Limits::default().slots(STREAMS as u32).pool(pool))?;
    if !inner.expert_meter().read().is_empty() {
        return Err("the device can't hold all the experts".into());
    }
    let backend = Arc::new(Scripted { inner, scripts, fences: Mutex::default() });
    let (engine, driver) =
        Engine::builder(backend.clone()).policy(policies::load("default")?).build()?;

    let timings = async move {
        let (text, mut seconds) = (TextEngine::new(engine, tokenizer), ARMS.map(|_| Vec::new()));
        // This fills the prefix cache, and starts the helper threads.
        step_seconds(&text, &backend, prompt, ("schema", STREAMS)).await?;
        // Each round starts at another arm, so that drift favours none.
        for arm in (0..rounds).flat_map(|round| (0..ARMS.len()).map(move |at| at + 4 * round)) {
            let arm = arm % ARMS.len();
            seconds[arm].push(step_seconds(&text, &backend, prompt, ARMS[arm]).await?);
        }
        Result::Ok(seconds)
    };
    let arms = ARMS.into_iter().zip(block_on(join(timings, driver)).0?);
    let arms =
        arms.map(|((asks, streams), runs)| json!({"asks": asks, "streams": streams, "runs": runs}));
    println!("{}", json!(Vec::from_iter(arms)));
    Ok(())
}

/// Serves one answer to each stream, and returns the mean time from one full step's fence to the
/// next.
async fn step_seconds(
    text: &TextEngine,
    backend: &Scripted,
    prompt: usize,
    (asks, streams): (&str, usize),
) -> Result<f64> {
    let (vocabulary, mut requests) = (backend.capabilities().vocabulary as usize, Vec::new());
    for stream in 0..STREAMS {
        let has = |feature| stream < streams && asks.contains(feature);
        let mut sampling = Sampling::default().temperature(1.0).seed(stream as u64);
        if has("penalties") {
            sampling =
                sampling.repetition_penalty(1.1).presence_penalty(0.5).frequency_penalty(0.2);
        }
        if has("top_logprobs") {
            sampling = sampling.top_logprobs(20);
        }
        if has("hook") {
            sampling = sampling.hook(|_, logits| logits[0] += 1.0);
        }
        let request = text.ids(scrambled(stream, prompt, vocabulary)).max_tokens(ANSWER);
        let request = request.sampling(sampling);
        requests.push(match has("schema") {
            true => text.constrain(request, &Grammar::json_schema(tickets::schema()))?,
            false => request,
        });
    }
    let answer = async |it| text.engine().submit(it)?.await?.try_for_each(async |_| Ok(())).await;
    try_join_all(requests.into_iter().map(answer)).await?;

    let fences = std::mem::take(&mut *backend.fences.lock().expect("nothing panics with the lock"));
    if fences.len() < ANSWER.get() / 2 {
        return Err(format!("only {} steps had every stream", fences.len()).into());
    }
    Ok((fences[fences.len() - 1] - fences[0]).as_secs_f64() / (fences.len() - 1) as f64)
}
