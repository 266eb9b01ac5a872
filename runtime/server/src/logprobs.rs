//! Log-probabilities, in the shape that each route has for them.

use std::borrow::Cow;

use laneway_core::{Token, TokenId};
use laneway_text::Tokenizer;
use serde::{Serialize, Serializer};

/// JSON has no -∞, and OpenAI writes this in its place.
const NEVER: f32 = -9999.0;

#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum Logprobs<'a> {
    Chat {
        content: Vec<Chosen<'a>>,
        refusal: (),
    },
    Text {
        tokens: Vec<Cow<'a, str>>,
        token_logprobs: Vec<f32>,
        top_logprobs: Vec<ByName<'a>>,
        text_offset: Vec<usize>,
    },
}

#[derive(Serialize)]
pub(crate) struct Chosen<'a> {
    #[serde(flatten)]
    entry: Entry<'a>,
    top_logprobs: Vec<Entry<'a>>,
}

#[derive(Serialize)]
struct Entry<'a> {
    token: Cow<'a, str>,
    logprob: f32,
    bytes: &'a [u8],
}

/// An object from tokens to log-probabilities, likeliest first.
pub(crate) struct ByName<'a>(Vec<Entry<'a>>);

/// How many characters an answer's tokens have begun so far.
#[derive(Clone, Default)]
pub(crate) struct Offset {
    characters: usize,
    /// The last bytes, enough to hold a character that is not yet whole.
    tail: Vec<u8>,
}

impl<'a> Logprobs<'a> {
    pub fn chat(tokenizer: &'a Tokenizer, tokens: &[Token]) -> Self {
        let chosen = |token: &Token| Chosen {
            entry: Entry::new(tokenizer, token.id, token.logprob),
            top_logprobs: alternatives(tokenizer, token),
        };
        Self::Chat { content: tokens.iter().map(chosen).collect(), refusal: () }
    }

    /// `offset` stands at the start of these tokens, and is moved past them.
    pub fn text(tokenizer: &'a Tokenizer, answer: &[Token], offset: &mut Offset) -> Self {
        let (mut tokens, mut token_logprobs) = (Vec::new(), Vec::new());
        let (mut top_logprobs, mut text_offset) = (Vec::new(), Vec::new());
        for token in answer {
            let entry = Entry::new(tokenizer, token.id, token.logprob);
            tokens.push(entry.token.clone());
            token_logprobs.push(entry.logprob);
            text_offset.push(offset.characters);
            offset.pass(entry.bytes);

            let mut top = alternatives(tokenizer, token);
            top.extend(token.top.iter().all(|&(id, _)| id != token.id).then_some(entry));
            top_logprobs.push(ByName(top));
        }
        Self::Text { tokens, token_logprobs, top_logprobs, text_offset }
    }
}

fn alternatives<'a>(tokenizer: &'a Tokenizer, token: &Token) -> Vec<Entry<'a>> {
    token.top.iter().map(|&(id, logprob)| Entry::new(tokenizer, id, logprob)).collect()
}

impl Offset {
    /// Bytes that are not UTF-8 count as the U+FFFDs that stand for them in the text.
    fn pass(&mut self, bytes: &[u8]) {
        let count = |bytes: &[u8]| String::from_utf8_lossy(bytes).chars().count();
        let before = count(&self.tail);
        self.tail.extend_from_slice(bytes);
        self.characters += count(&self.tail) - before;
        self.tail.drain(..self.tail.len().saturating_sub(3));
    }
}

impl<'a> Entry<'a> {
    /// Tokens with no text of their own still get names that tell them apart.
    fn new(tokenizer: &'a Tokenizer, id: TokenId, logprob: f32) -> Self {
        let bytes = tokenizer.bytes(id);
        let token = match str::from_utf8(bytes) {
            Ok("") => format!("token_id:{id}").into(),
            Ok(text) => text.into(),
            Err(_) => format!("bytes:{}", bytes.escape_ascii()).into(),
        };
        Self { token, logprob: logprob.max(NEVER), bytes }
    }
}

impl Serialize for ByName<'_> {
    /// Where two tokens are spelt alike, the likelier stands.
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let is_first = |&(at, entry): &(usize, &Entry<'_>)| {
            self.0[..at].iter().all(|earlier| earlier.token != entry.token)
        };
        let entries = self.0.iter().enumerate().filter(is_first);
        serializer.collect_map(entries.map(|(_, entry)| (&entry.token, entry.logprob)))
    }
}
