//! Makes a reply that is sent back in the next turn split into the tokens that the model made.
//!
//! Some templates end a prompt with `Assistant:`, and write an earlier reply as `Assistant: Hello`.
//! The model then makes that space itself, as part of its first token. Left in the reply, it would
//! come back doubled: the model would read a chat unlike those that it was trained on, and the
//! prefix cache would miss from there on. SentencePiece's space after a special token does the same.

use laneway_core::TokenId;

use crate::{Message, Tokenizer};

/// The whitespace that the next turn's prompt puts before a reply, whatever the reply starts with.
pub(crate) fn separator(tokenizer: &Tokenizer) -> Option<Vec<u8>> {
    const REPLY: &str = "a";
    let question = Message::user("b");
    let next_turn = |reply: &str| -> Option<Vec<TokenId>> {
        tokenizer.encode_chat(&[question.clone(), Message::assistant(reply), question.clone()]).ok()
    };
    let first = tokenizer.encode_chat(std::slice::from_ref(&question)).ok()?;
    let second = next_turn(REPLY)?;
    let text = tokenizer.decode(second.strip_prefix(&first[..])?);
    let (separator, rest) = text.split_at(text.len() - text.trim_start().len());
    // A template that trims replies, or a tokenizer that adds only a missing space, doubles nothing.
    let is_doubled = next_turn(&format!("{separator}{REPLY}"))? != second;
    (rest.starts_with(REPLY) && is_doubled).then(|| separator.into())
}

/// What is left of a separator, which is taken off the start of a reply as its tokens come.
#[derive(Debug, Default)]
pub(crate) struct Opening(Vec<u8>);

impl Opening {
    pub fn new(separator: &[u8]) -> Self {
        Self(separator.to_vec())
    }

    /// The part of the next token's `bytes` that belongs to the reply.
    pub fn skip<'a>(&mut self, bytes: &'a [u8]) -> &'a [u8] {
        let shared = bytes.iter().zip(&self.0).take_while(|(one, other)| one == other).count();
        let has_begun = shared < bytes.len();
        self.0.drain(..if has_begun { self.0.len() } else { shared });
        &bytes[shared..]
    }
}
