//! Real models give the answers that transformers gives in float32.

use futures::TryStreamExt;
use futures::executor::block_on;
use futures::future::{join, join_all};
use laneway::{
    DeviceChoice, Engine, Limits, Loader, Message, Request, Sampling, Token, TokenId, Tokens,
};
use serde::Deserialize;

/// In nats, how far below the reference's best token bf16 arithmetic may take us.
const NEAR_TIE: f32 = 0.3;

#[derive(Deserialize)]
struct Cases {
    model: String,
    cases: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    name: String,
    messages: Vec<Message>,
    prompt_ids: Vec<TokenId>,
    greedy_ids: Vec<TokenId>,
    text: String,
    /// The five likeliest tokens at each step.
    top_logprobs: Vec<Vec<(TokenId, f32)>>,
}

impl Case {
    /// Compares step by step, up to and including the first near tie that went the other way.
    /// Returns how many tokens were the reference's.
    fn compare(&self, answer: &[Token]) -> usize {
        let name = &self.name;
        for (step, (token, top)) in answer.iter().zip(&self.top_logprobs).enumerate() {
            let theirs = top.iter().find(|(id, _)| *id == token.id).map(|&(_, logprob)| logprob);
            let is_close =
                |theirs: f32| (top[0].1 - theirs).max((token.logprob - theirs).abs()) <= NEAR_TIE;
            assert!(theirs.is_some_and(is_close), "{name}, step {step}: {token:?} against {top:?}");
            if token.id != self.greedy_ids[step] {
                return step;
            }
        }
        assert_eq!(answer.len(), self.greedy_ids.len(), "{name} ended elsewhere");
        answer.len()
    }
}

/// Runs all the cases at once, so that the short ones decode while the needle is read.
fn check(json: &str) {
    let Cases { model, cases } = serde_json::from_str(json).unwrap();
    let model = Loader::new(model).device(DeviceChoice::Cpu).load().unwrap();
    let backend = model.weights().backend(Limits::default()).unwrap();
    let policy = laneway::policies::load("default").unwrap();
    let (engine, driver) = Engine::builder(backend).policy(policy).build().unwrap();
    let reads = cases.iter().map(|case| {
        assert_eq!(model.tokenizer().encode_chat(&case.messages).unwrap(), case.prompt_ids);
        let request = Request::new(case.prompt_ids.clone())
            .max_tokens(Tokens(24))
            .stop_tokens(model.weights().config().stop_tokens())
            .sampling(Sampling::greedy().top_logprobs(2));
        let read = engine.submit(request).unwrap();
        async { read.await.unwrap().try_collect::<Vec<_>>().await.unwrap() }
    });
    let answers = join_all(reads);
    drop(engine);

    for (case, answer) in cases.iter().zip(block_on(join(answers, driver)).0) {
        let same = case.compare(&answer);
        println!("{}: {same} of {} tokens are the reference's", case.name, case.greedy_ids.len());
        if case.name == "needle" {
            let ids: Vec<_> = answer.iter().map(|token| token.id).collect();
            assert_eq!(model.tokenizer().decode(&ids), case.text);
        }
    }
}

#[test]
#[ignore = "downloads a model of 2.7 GB"]
fn granite_matches_its_cases() {
    check(include_str!("../../cases/granite.json"));
}

#[test]
#[ignore = "downloads a model of 270 MB"]
fn smollm2_matches_its_cases() {
    check(include_str!("../../cases/smollm2.json"));
}
