//! Reads a prompt from standard input or a file, in UTF-8 or UTF-16.

use std::io::Read;

use anyhow::{Context, Result, anyhow, ensure};
use laneway_core::unicode;

/// The most bytes that are read. It is far above any model's context, and bounds memory if the
/// input never ends.
pub const LIMIT: usize = 64 << 20;

/// Decodes `input` as UTF-8, or as UTF-16 if it has a byte order mark. Line ends become `\n`, and a
/// final one is dropped, so that `echo hi | laneway run -` equals `laneway run hi`.
pub fn read(input: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    input.take(LIMIT as u64 + 1).read_to_end(&mut bytes).context("can't read the prompt")?;
    check_size(bytes.len())?;
    let text = match unicode::utf16_units(&bytes) {
        Some(units) => {
            let text = String::from_utf16(&units).ok().filter(|_| bytes.len().is_multiple_of(2));
            text.context("the prompt starts as UTF-16, but is damaged")?
        }
        None => String::from_utf8(bytes).map_err(|error| {
            let at = error.utf8_error().valid_up_to();
            anyhow!(
                "the prompt is not UTF-8 at byte {at}: convert it first, for example with iconv"
            )
        })?,
    };
    let text = text.strip_prefix('\u{feff}').unwrap_or(&text).replace("\r\n", "\n");
    Ok(text.strip_suffix('\n').unwrap_or(&text).to_owned())
}

pub fn check_size(bytes: usize) -> Result<()> {
    ensure!(bytes <= LIMIT, "the prompt is larger than {} MiB", LIMIT >> 20);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_to_save_a_text_gives_the_same_prompt() {
        let windows = "\u{feff}naïve\r\n\r\n😀\r\n";
        let files = [
            "naïve\n\n😀".into(),
            "naïve\n\n😀\n".into(),
            windows.into(),
            windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            windows.encode_utf16().flat_map(u16::to_be_bytes).collect::<Vec<u8>>(),
        ];
        for file in files {
            assert_eq!(read(&file[..]).unwrap(), "naïve\n\n😀");
        }
    }

    #[test]
    fn what_is_not_a_prompt_is_refused_with_the_cause() {
        let cause = |input: &mut dyn Read| read(input).unwrap_err().to_string();
        assert!(cause(&mut &b"na\xefve"[..]).contains("not UTF-8 at byte 2"));
        assert!(cause(&mut &b"\xff\xfea\0b"[..]).contains("UTF-16"));
        assert!(cause(&mut std::io::repeat(b'a')).contains("larger than 64 MiB"));
    }
}
