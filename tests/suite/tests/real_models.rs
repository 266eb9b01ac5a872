//! Real models give the answers that transformers gives in float32.

use futures::TryStreamExt;
use futures::executor::block_on;
use futures::future::{join, join_all};
use laneway::{
    DeviceChoice, Limits, Loader, Message, Part, PictureFile, Request, Role, Sampling, TextEngine,
    Token, TokenId, Tokens,
};
use serde::Deserialize;

/// With bf16, we may pick a token other than the reference's best if their log-probabilities are
/// this close, in nats.
const NEAR_TIE: f32 = 0.3;

#[derive(Deserialize)]
struct Cases {
    model: String,
    cases: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    name: String,
    #[serde(flatten)]
    chat: Chat,
    prompt_ids: Vec<TokenId>,
    greedy_ids: Vec<TokenId>,
    text: String,
    /// The five likeliest tokens at each step.
    top_logprobs: Vec<Vec<(TokenId, f32)>>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Chat {
    Text { messages: Vec<Message> },
    Picture { picture: String, question: String },
}

impl Case {
    fn messages(&self) -> Vec<Message> {
        match &self.chat {
            Chat::Text { messages } => messages.clone(),
            Chat::Picture { picture, question } => {
                let path = format!("{}/../cases/{picture}", env!("CARGO_MANIFEST_DIR"));
                let picture = Part::Picture(PictureFile::read(path).unwrap());
                vec![Message::from_parts(Role::User, [picture, Part::Text(question.clone())])]
            }
        }
    }

    /// Compares `answer` with the reference's, token by token. It stops after the first near tie at
    /// which we picked another token. Returns how many tokens matched.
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

/// How much of the prompt was cached, and the answer.
async fn ask(text: &TextEngine, request: Request) -> (Tokens, Vec<Token>) {
    let request = request.max_tokens(Tokens(24)).sampling(Sampling::greedy().top_logprobs(2));
    let decode = text.engine().submit(request).unwrap().await.unwrap();
    (decode.cached(), decode.try_collect().await.unwrap())
}

/// Runs all the cases at once, so that the short ones decode while the long needle-in-a-haystack
/// prompt is read. Then calls `afterwards` with the same engine.
fn check(json: &str, afterwards: impl AsyncFnOnce(&TextEngine, &[Case])) {
    let Cases { model, cases } = serde_json::from_str(json).unwrap();
    let model = Loader::new(model).device(DeviceChoice::Cpu).load().unwrap();
    let policy = laneway::policies::load("default").unwrap();
    let (text, driver) = model.start(policy, Limits::default()).unwrap();
    let checks = async move {
        let answers = cases.iter().map(|case| {
            let request = text.chat(case.messages()).unwrap();
            assert_eq!(request.prompt, case.prompt_ids, "{}", case.name);
            ask(&text, request)
        });
        for (case, (_, answer)) in cases.iter().zip(join_all(answers).await) {
            let (same, all) = (case.compare(&answer), case.greedy_ids.len());
            println!("{}: {same} of {all} tokens are the reference's", case.name);
            if case.name == "needle" {
                assert_eq!(text_of(&text, &answer), case.text);
            }
        }
        afterwards(&text, &cases).await;
        finds_its_reply_in_the_cache(&text).await;
    };
    block_on(join(checks, driver));
}

/// Asks for a reply that crosses into a new page, and sends it back in a second turn.
async fn finds_its_reply_in_the_cache(text: &TextEngine) {
    let page = text.engine().capabilities().page_size.0;
    let mut chat = vec![Message::user("Write a long story about a lighthouse keeper.")];
    let request = text.chat(&chat).unwrap().sampling(Sampling::greedy());
    let filled = (request.prompt_len().0 / page + 1) * page;
    let request = request.max_tokens(Tokens(page + 2));
    let reply = text.submit(request).unwrap().text().await.unwrap();
    chat.extend([Message::assistant(&reply), Message::user("Go on.")]);
    let (cached, _) = ask(text, text.chat(&chat).unwrap()).await;
    assert!(cached.0 >= filled, "{cached} are cached after {reply:?}");
}

fn text_of(text: &TextEngine, answer: &[Token]) -> String {
    text.tokenizer().decode(&answer.iter().map(|token| token.id).collect::<Vec<_>>())
}

#[test]
#[ignore = "downloads a model of 2.7 GB"]
fn granite_matches_its_cases() {
    check(include_str!("../../cases/granite.json"), async |_, _| {});
}

#[test]
#[ignore = "downloads a model of 270 MB"]
fn smollm2_matches_its_cases() {
    check(include_str!("../../cases/smollm2.json"), async |_, _| {});
}

#[test]
#[ignore = "downloads a model of 510 MB"]
fn smolvlm_matches_its_cases_and_sees_the_picture_in_a_cached_second_turn() {
    check(include_str!("../../cases/smolvlm.json"), async |text, cases| {
        let page = text.engine().capabilities().page_size.0;
        for (case, word) in cases.iter().zip(["NORTH", "SOUTH"]) {
            let mut messages = case.messages();
            messages.push(Message::assistant("Let me look."));
            messages.push(Message::user("What word is written in the picture?"));
            let (cached, answer) = ask(text, text.chat(&messages).unwrap()).await;
            assert_eq!(cached.0, case.prompt_ids.len() as u32 / page * page);
            let answer = text_of(text, &answer);
            assert!(answer.to_uppercase().contains(word), "{answer}");
        }
    });
}
