//! Half a surrogate pair in a JSON string, which JavaScript writes when it cuts an emoji in two.
//!
//! JSON's grammar allows one, but a Rust string can't hold it, and `serde_json` has no lossy mode.

const ESCAPE: usize = r"\ud83d".len();

/// Turns each escape of a lone surrogate into that of U+FFFD, as a browser's `TextEncoder` would.
/// The length stays the same, and so do the positions in the parser's errors.
pub(crate) fn replace_lone(json: &mut [u8]) {
    let mut at = 0;
    while let Some(offset) = json.get(at..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        at += offset;
        match code_unit(json, at) {
            Some(0xd800..=0xdbff)
                if matches!(code_unit(json, at + ESCAPE), Some(0xdc00..=0xdfff)) =>
            {
                at += ESCAPE;
            }
            Some(0xd800..=0xdfff) => json[at..at + ESCAPE].copy_from_slice(br"\ufffd"),
            _ => {}
        }
        // The escaped character may itself be a backslash.
        at += 2;
    }
}

/// The UTF-16 code unit of the `\u` escape that starts at `at`, if one does.
fn code_unit(json: &[u8], at: usize) -> Option<u16> {
    let digits = json.get(at..at + ESCAPE)?.strip_prefix(br"\u")?;
    u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}
