//! The bytes that each token adds to a text.
//!
//! A token may hold only part of a character, which the tokenizer's own decoder would replace with
//! U+FFFD. Working with raw bytes instead lets an answer stream at a constant cost per token, and
//! text that has been sent never needs correcting.

use std::collections::HashMap;

use laneway_core::TokenId;
use tokenizers::{Decoder, DecoderWrapper, Tokenizer};

use crate::TextError;

/// The bytes of every token, by id. Special tokens have none.
pub(crate) fn of(tokenizer: &Tokenizer) -> Result<HashMap<TokenId, Box<[u8]>>, TextError> {
    let decoder = tokenizer.get_decoder();
    let stages = match decoder {
        Some(DecoderWrapper::Sequence(sequence)) => sequence.get_decoders(),
        only => only.map_or(&[][..], std::slice::from_ref),
    };
    let byte_level = stages.iter().any(|stage| matches!(stage, DecoderWrapper::ByteLevel(_)));
    let fallback = stages.iter().any(|stage| matches!(stage, DecoderWrapper::ByteFallback(_)));
    let alphabet = byte_level_alphabet();

    let mut token_bytes = HashMap::new();
    for (name, id) in tokenizer.get_vocab(false) {
        let bytes = if byte_level {
            let bytes = name.chars().map(|letter| alphabet.get(&letter).copied());
            bytes.collect::<Option<_>>().unwrap_or_else(|| name.into_bytes())
        } else if let Some(byte) = fallback_byte(&name).filter(|_| fallback) {
            vec![byte]
        } else {
            in_running_text(decoder, name)?.into_bytes()
        };
        token_bytes.insert(id, bytes.into());
    }
    for (&id, added) in tokenizer.get_added_vocabulary().get_added_tokens_decoder() {
        let text = if added.special { "" } else { &added.content };
        token_bytes.insert(id, text.as_bytes().into());
    }
    Ok(token_bytes)
}

/// Maps the characters of a byte-level BPE vocabulary back to bytes. Such a vocabulary writes a
/// printable byte as itself, and the other bytes as U+0100 onwards.
fn byte_level_alphabet() -> HashMap<char, u8> {
    let (printable, others): (Vec<u8>, Vec<u8>) =
        (0..=u8::MAX).partition(|byte| matches!(byte, b'!'..=b'~' | 0xa1..=0xac | 0xae..));
    let printable = printable.into_iter().map(|byte| (char::from(byte), byte));
    printable.chain(('\u{100}'..).zip(others)).collect()
}

/// Parses a byte-fallback token, which SentencePiece vocabularies write like `<0xE6>`.
fn fallback_byte(name: &str) -> Option<u8> {
    let digits = name.strip_prefix("<0x")?.strip_suffix('>').filter(|digits| digits.len() == 2)?;
    u8::from_str_radix(digits, 16).ok()
}

/// Decodes a token as it appears in the middle of a text. Decoders drop the space before a text's
/// first token, so a dummy token is decoded before it and then removed.
fn in_running_text(decoder: Option<&DecoderWrapper>, name: String) -> Result<String, TextError> {
    let Some(decoder) = decoder else { return Ok(format!(" {name}")) };
    let text = decoder.decode(vec!["a".into(), name]).map_err(TextError::tokenizer)?;
    Ok(text.strip_prefix('a').unwrap_or(&text).to_owned())
}
