//! Decoding a text file's bytes, whether it was saved as UTF-8 or as UTF-16.

use std::borrow::Cow;

/// Reads UTF-16 after a byte order mark, as PowerShell's `>` writes, and otherwise UTF-8. The mark
/// is dropped, and invalid sequences become U+FFFD.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    match utf16_units(bytes) {
        Some(units) => String::from_utf16_lossy(&units).into(),
        None => String::from_utf8_lossy(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes)),
    }
}

/// The code units after UTF-16's byte order mark, if `bytes` starts with one. An odd last byte is
/// left out.
pub fn utf16_units(bytes: &[u8]) -> Option<Vec<u16>> {
    let (mark, pairs) = bytes.as_chunks().0.split_first()?;
    let unit = match mark {
        [0xff, 0xfe] => u16::from_le_bytes,
        [0xfe, 0xff] => u16::from_be_bytes,
        _ => return None,
    };
    Some(pairs.iter().copied().map(unit).collect())
}
