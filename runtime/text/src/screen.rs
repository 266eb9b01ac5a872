//! Sizes a text up before it is tokenised, which takes far more memory than the text itself.

use laneway_core::{Bytes, Tokens};
use laneway_pictures::Cancel;

use crate::{TextError, Tokenizer};

/// How much text is counted at a time.
const SLICE: usize = 16 << 10;

/// The tokenizer keeps several copies of the text, each with 16 bytes of offsets for every byte.
const MEMORY_PER_BYTE: u64 = 128;
/// At worst each token is a word of its own, with half a dozen allocations.
const MEMORY_PER_TOKEN: u64 = 640;
/// Covers what a chat template writes around each part of a message, in bytes and in tokens.
const MARKUP: (u64, u64) = (64, 16);
/// Covers what a template writes once, such as a system prompt of its own.
const PREAMBLE: Bytes = Bytes(256 << 10);

/// The size of a prompt's text.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    pub bytes: usize,
    /// How many texts it comes in.
    pub parts: usize,
}

impl Extent {
    pub fn of<'a>(texts: impl Iterator<Item = &'a str>) -> Self {
        texts.fold(Self { bytes: 0, parts: 0 }, |sum, text| Self {
            bytes: sum.bytes + text.len(),
            parts: sum.parts + 1,
        })
    }

    /// The most memory that tokenising it takes, if it comes to this many `tokens`.
    pub fn memory(self, tokens: usize) -> Bytes {
        let bytes = self.bytes as u64 + MARKUP.0 * self.parts as u64;
        let tokens = tokens as u64 + MARKUP.1 * self.parts as u64;
        PREAMBLE + Bytes(bytes * MEMORY_PER_BYTE + tokens * MEMORY_PER_TOKEN)
    }

    /// The most memory that [`count`] takes.
    pub fn memory_to_count(self) -> Bytes {
        Bytes(self.bytes.min(SLICE) as u64 * (MEMORY_PER_BYTE + MEMORY_PER_TOKEN))
    }

    /// Whether it is so long that it is probably past `context`. Prose has four bytes to a token.
    pub fn is_suspect(self, context: Tokens) -> bool {
        self.bytes > context.get().saturating_mul(8).max(SLICE)
    }

    /// Refuses it if even the longest tokens could not spell it within `context`. A tokenizer may
    /// drop characters, and then no count of tokens would end the work.
    pub fn check(self, tokenizer: &Tokenizer, context: Tokens) -> Result<(), TextError> {
        let most = context.get().saturating_mul(tokenizer.longest_token().max(128));
        match self.bytes > most.max(8 * SLICE) {
            true => Err(TextError::PastContext { bytes: self.bytes, context }),
            false => Ok(()),
        }
    }
}

/// About how many tokens `texts` come to, counted a slice at a time. It stops and refuses them once
/// they are far past `context`. Near the limit it refuses nothing: the engine has the exact count.
pub(crate) fn count<'a>(
    tokenizer: &Tokenizer,
    texts: impl Iterator<Item = &'a str> + Clone,
    context: Tokens,
    cancel: &Cancel,
) -> Result<usize, TextError> {
    let mut counted = 0;
    for mut rest in texts.clone() {
        while !rest.is_empty() && !cancel.is_raised() {
            let (slice, after) = rest.split_at(rest.floor_char_boundary(SLICE));
            counted += tokenizer.count(slice)?;
            if counted / 2 > context.get() {
                return Err(TextError::PastContext { bytes: Extent::of(texts).bytes, context });
            }
            rest = after;
        }
    }
    Ok(counted)
}
