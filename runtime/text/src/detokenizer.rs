//! Turns one answer's tokens into deltas.
//!
//! A token's bytes are first gathered into whole characters. In a chat that can have reasoning or
//! tool calls, a parser then sets those apart. What is left is the text, which is searched for stop
//! strings.

use std::sync::Arc;

use laneway_core::{Request, Token, TokenId, Tokens};

use crate::buffer::TextBuffer;
use crate::reply::{Parser, Reply};
use crate::separator::Separator;
use crate::{Delta, Tokenizer};

/// The state needed to turn one request's tokens into text, reasoning and calls.
pub(crate) struct Detokenizer {
    tokenizer: Tokenizer,
    stop_tokens: Vec<TokenId>,
    separator: Separator,
    parts: Option<Parts>,
    /// Holds back text that may be the start of a stop string.
    pub text: TextBuffer,
}

/// Sets a reply's reasoning and calls apart from its text.
struct Parts {
    reply: Arc<Reply>,
    characters: TextBuffer,
    parser: Parser,
    reasoning_tokens: Tokens,
}

impl Detokenizer {
    pub fn of(request: &Request, tokenizer: &Tokenizer) -> Self {
        let reply = request.reply_format.as_ref().and_then(|format| format.reader::<Reply>());
        let separator = reply.as_ref().map(|reply| reply.separator()).unwrap_or_default();
        let parts = reply.and_then(|reply| {
            let (parser, characters) = (reply.parser()?, TextBuffer::default());
            Some(Parts { reply, characters, parser, reasoning_tokens: Tokens::ZERO })
        });
        let (tokenizer, stop_tokens) = (tokenizer.clone(), request.stop_tokens.clone());
        Self { tokenizer, stop_tokens, separator, parts, text: TextBuffer::default() }
    }

    pub fn push(&mut self, token: Token) -> Delta {
        let Self { tokenizer, stop_tokens, separator, parts, text } = self;
        let is_marker = |name: &str| parts.as_ref().is_some_and(|it| it.reply.is_marker(name));
        let delta = match tokenizer.special_name(token.id) {
            Some(name) if is_marker(&name) => push_bytes(name.as_bytes(), parts, text),
            Some(name) => Delta { text: text.push_special(&name), ..Delta::default() },
            None if stop_tokens.contains(&token.id) => Delta::default(),
            None => push_bytes(separator.skip(tokenizer.bytes(token.id)), parts, text),
        };
        Delta { token: Some(token), ..delta }
    }

    /// Ends the answer, and returns what was still held back.
    pub fn finish(&mut self) -> Delta {
        let mut delta = Delta::default();
        if let Some(parts) = self.parts.as_mut().filter(|_| !self.text.is_stopped()) {
            delta = parts.parser.finish(parts.characters.finish());
        }
        delta.text = self.text.push(delta.text.as_bytes()) + &self.text.finish();
        delta
    }

    /// How many calls have begun.
    pub fn calls(&self) -> usize {
        self.parts.as_ref().map_or(0, |parts| parts.parser.calls())
    }

    /// How many tokens have been reasoning, with its markers.
    pub fn reasoning_tokens(&self) -> Tokens {
        self.parts.as_ref().map_or(Tokens::ZERO, |parts| parts.reasoning_tokens)
    }
}

/// Passes `bytes` through the parser, if there is one, and what is text of them through `text`.
fn push_bytes(bytes: &[u8], parts: &mut Option<Parts>, text: &mut TextBuffer) -> Delta {
    let Some(Parts { characters, parser, reasoning_tokens, .. }) = parts else {
        return Delta { text: text.push(bytes), ..Delta::default() };
    };
    let was_reasoning = parser.is_reasoning();
    let mut delta = parser.push(characters.push(bytes));
    *reasoning_tokens += Tokens((was_reasoning || parser.is_reasoning()).into());
    delta.text = text.push(delta.text.as_bytes());
    if !delta.calls.is_empty() {
        // No stop string goes on across a call, so the text before the call is certain.
        delta.text += &text.finish();
    }
    delta
}
