//! When a chat's next turn includes the model's reply unchanged, the reply's tokens are found in
//! the prefix cache, under each style of template.

use std::sync::Arc;

use futures::executor::block_on;
use futures::future::select;
use laneway_core::{Capabilities, Fault, Pages, Request, Step, Token, TokenId, Tokens};
use laneway_engine::{Backend, Engine, Sampled, async_trait};
use laneway_text::{Message, TextEngine, Tokenizer};
use serde_json::{Value, json};

const SPECIAL: [&str; 5] = ["</s>", "<s>", "<|im_start|>", "[inst]", "[/inst]"];
const END: TokenId = 0;

/// A back end that gives every request the same reply, with a prefix cache of one token per page.
struct Reciter(Vec<TokenId>);

#[async_trait]
impl Backend for Reciter {
    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::new(names().len() as u32, Tokens(256));
        (capabilities.page_size, capabilities.pages) = (Tokens(1), Pages(1024));
        capabilities.shared_pages = true;
        capabilities
    }

    async fn run(&self, step: Arc<Step>) -> Result<Vec<Sampled>, Fault> {
        let ids = step.sampled().map(|piece| self.0.get(piece.answer.len()).unwrap_or(&END));
        Ok(ids.map(|&id| Ok(Token::new(id, 0.0))).collect())
    }
}

fn names() -> Vec<String> {
    let letters = ('!'..='~').chain(['▁', '\n']).map(String::from);
    SPECIAL.map(String::from).into_iter().chain(letters).chain(["▁a".into(), "▁b".into()]).collect()
}

/// Where the tokenizer puts a space before text.
#[derive(Clone, Copy, Debug)]
enum Space {
    Never,
    /// Only at the start of the prompt, as with `legacy: false` in a tokenizer's config.
    First,
    /// At the start of the prompt and after each special token, unless a space is there already, as
    /// with `legacy: true`.
    IfMissing,
    /// At the start of the prompt and after each special token, even if a space is there already,
    /// as in a GGUF file.
    Always,
}

