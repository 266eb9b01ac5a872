//! Repairs lone UTF-16 surrogates in JSON strings, which JavaScript writes when it cuts an emoji in
//! two.
//!
//! JSON's grammar allows a lone surrogate, but a Rust string can't hold one, and `serde_json` has
//! no lossy mode.

const ESCAPE: usize = r"\ud83d".len();

/// Replaces each escaped lone surrogate with `\ufffd`, as a browser's `TextEncoder` would. The
/// length doesn't change, so the positions in parse errors stay right.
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
        // Skip the escaped character too, since it may itself be a backslash.
        at += 2;
    }
}

/// The UTF-16 code unit of the `\u` escape that starts at `at`, if one does.
fn code_unit(json: &[u8], at: usize) -> Option<u16> {
    let digits = json.get(at..at + ESCAPE)?.strip_prefix(br"\u")?;
    u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}
