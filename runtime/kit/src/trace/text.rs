//! Decodes a trace file's bytes to text, and compares names regardless of case and punctuation.

use std::borrow::Cow;

use laneway_core::unicode;

use super::TraceError;

/// The most lines of titles and export details that may come before the data.
pub(super) const PREAMBLE: usize = 100;

/// Decodes `bytes` as UTF-8, UTF-16 or Latin-1, and turns every line end into `\n`.
pub(super) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, TraceError> {
    let refuse = |cause: &str| Err(TraceError::File(cause.into()));
    let with_mark = |mark: [u8; 2]| unicode::decode(&[&mark, bytes].concat()).into_owned().into();
    let text = match bytes {
        [0x1f, 0x8b, ..] => return refuse("it is compressed: unpack it with gunzip first"),
        [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => {
            return refuse("it is a workbook or a zip file: save the sheet as CSV, or unpack it");
        }
        [0xef, 0xbb, 0xbf, ..] | [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => unicode::decode(bytes),
        [_, 0, _, 0, ..] => with_mark([0xff, 0xfe]),
        [0, _, 0, _, ..] => with_mark([0xfe, 0xff]),
        // If it isn't UTF-8, assume Latin-1. Only labels can have non-ASCII characters, so that is
        // close enough for any Windows code page.
        _ => str::from_utf8(bytes)
            .map_or_else(|_| bytes.iter().map(|&byte| char::from(byte)).collect(), Cow::Borrowed),
    };
    if text.trim().is_empty() {
        return refuse("it is empty");
    }
    Ok(if text.contains('\r') {
        text.replace("\r\n", "\n").replace('\r', "\n").into()
    } else {
        text
    })
}

/// Whether `text` equals `name`, ignoring case, spaces and punctuation.
pub(super) fn is_named(text: &str, name: &str) -> bool {
    letters(text).eq(letters(name))
}

pub(super) fn letters(text: &str) -> impl Iterator<Item = char> {
    text.chars().filter(|it| it.is_alphanumeric()).map(|letter| letter.to_ascii_lowercase())
}

/// Whether `line` is a Markdown code fence, as in a trace copied from a web page.
pub(super) fn is_fence(line: &str) -> bool {
    line.trim().strip_prefix("```").is_some_and(|rest| rest.chars().all(char::is_alphabetic))
}

/// The first 40 characters of `value`, quoted and escaped for an error message.
pub(super) fn quoted(value: &str) -> String {
    let start: String = value.chars().take(40).collect();
    format!("{start:?}{}", if start.len() < value.len() { "..." } else { "" })
}
