//! Finds the EXIF chunk of a PNG or WebP file.
//!
//! Their decoders miss one that follows a PNG's pixels, and trust the lengths in a WebP file.

use crate::PictureFault;

/// Whatever follows the last whole chunk is for the decoder to judge.
pub(crate) fn exif_of_png(file: &[u8]) -> Option<&[u8]> {
    const CHECKSUM: usize = 4;
    let mut rest = file.get(8..)?;
    loop {
        let (length, after) = rest.split_first_chunk()?;
        let (name, after) = after.split_first_chunk()?;
        let (body, after) = after.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        if name == b"eXIf" {
            return Some(body);
        }
        rest = after.get(CHECKSUM..)?;
    }
}

/// Fails if any chunk claims more bytes than the file has.
pub(crate) fn exif_of_webp(file: &[u8]) -> Result<Option<&[u8]>, PictureFault> {
    let riff = Chunk::first_of(file)?.body;
    let (mut rest, mut exif) = (riff.get(b"WEBP".len()..).unwrap_or_default(), None);
    while rest.len() >= 8 {
        let Chunk { name, body, after } = Chunk::first_of(rest)?;
        exif = exif.or((name == b"EXIF").then_some(body));
        rest = after;
    }
    Ok(exif)
}

/// A chunk of a WebP file.
struct Chunk<'a> {
    name: &'a [u8],
    body: &'a [u8],
    /// What follows its padding.
    after: &'a [u8],
}

impl<'a> Chunk<'a> {
    fn first_of(bytes: &'a [u8]) -> Result<Self, PictureFault> {
        let split = || {
            let (name, after) = bytes.split_at_checked(4)?;
            let (length, after) = after.split_first_chunk()?;
            let (body, after) = after.split_at_checked(u32::from_le_bytes(*length) as usize)?;
            Some(Self { name, body, after: after.get(body.len() % 2..).unwrap_or_default() })
        };
        split().ok_or_else(|| PictureFault::damaged("the file is cut short"))
    }
}
