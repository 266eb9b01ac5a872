//! Strips the leading space from a chat's reply if the template would add it again in the next
//! turn. That whitespace is called the separator.
//!
//! Some templates end a prompt with `Assistant:`, and write an earlier reply as `Assistant: Hello`.
//! The model generates that space itself, as part of its first token. If the space stayed in the
//! reply, it would be doubled when the reply is sent back. The model would then see a chat unlike
//! those that it was trained on, and the prefix cache would miss from there on. The space that
//! SentencePiece adds after a special token has the same effect.

use laneway_core::TokenId;

use crate::{Message, Tokenizer};

/// Finds the whitespace that the chat template and tokenizer always put before an assistant's
/// earlier reply, by encoding two sample chats.
pub(crate) fn find(tokenizer: &Tokenizer) -> Option<Vec<u8>> {
    const REPLY: &str = "a";
    let question = Message::user("b");
    let next_turn = |reply: &str| -> Option<Vec<TokenId>> {
        tokenizer.encode_chat(&[question.clone(), Message::assistant(reply), question.clone()]).ok()
    };
    let first = tokenizer.encode_chat(std::slice::from_ref(&question)).ok()?;
    let second = next_turn(REPLY)?;
    let text = tokenizer.decode(second.strip_prefix(&first[..])?);
    let (separator, rest) = text.split_at(text.len() - text.trim_start().len());
    // The separator is not doubled in the next turn if the template trims replies, or if the
    // tokenizer adds the space only when it is missing.
    let is_doubled = next_turn(&format!("{separator}{REPLY}"))? != second;
    (rest.starts_with(REPLY) && is_doubled).then(|| separator.into())
}

/// The whitespace that is still to be stripped from the start of a reply, as its tokens arrive.
#[derive(Debug, Default)]
pub(crate) struct Separator(pub Vec<u8>);

impl Separator {
    /// Strips from the start of the next token's `bytes` any whitespace that is still to be removed
    /// from the reply, and returns the rest.
    pub fn skip<'a>(&mut self, bytes: &'a [u8]) -> &'a [u8] {
        let shared = bytes.iter().zip(&self.0).take_while(|(one, other)| one == other).count();
        let has_begun = shared < bytes.len();
        self.0.drain(..if has_begun { self.0.len() } else { shared });
        &bytes[shared..]
    }
}