fn tokenizer(space: Space, template: &str) -> Tokenizer {
    let added = SPECIAL.iter().zip(0..).map(|(content, id)| {
        json!({"id": id, "content": content, "special": true, "normalized": false,
            "single_word": false, "lstrip": false, "rstrip": false})
    });
    let scheme = match space {
        Space::Never | Space::Always => "never",
        Space::First => "first",
        Space::IfMissing => "always",
    };
    let vocab: Value = names().into_iter().zip(0..).collect();
    let json = json!({
        "added_tokens": added.collect::<Value>(),
        "normalizer": matches!(space, Space::Always).then(|| json!({"type": "Prepend", "prepend": "▁"})),
        "pre_tokenizer":
            {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": false},
        "model": {"type": "BPE", "vocab": vocab, "merges": [["▁", "a"], ["▁", "b"]]},
        "decoder": {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
    });
    Tokenizer::from_json(&json.to_string(), Some(template)).unwrap()
}

/// Builds a template from three expressions: for a user's turn, for a reply, and for the generation
/// prompt. In the first two, `text` is the message.
fn template([user, assistant, ask]: [&str; 3]) -> String {
    format!(
        "<s>{{% for m in messages %}}{{% set text = m.content %}}\
         {{{{ ({user}) if m.role == 'user' else ({assistant}) }}}}{{% endfor %}}{{{{ {ask} }}}}"
    )
}

const SMOLVLM: [&str; 3] =
    ["'User: ' + text + '</s>\n'", "'Assistant: ' + text + '</s>\n'", "'Assistant:'"];
const LLAMA_2: [&str; 3] = ["'[INST] ' + text + ' [/INST]'", "' ' + text.strip() + ' </s>'", "''"];
const FIRST_MISTRAL: [&str; 3] = ["'[INST] ' + text + ' [/INST]'", "text + '</s>'", "''"];
const MIXTRAL: [&str; 3] = ["' [INST] ' + text + ' [/INST]'", "' ' + text + '</s>'", "''"];
/// The style of later Mistral models, whose markers are special tokens.
const LATER_MISTRAL: [&str; 3] = ["'[inst]' + text + '[/inst]'", "text + '</s>'", "''"];
const ZEPHYR: [&str; 3] =
    ["'<|user|>\n' + text + '</s>\n'", "'<|assistant|>\n' + text + '</s>\n'", "'<|assistant|>\n'"];
const CHATML: [&str; 3] = [
    "'<|im_start|>user\n' + text + '</s>\n'",
    "'<|im_start|>assistant\n' + text + '</s>\n'",
    "'<|im_start|>assistant\n'",
];

/// Runs `test` on an engine whose model says the tokens that `reply` lists.
fn with_engine(tokenizer: Tokenizer, reply: &str, test: impl AsyncFnOnce(TextEngine)) {
    let names = names();
    let id = |name| names.iter().position(|it| it == name).unwrap() as TokenId;
    let (engine, driver) =
        Engine::builder(Reciter(reply.split(' ').map(id).collect())).build().unwrap();
    let engine = TextEngine::new(engine, tokenizer).with_stop_tokens(&[END]);
    block_on(select(Box::pin(test(engine.clone())), driver));
}

/// The reply's text, the prompt's length, and how much of it was cached.
async fn ask(engine: &TextEngine, request: Request) -> (String, Tokens, Tokens) {
    let mut answer = engine.submit(request).unwrap();
    (answer.text().await.unwrap(), answer.prompt_tokens(), answer.cached_tokens())
}

#[test]
fn the_next_turn_finds_the_whole_reply_in_the_cache() {
    use Space::{Always, First, IfMissing, Never};
    let any = &[Never, First, IfMissing, Always][..];
    let cases = [
        (SMOLVLM, any, "▁a ▁b .", "a b."),
        (SMOLVLM, any, "▁ ▁a ▁b", " a b"),
        (MIXTRAL, any, "▁a ▁b .", "a b."),
        (LLAMA_2, any, "▁a ▁b .", " a b."),
        (FIRST_MISTRAL, any, "▁a ▁b .", " a b."),
        (LATER_MISTRAL, &[Never, First, IfMissing], "▁a ▁b .", " a b."),
        (LATER_MISTRAL, &[Never, First, IfMissing], "▁ ▁a ▁b", "  a b"),
        (LATER_MISTRAL, &[Always], "▁a ▁b .", "a b."),
        (ZEPHYR, any, "a ▁b .", "a b."),
        (ZEPHYR, any, "▁a ▁b .", " a b."),
        (CHATML, any, "a ▁b .", "a b."),
        (CHATML, any, "▁a ▁b .", " a b."),
    ];
    for (style, spaces, said, text) in cases {
        for &space in spaces {
            with_engine(tokenizer(space, &template(style)), said, async |engine| {
                let mut chat = vec![Message::user("b a")];
                let mut known = Tokens::ZERO;
                for _ in 0..3 {
                    let (reply, prompt, cached) = ask(&engine, engine.chat(&chat).unwrap()).await;
                    assert!(cached >= known, "{cached} of {known}: {style:?}, {space:?}, {said}");
                    known = prompt + Tokens(3);
                    chat.extend([Message::assistant(reply), Message::user("a b")]);
                }
                assert_eq!(chat[1], Message::assistant(text), "{style:?}, {space:?}");
            });
        }
    }
}

#[test]
fn only_a_chats_reply_loses_the_space_and_only_at_its_start() {
    let tokenizer = || tokenizer(Space::Never, &template(SMOLVLM));
    with_engine(tokenizer(), "▁a ▁b", async |engine| {
        let prompt = engine.chat(&[Message::user("a")]).unwrap().prompt;
        assert_eq!(ask(&engine, engine.ids(prompt)).await.0, " a b");
    });
    for (said, text) in [("a ▁b", "a b"), ("<s> ▁a ▁b", "a b"), ("\n ▁a", "\n a")] {
        with_engine(tokenizer(), said, async |engine| {
            assert_eq!(ask(&engine, engine.chat(&[Message::user("a")]).unwrap()).await.0, text);
        });
    }
}
