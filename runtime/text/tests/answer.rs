//! Answers as text, through an engine whose back end follows a script.

use std::sync::Arc;

use futures::executor::block_on;
use futures::future::select;
use futures::{StreamExt, TryStreamExt};
use laneway_core::{Capabilities, Fault, Finish, Step, Token, TokenId, Tokens};
use laneway_engine::{Backend, Engine, Sampled, async_trait};
use laneway_text::{Message, TextEngine, TextError, Tokenizer};
use serde_json::{Value, json};

/// Token 0 holds the bytes E6 AD, and token 1 the byte AA.
const VOCABULARY: [&str; 7] = ["æŃ", "ª", "a", "E", "N", "Da", "."];
const PERIOD: TokenId = 6;

/// A back end that repeats its prompt as the answer, and fails when the prompt runs out.
struct Parrot;

#[async_trait]
impl Backend for Parrot {
    fn capabilities(&self) -> Capabilities {
        Capabilities::new(VOCABULARY.len() as u32, Tokens(64))
    }

    async fn run(&self, step: Arc<Step>) -> Result<Vec<Sampled>, Fault> {
        let ids = step.sampled().map(|piece| piece.request.prompt.get(piece.answer.len()));
        ids.map(|id| Ok(Ok(Token::new(*id.ok_or(Fault::step("out of words"))?, 0.0)))).collect()
    }
}

fn with_engine(test: impl AsyncFnOnce(TextEngine)) {
    let vocab: Value = VOCABULARY.into_iter().zip(0..).collect();
    let json = json!({
        "model": {"type": "BPE", "vocab": vocab, "merges": []},
        "decoder": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false},
    });
    let tokenizer = Tokenizer::from_json(&json.to_string(), Some("{{ messages[0].content }}"));
    let (engine, driver) = Engine::builder(Parrot).build().unwrap();
    let engine = TextEngine::new(engine, tokenizer.unwrap()).with_stop_tokens(&[PERIOD]);
    block_on(select(Box::pin(test(engine.clone())), driver));
}

/// Collects each delta's token and text, and the reason for the finish.
async fn deltas(
    engine: &TextEngine,
    script: &[TokenId],
) -> (Vec<(Option<TokenId>, String)>, Option<Finish>) {
    let request = engine.ids(script).max_tokens(Tokens::of(script.len()));
    let mut answer = engine.submit(request).unwrap().stop_at(["END"]);
    let deltas = answer.by_ref().map_ok(|delta| (delta.token.map(|token| token.id), delta.text));
    (deltas.try_collect().await.unwrap(), answer.finish())
}

#[test]
fn a_character_that_spans_tokens_is_sent_after_the_second() {
    with_engine(async |engine| {
        let sent = vec![(Some(0), "".into()), (Some(1), "歪".into())];
        assert_eq!(deltas(&engine, &[0, 1]).await, (sent, Some(Finish::Length)));
        assert_eq!(engine.tokenizer().decode(&[0, 1]), "歪");
    });
}

#[test]
fn a_stop_string_finishes_the_answer_and_frees_its_slot() {
    with_engine(async |engine| {
        // There is one slot, and the first answer is kept alive, so its stop string must free the
        // slot.
        let mut first = engine.submit(engine.ids([2, 3, 4, 5, 2, 2])).unwrap().stop_at(["END"]);
        assert_eq!(first.text().await.unwrap(), "a");
        assert_eq!(first.finish(), Some(Finish::Stop));

        let (sent, finish) = deltas(&engine, &[3, 4, 5]).await;
        assert_eq!((sent.len(), finish), (3, Some(Finish::Stop)), "a stop in the last token");
    });
}

#[test]
fn held_text_is_released_at_the_end_and_a_stop_token_adds_none() {
    with_engine(async |engine| {
        let sent = vec![(Some(3), "".into()), (Some(PERIOD), "".into()), (None, "E".into())];
        assert_eq!(deltas(&engine, &[3, PERIOD, 2]).await, (sent, Some(Finish::Stop)));
    });
}

#[test]
fn held_text_is_released_ahead_of_an_error() {
    with_engine(async |engine| {
        let mut answer = engine.submit(engine.ids([3])).unwrap().stop_at(["END"]);
        let sent = answer.by_ref().map(|delta| delta.map_or_else(|e| e.to_string(), |d| d.text));
        let sent: Vec<_> = sent.collect().await;
        assert!(matches!(&sent[..], [_, held, error] if held == "E" && error.contains("of words")));
        assert_eq!(answer.finish(), None);
    });
}

#[test]
fn text_far_past_the_context_is_refused_without_being_tokenised() {
    with_engine(async |engine| {
        let (text, context) = ("a".repeat(1 << 20), Tokens(64));
        let refusal = Err(TextError::PastContext { bytes: text.len(), context });
        assert_eq!(engine.complete(&text), refusal);
        assert_eq!(engine.chat(&[Message::user(text)]), refusal);

        // This tokenizer drops unknown characters, so a long text can still fit.
        let sparse = engine.complete(&format!("{}a", "?".repeat(1 << 16))).unwrap();
        assert_eq!(sparse.prompt, [2]);
        // Beyond some length, the text is refused by its size alone.
        assert_eq!(engine.complete(&"?".repeat(1 << 20)), refusal);
        // A text that is too short to be refused by its size alone is refused only after its tokens
        // have been counted.
        let counted = Err(TextError::PastContext { bytes: 1 << 16, context });
        assert_eq!(engine.complete(&"a".repeat(1 << 16)), counted);
    });
}
