//! Finds a PNG's EXIF and XMP data, which may be in text chunks before or after its pixels.

use std::borrow::Cow;

use crate::chunks;

/// The most bytes that a compressed text chunk may inflate to. Pillow has the same limit.
const LONGEST_TEXT: usize = 1 << 20;

/// A PNG's EXIF data. It is normally in the `eXIf` chunk, but older programs put it in a text
/// chunk, either raw or in hexadecimal.
pub(crate) fn exif(png: &[u8]) -> Option<Cow<'_, [u8]>> {
    let own = chunks::of_png(png).find(|(name, _)| *name == b"eXIf").map(|(_, body)| body.into());
    own.or_else(|| text(png, b"exif\0"))
        .or_else(|| raw_profile(&text(png, b"Raw profile type exif\0")?).map(Cow::Owned))
}

pub(crate) fn xmp(png: &[u8]) -> Option<Vec<u8>> {
    text(png, b"XML:com.adobe.xmp\0").map(Cow::into_owned)
}

/// Returns the text of the last text chunk that has this keyword. Only that chunk is inflated,
/// however many the file has.
fn text<'a>(png: &'a [u8], keyword: &[u8]) -> Option<Cow<'a, [u8]>> {
    let texts = chunks::of_png(png).filter(|(name, _)| [b"tEXt", b"zTXt", b"iTXt"].contains(name));
    let (name, rest) =
        texts.filter_map(|(name, body)| Some((name, body.strip_prefix(keyword)?))).last()?;
    let (is_compressed, text) = match (name, rest) {
        (b"tEXt", text) => (false, text),
        (b"zTXt", [_method, text @ ..]) => (true, text),
        // A language and a translated keyword come before the text.
        (b"iTXt", [flag, _method, rest @ ..]) => {
            (*flag != 0, rest.splitn(3, |&it| it == 0).nth(2)?)
        }
        _ => return None,
    };
    if !is_compressed {
        return Some(text.into());
    }
    fdeflate::decompress_to_vec_bounded(text, LONGEST_TEXT).ok().map(Cow::Owned)
}

/// Decodes ImageMagick's "raw profile" format: an empty line, a name, a length, and then lines of
/// hexadecimal digits.
fn raw_profile(text: &[u8]) -> Option<Vec<u8>> {
    let digits = text.splitn(4, |&byte| byte == b'\n').nth(3)?;
    let digits = digits.iter().filter(|byte| !byte.is_ascii_whitespace());
    let mut digits = digits.map(|&digit| char::from(digit).to_digit(16));
    let mut bytes = Vec::new();
    while let Some(high) = digits.next() {
        bytes.push((high? * 16 + digits.next()??) as u8);
    }
    Some(bytes)
}
