//! Log-probabilities in OpenAI's two formats: one for chats, and one for text completions.

use std::borrow::Cow;

use laneway_core::{Token, TokenId};
use laneway_text::Tokenizer;
use serde::{Serialize, Serializer};

/// The log-probability of an impossible token. JSON has no -∞, and OpenAI writes this instead.
pub(super) const IMPOSSIBLE: f32 = -9999.0;

#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum Logprobs<'a> {
    Chat {
        content: Vec<Chosen<'a>>,
        refusal: (),
    },
    Text {
        tokens: Vec<Cow<'a, str>>,
        token_logprobs: Vec<Option<f32>>,
        top_logprobs: Vec<Option<ByName<'a>>>,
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

/// Serialises as a JSON object from token text to log-probability, likeliest first.
pub(crate) struct ByName<'a>(Vec<Entry<'a>>);

/// Tracks `text_offset`: the number of characters in an answer's tokens so far, including a last
/// one that is still incomplete.
#[derive(Clone, Default)]
pub(crate) struct Offset {
    characters: usize,
    /// The answer's last three bytes so far, which are enough to hold an incomplete character.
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

    /// Builds the log-probabilities of the tokens in `run`, which begin at `text_offset` in the text,
    /// in the format of `/v1/completions`. If `opens_prompt`, the first token has none.
    pub fn text(
        tokenizer: &'a Tokenizer,
        run: &[Token],
        text_offset: Vec<usize>,
        opens_prompt: bool,
    ) -> Self {
        let (mut tokens, mut token_logprobs, mut top_logprobs) = (vec![], vec![], vec![]);
        for token in run {
            let entry = Entry::new(tokenizer, token.id, token.logprob);
            let is_scored = !(opens_prompt && tokens.is_empty());
            tokens.push(entry.token.clone());
            token_logprobs.push(is_scored.then_some(entry.logprob));

            let mut top = alternatives(tokenizer, token);
            top.extend(token.top.iter().all(|&(id, _)| id != token.id).then_some(entry));
            top_logprobs.push(is_scored.then_some(ByName(top)));
        }
        Self::Text { tokens, token_logprobs, top_logprobs, text_offset }
    }
}

fn alternatives<'a>(tokenizer: &'a Tokenizer, token: &Token) -> Vec<Entry<'a>> {
    token.top.iter().map(|&(id, logprob)| Entry::new(tokenizer, id, logprob)).collect()
}

impl Offset {
    /// Advances past `bytes`, and returns the offset at which they begin. Invalid UTF-8 counts as the
    /// U+FFFD characters that replace it in the text.
    pub fn pass(&mut self, bytes: &[u8]) -> usize {
        let count = |bytes: &[u8]| String::from_utf8_lossy(bytes).chars().count();
        let (start, before) = (self.characters, count(&self.tail));
        self.tail.extend_from_slice(bytes);
        self.characters += count(&self.tail) - before;
        self.tail.drain(..self.tail.len().saturating_sub(3));
        start
    }
}

impl<'a> Entry<'a> {
    /// A token that is special, or is not valid UTF-8 by itself, is named by its id or its bytes,
    /// so that different tokens get different names.
    fn new(tokenizer: &'a Tokenizer, id: TokenId, logprob: f32) -> Self {
        let bytes = tokenizer.bytes(id);
        let token = match str::from_utf8(bytes) {
            Ok("") => format!("token_id:{id}").into(),
            Ok(text) => text.into(),
            Err(_) => format!("bytes:{}", bytes.escape_ascii()).into(),
        };
        Self { token, logprob: logprob.max(IMPOSSIBLE), bytes }
    }
}

impl Serialize for ByName<'_> {
    /// If two tokens have the same text, only the likelier is written, since keys must be unique.
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let is_first = |&(at, entry): &(usize, &Entry<'_>)| {
            self.0[..at].iter().all(|earlier| earlier.token != entry.token)
        };
        let entries = self.0.iter().enumerate().filter(is_first);
        serializer.collect_map(entries.map(|(_, entry)| (&entry.token, entry.logprob)))
    }
}
