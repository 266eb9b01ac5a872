//! The bytes that each token adds to a text.
//!
//! A token may hold part of a character, which the tokenizer's own decoder hides behind U+FFFD.
//! With the bytes at hand, an answer streams at a constant cost per token, and what was sent never
//! has to be taken back.

use std::collections::HashMap;

use laneway_core::TokenId;
use tokenizers::{Decoder, DecoderWrapper};

use crate::TextError;

/// Every token's bytes. Those of special tokens are empty.
pub(crate) struct Spellings(HashMap<TokenId, Box<[u8]>>);

impl Spellings {
    pub fn new(tokenizer: &tokenizers::Tokenizer) -> Result<Self, TextError> {
        let decoder = tokenizer.get_decoder();
        let stages = match decoder {
            Some(DecoderWrapper::Sequence(sequence)) => sequence.get_decoders(),
            only => only.map_or(&[][..], std::slice::from_ref),
        };
        let byte_level = stages.iter().any(|stage| matches!(stage, DecoderWrapper::ByteLevel(_)));
        let fallback = stages.iter().any(|stage| matches!(stage, DecoderWrapper::ByteFallback(_)));
        let alphabet = byte_level_alphabet();

        let mut spellings = HashMap::new();
        for (name, id) in tokenizer.get_vocab(false) {
            let bytes = if byte_level {
                let bytes = name.chars().map(|letter| alphabet.get(&letter).copied());
                bytes.collect::<Option<_>>().unwrap_or_else(|| name.into_bytes())
            } else if let Some(byte) = fallback_byte(&name).filter(|_| fallback) {
                vec![byte]
            } else {
                in_running_text(decoder, name)?.into_bytes()
            };
            spellings.insert(id, bytes.into());
        }
        for (&id, added) in tokenizer.get_added_vocabulary().get_added_tokens_decoder() {
            let text = if added.special { "" } else { &added.content };
            spellings.insert(id, text.as_bytes().into());
        }
        Ok(Self(spellings))
    }

    /// The most bytes that one token adds.
    pub fn longest(&self) -> usize {
        self.0.values().map(|bytes| bytes.len()).max().unwrap_or(0)
    }

    /// Models pad their vocabulary past the tokenizer's. Those ids add nothing.
    pub fn get(&self, id: TokenId) -> &[u8] {
        self.0.get(&id).map_or(&[], |bytes| bytes)
    }
}

/// Byte-level vocabularies write a printable byte as itself, and the others as U+0100 onwards.
fn byte_level_alphabet() -> HashMap<char, u8> {
    let (printable, others): (Vec<u8>, Vec<u8>) =
        (0..=u8::MAX).partition(|byte| matches!(byte, b'!'..=b'~' | 0xa1..=0xac | 0xae..));
    let printable = printable.into_iter().map(|byte| (char::from(byte), byte));
    printable.chain(('\u{100}'..).zip(others)).collect()
}

/// SentencePiece vocabularies write a lone byte as `<0xE6>`.
fn fallback_byte(name: &str) -> Option<u8> {
    let digits = name.strip_prefix("<0x")?.strip_suffix('>').filter(|digits| digits.len() == 2)?;
    u8::from_str_radix(digits, 16).ok()
}

/// Decoders drop the space before a text's first token, so this one is decoded after another.
fn in_running_text(decoder: Option<&DecoderWrapper>, name: String) -> Result<String, TextError> {
    let Some(decoder) = decoder else { return Ok(format!(" {name}")) };
    let text = decoder.decode(vec!["a".into(), name]).map_err(TextError::tokenizer)?;
    Ok(text.strip_prefix('a').unwrap_or(&text).to_owned())
}
