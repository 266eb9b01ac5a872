//! A random model, a tokenizer whose tokens straddle JSON's punctuation, and ways to try a grammar.

use std::sync::LazyLock;

use futures::TryStreamExt;
use futures::executor::block_on;
use futures::future::{join, join_all};
use laneway::{
    Builder, Bytes, Driver, Engine, Finish, Grammar, Limits, Request, Sampling, TextEngine,
    TextError, Token, TokenId, Tokenizer, Tokens,
};
use laneway_cpu::Cpu;
use laneway_models::{Split, SplitModel};
use laneway_suite::tiny;
use serde_json::{Value, json};

/// The model has more ids than the tokenizer, as real ones do.
pub const IDS: usize = 400;
/// `<|user|>` and `<|end|>`, which both end an answer.
pub const STOPS: [TokenId; 2] = [257, 259];

#[rustfmt::skip]
const MERGES: [(&str, &str); 16] = [
    ("\"", ":"), ("\"", ","), ("\"", "}"), ("{", "\""), (" ", "\""), (",", " "), ("]", "}"),
    ("}", ","), ("[", "]"), ("1", "0"), ("9", "9"), (".", "5"), ("a", "m"), ("am", "e"),
    ("n", "ame"), ("\":", " \""),
];

/// [`tiny::tokenizer`], with a second token for each printable character, and with [`MERGES`].
pub static TOKENIZER: LazyLock<Tokenizer> = LazyLock::new(|| {
    let mut json: Value = serde_json::from_str(&tiny::tokenizer()).unwrap();
    let merged = MERGES.map(|(left, right)| format!("{left}{right}"));
    for (name, id) in (' '..='~').chain(['é']).map(String::from).chain(merged).zip(260..) {
        json["model"]["vocab"][name] = json!(id);
    }
    json["model"]["merges"] = json!(MERGES);
    Tokenizer::from_json(&json.to_string(), Some(tiny::TEMPLATE)).unwrap()
});

static MODEL: LazyLock<SplitModel> = LazyLock::new(|| {
    let config = json!({
        "model_type": "llama", "vocab_size": IDS, "num_hidden_layers": 2, "hidden_size": 32,
        "intermediate_size": 32, "num_attention_heads": 1, "max_position_embeddings": 2048,
    });
    let split = Split::default().stage(Cpu::new(1.try_into().ok()).unwrap(), None);
    split.load(&tiny::checkpoint(&config, 1), drop).unwrap()
});

pub fn builder(limits: Limits) -> Builder {
    Engine::builder(MODEL.backend(limits).unwrap())
}

/// An engine that nothing drives, which serves to build requests.
pub fn idle(tokenizer: &Tokenizer) -> (TextEngine, Driver) {
    let (engine, driver) =
        builder(Limits::default()).request_memory(Bytes(8 << 30)).build().unwrap();
    (TextEngine::new(engine, tokenizer.clone()).with_stop_tokens(&STOPS), driver)
}

thread_local!(static IDLE: (TextEngine, Driver) = idle(&TOKENIZER));

/// A request for a random answer under `grammar`. Its prompt starts with `seed`.
pub fn request(grammar: &Grammar, seed: u32) -> Result<Request, TextError> {
    // Left to itself, a random model would seldom close a string.
    let is_closing = |id: &TokenId| TOKENIZER.bytes(*id).iter().any(|it| b"\"]},".contains(it));
    let closing: Vec<_> = (0..IDS as TokenId).filter(is_closing).chain(STOPS).collect();
    let favour = move |_: &[TokenId], logits: &mut [f32]| {
        closing.iter().for_each(|&id| logits[id as usize] += 1.0);
    };
    let sampling = Sampling::default().temperature(1.5).seed(seed.into()).hook(favour);
    let request = Request::new([seed % 256, 1, 2]).stop_tokens(STOPS).max_tokens(Tokens(1000));
    IDLE.with(|(engine, _)| engine.constrain(request.sampling(sampling), grammar))
}

/// Submits `requests` together. Returns the tokens of each answer, and whether it finished.
pub fn answers(builder: Builder, requests: &[Request]) -> Vec<(Vec<Token>, bool)> {
    let (engine, driver) = builder.build().unwrap();
    let client = async move {
        let answer = async |request: &Request| {
            let mut decode = engine.submit_waiting(request.clone()).await.unwrap().await.unwrap();
            let tokens = (&mut decode).try_collect().await.unwrap();
            (tokens, decode.finish() == Some(Finish::Stop))
        };
        join_all(requests.iter().map(answer)).await
    };
    block_on(join(client, driver)).0
}

/// The text of each answer to `requests`, if it finished.
pub fn texts(requests: &[Request]) -> Vec<Option<String>> {
    let text = |tokens: Vec<Token>| {
        let (stop, tokens) = tokens.split_last().unwrap();
        assert!(STOPS.contains(&stop.id));
        let spellings = tokens.iter().map(|token| TOKENIZER.bytes(token.id));
        assert!(spellings.clone().all(|it| !it.is_empty()), "a special or padding id was drawn");
        String::from_utf8(spellings.flatten().copied().collect()).unwrap()
    };
    let answers = answers(builder(Limits::default()), requests);
    answers.into_iter().map(|(tokens, finished)| finished.then(|| text(tokens))).collect()
}

/// The ids that may follow `answer` under the constraint of `request`.
pub fn allowed(request: &Request, answer: &[TokenId]) -> Vec<TokenId> {
    let mask = request.constraint.as_ref().unwrap().fork().mask_after(answer, &[], IDS).unwrap();
    (0..32 * mask.len() as TokenId)
        .filter(|id| mask[*id as usize / 32] >> (id % 32) & 1 == 1)
        .collect()
}

/// Whether the constraint of `request` lets an answer be `text`, in the tokenizer's own tokens.
pub fn accepts(request: &Request, text: &str) -> bool {
    let ids = [TOKENIZER.encode(text).unwrap(), vec![STOPS[0]]].concat();
    let constraint = request.constraint.as_ref().unwrap().fork();
    ids.iter().enumerate().all(|(at, &id)| {
        let mask = constraint.mask_after(&ids[..at], &[], IDS).unwrap();
        mask[id as usize / 32] >> (id % 32) & 1 == 1
    })
}

/// Returns boon's test of whether a value is valid under `schema`, formats included.
pub fn validator(schema: &Value) -> impl Fn(&Value) -> Result<(), String> + use<> {
    let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
    compiler.enable_format_assertions();
    compiler.add_resource("urn:schema", schema.clone()).unwrap();
    let root = compiler.compile("urn:schema", &mut schemas).unwrap();
    move |value| schemas.validate(value, root).map_err(|error| format!("{error:#}"))
}
