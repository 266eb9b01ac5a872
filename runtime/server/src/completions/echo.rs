//! `echo`: a text completion that begins with its own prompt.

use laneway_core::{Bytes, TokenId};
use laneway_text::Tokenizer;

use crate::parse::Prompt;

/// One prompt that the reply repeats.
pub(super) struct Echo {
    /// A prompt of ids is turned into text only once the engine has taken it, so that it is known to
    /// fit the context.
    prompt: Prompt,
    /// About how many bytes the prompt's text has.
    pub size: usize,
}

impl Echo {
    pub fn new(prompt: &Prompt, tokenizer: &Tokenizer) -> Self {
        let size = match prompt {
            Prompt::Text(text) => text.len(),
            Prompt::Ids(ids) => spelled_size(tokenizer, ids),
        };
        Self { prompt: prompt.clone(), size }
    }

    /// The most memory for the prompt, its text, and the copies of that text in one event.
    pub fn memory(&self) -> Bytes {
        let ids = if let Prompt::Ids(ids) = &self.prompt { size_of_val(&ids[..]) } else { 0 };
        Bytes::of(ids + 8 * self.size)
    }

    pub fn text(&mut self, tokenizer: &Tokenizer) -> &str {
        if let Prompt::Ids(ids) = &self.prompt {
            let text = tokenizer.decode_prompt(ids).unwrap_or_else(|_| tokenizer.decode(ids));
            self.prompt = Prompt::Text(text);
        }
        if let Prompt::Text(text) = &self.prompt { text } else { "" }
    }
}

/// How many bytes `ids` spell, special tokens included.
pub(crate) fn spelled_size(tokenizer: &Tokenizer, ids: &[TokenId]) -> usize {
    ids.iter().map(|&id| tokenizer.spelling(id).len()).sum()
}

/// How many bytes at the start of `rest`, the part of a prompt's text that no token has covered yet,
/// belong to the next token, `id`.
///
/// A tokenizer may add a start token or a space that the text doesn't have. If it changed the text
/// in another way, such as by normalising it, the token's own length is the best guess.
pub(super) fn covered_by(tokenizer: &Tokenizer, id: TokenId, rest: &[u8]) -> usize {
    let spelling = tokenizer.spelling(id);
    let forms = [Some(&spelling[..]), spelling.strip_prefix(b" ")];
    let found = forms.into_iter().flatten().find(|form| rest.starts_with(form));
    found.map_or(tokenizer.bytes(id).len(), <[u8]>::len).min(rest.len())
}
