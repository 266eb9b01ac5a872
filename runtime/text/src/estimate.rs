//! Estimates a text's number of tokens, and the memory needed to tokenise it, which is far more
//! than the text's own size.

use laneway_core::{Bytes, Tokens};
use laneway_pictures::Cancel;

use crate::chat::nested;
use crate::{Chat, TextError, Tokenizer};

/// To count a text's tokens, this many bytes are tokenised at a time, which bounds the memory that
/// counting takes.
const SLICE: usize = 16 << 10;

/// The bytes of memory that tokenising takes per byte of text. The tokenizer keeps several copies
/// of the text, each with 16 bytes of offsets for every byte.
const MEMORY_PER_BYTE: u64 = 128;
/// The bytes of memory that tokenising takes per token. At worst each token is a separate word,
/// and the tokenizer makes half a dozen allocations for each word that it splits off.
const MEMORY_PER_TOKEN: u64 = 640;
/// An allowance, in bytes and in tokens, for what a chat template writes around each text.
const MARKUP: (u64, u64) = (64, 16);
/// The same for each JSON value: its quotes, commas and brackets, or its digits.
const PUNCTUATION: (u64, u64) = (16, 4);
/// A memory allowance for tokenising what a template writes once per prompt, such as its own system
/// prompt.
const PREAMBLE: Bytes = Bytes(256 << 10);

/// The size of a prompt's text.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TextSize {
    pub bytes: usize,
    /// How many separate texts the prompt has.
    pub texts: usize,
    /// The bytes and tokens to allow for the punctuation and indentation of its JSON.
    punctuation: (u64, u64),
}

impl TextSize {
    pub fn of(chat: &Chat) -> Self {
        let (bytes, texts) = (chat.texts().map(str::len).sum(), chat.prose().count());
        let mut size = Self { bytes, texts: texts.max(chat.messages.len()), punctuation: (0, 0) };
        for (depth, _) in chat.json().flat_map(nested) {
            // Some templates indent JSON by four spaces for each level.
            size.punctuation.0 += 4 * depth as u64 + PUNCTUATION.0;
            size.punctuation.1 += PUNCTUATION.1;
        }
        size
    }

    /// The most memory that tokenising the text can take, if it has `tokens` tokens.
    pub fn memory(self, tokens: usize) -> Bytes {
        let bytes = self.bytes as u64 + MARKUP.0 * self.texts as u64 + self.punctuation.0;
        let tokens = tokens as u64 + MARKUP.1 * self.texts as u64 + self.punctuation.1;
        PREAMBLE + Bytes(bytes * MEMORY_PER_BYTE + tokens * MEMORY_PER_TOKEN)
    }

    /// The most memory that [`count`] takes.
    pub fn memory_to_count(self) -> Bytes {
        Bytes(self.bytes.min(SLICE) as u64 * (MEMORY_PER_BYTE + MEMORY_PER_TOKEN))
    }

    /// Whether the text is probably too long for `context`: over eight bytes per token of context,
    /// where prose has about four.
    pub fn is_probably_too_long(self, context: Tokens) -> bool {
        self.bytes > context.get().saturating_mul(8).max(SLICE)
    }

    /// Fails if the text couldn't fit `context` even if it consisted of the longest tokens.
    /// Counting tokens isn't enough to bound the work, because a tokenizer may drop characters.
    pub fn check(self, tokenizer: &Tokenizer, context: Tokens) -> Result<(), TextError> {
        let most = context.get().saturating_mul(tokenizer.longest_token().max(128));
        match self.bytes > most.max(8 * SLICE) {
            true => Err(TextError::PastContext { bytes: self.bytes, context }),
            false => Ok(()),
        }
    }
}

/// Approximately counts the tokens in `chat`, `SLICE` bytes at a time. Fails as soon as the count
/// is over twice `context`. A text that is over by less is refused later by the engine, which has
/// the exact count.
pub(crate) fn count(
    tokenizer: &Tokenizer,
    chat: &Chat,
    context: Tokens,
    cancel: &Cancel,
) -> Result<usize, TextError> {
    let mut counted = 0;
    for mut rest in chat.texts() {
        while !rest.is_empty() && !cancel.is_raised() {
            let (slice, after) = rest.split_at(rest.floor_char_boundary(SLICE));
            counted += tokenizer.count(slice)?;
            if counted / 2 > context.get() {
                return Err(TextError::PastContext { bytes: TextSize::of(chat).bytes, context });
            }
            rest = after;
        }
    }
    Ok(counted)
}
