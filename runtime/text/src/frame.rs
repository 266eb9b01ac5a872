//! The special tokens that a tokenizer adds around a text, such as a start token.

use laneway_core::TokenId;
use tokenizers::{Encoding, Token, Tokenizer};

use crate::TextError;

/// Whether the template or the tokenizer adds the start token to a chat's prompt.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ChatStart {
    /// Only the chat template adds the start token, as in transformers.
    Template,
    /// The tokenizer adds the start token unless the template already has, as in llama.cpp.
    Either,
}

/// The special tokens that a tokenizer's post-processor puts before and after a text.
pub(crate) struct Frame {
    pub before: Vec<TokenId>,
    after: Vec<TokenId>,
    chat_start: ChatStart,
}

impl Frame {
    pub fn new(tokenizer: &Tokenizer, chat_start: ChatStart) -> Result<Self, TextError> {
        const TEXT: TokenId = TokenId::MAX;
        let text = Encoding::from_tokens(vec![Token::new(TEXT, String::new(), (0, 0))], 0);
        let framed = tokenizer.post_process(text, None, true).map_err(TextError::tokenizer)?;
        let mut sides = framed.get_ids().split(|&id| id == TEXT).map(<[_]>::to_vec);
        let (before, after) = (sides.next().unwrap_or_default(), sides.next().unwrap_or_default());
        Ok(Self { before, after, chat_start })
    }

    /// Adds the surrounding special tokens to a rendered chat. `is_asked` means that the caller set
    /// `add_special_tokens(true)`. Otherwise nothing is added, except that a GGUF file's tokenizer
    /// adds the start token if the template left it out.
    pub fn around_chat(&self, mut ids: Vec<TokenId>, is_asked: bool) -> Vec<TokenId> {
        let starts = match self.chat_start {
            ChatStart::Template => is_asked,
            ChatStart::Either => !ids.starts_with(&self.before),
        };
        if starts {
            ids.splice(..0, self.before.iter().copied());
        }
        if is_asked {
            ids.extend(&self.after);
        }
        ids
    }
}
