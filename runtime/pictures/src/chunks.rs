//! Works around the image decoders' faults by parsing a file's chunks directly. A chunk here is a
//! section of a picture file, and not of a prompt.
//!
//! The decoders miss EXIF data that follows a PNG's pixels, use the last of a JPEG's EXIF segments
//! instead of the first, crop a GIF to its logical screen, and trust the chunk lengths and frame
//! sizes in a WebP file. They also refuse a PNG or JPEG that lacks only its end marker.

use std::borrow::Cow;
use std::iter;

use crate::{PictureFault, Size, exif};

/// A JPEG's first EXIF segment, which is the one that Pillow uses. Later segments continue it or
/// were added by an editor. Returns `None` if there is none, or if there are padding bytes between
/// the segments before it.
pub(crate) fn exif_of_jpeg(file: &[u8]) -> Option<&[u8]> {
    const APP1: u8 = 0xe1;
    const SCAN: u8 = 0xda;
    let mut rest = file.get(2..)?;
    loop {
        let (&[start, marker, high, low], after) = rest.split_first_chunk::<4>()?;
        if start != 0xff || marker == SCAN {
            return None;
        }
        let length = usize::from(u16::from_be_bytes([high, low])).checked_sub(2)?;
        let (body, after) = after.split_at_checked(length)?;
        if marker == APP1 && body.starts_with(exif::PREFIX) {
            return Some(body);
        }
        rest = after;
    }
}

const PNG_SIGNATURE: usize = 8;
/// The bytes around a PNG chunk's body: its length and name before, and a checksum after.
const PNG_FRAMING: usize = 12;

/// The name and body of each chunk of a PNG. Stops at the first truncated or malformed chunk.
pub(crate) fn of_png(file: &[u8]) -> impl Iterator<Item = (&[u8; 4], &[u8])> {
    let mut rest = file.get(PNG_SIGNATURE..).unwrap_or_default();
    iter::from_fn(move || {
        let (length, after) = rest.split_first_chunk()?;
        let (name, after) = after.split_first_chunk()?;
        let (body, after) = after.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        (_, rest) = after.split_first_chunk::<4>()?;
        name.iter().all(u8::is_ascii_alphabetic).then_some((name, body))
    })
}

/// Appends an end chunk to a PNG that lacks one, because the decoder would refuse it even with all
/// its pixels present. If pixels are missing too, the decoder still detects that.
pub(crate) fn with_end_chunk(png: &[u8]) -> Cow<'_, [u8]> {
    const END: &[u8] = b"\0\0\0\0IEND\xae\x42\x60\x82";
    let (mut length, mut has_pixels) = (PNG_SIGNATURE, false);
    for (name, body) in of_png(png) {
        if name == b"IEND" {
            return png.into();
        }
        has_pixels |= name == b"IDAT";
        length += PNG_FRAMING + body.len();
    }
    if has_pixels { [&png[..length], END].concat().into() } else { png.into() }
}

/// Appends an end marker to a JPEG that lacks one, in such a way that the result decodes only if
/// all its pixels are present.
///
/// Zero bits are valid Huffman codes, so trailing zero padding would be decoded as the rest of a
/// truncated picture. The padding is replaced by one bits, which are never a valid code. One zero
/// byte is kept, because complete data may end in it.
pub(crate) fn with_end_marker(jpeg: &[u8]) -> Vec<u8> {
    const END: [u8; 2] = [0xff, 0xd9];
    const EIGHT_ONES: [u8; 2] = [0xff, 0];
    let zeros = jpeg.iter().rev().take_while(|&&byte| byte == 0).count();
    [&jpeg[..jpeg.len() - zeros.saturating_sub(1)], [EIGHT_ONES; 32].as_flattened(), &END].concat()
}

/// Enlarges a GIF's logical screen, which is the size in its header, if its first frame doesn't fit
/// in it, as Pillow does.
pub(crate) fn with_whole_frame(gif: &[u8]) -> Cow<'_, [u8]> {
    let mut gif = Cow::Borrowed(gif);
    let number = |low: u8, high: u8| u16::from_le_bytes([low, high]);
    if let Some(frame) = first_frame(&gif) {
        for axis in [0, 2] {
            let start = number(frame[axis], frame[axis + 1]);
            let end = start.saturating_add(number(frame[axis + 4], frame[axis + 5]));
            if end > number(gif[axis + 6], gif[axis + 7]) {
                gif.to_mut()[axis + 6..][..2].copy_from_slice(&end.to_le_bytes());
            }
        }
    }
    gif
}

/// The left, top, width and height of a GIF's first frame, as four little-endian `u16`s.
fn first_frame(gif: &[u8]) -> Option<[u8; 8]> {
    let flags = *gif.get(10)?;
    let palette: usize = if flags & 0x80 == 0 { 0 } else { 6 << (flags & 7) };
    let mut rest = gif.get(13 + palette..)?;
    while let [b'!', _, blocks @ ..] = rest {
        rest = blocks;
        while *rest.first()? != 0 {
            rest = rest.get(1 + usize::from(rest[0])..)?;
        }
        rest = &rest[1..];
    }
    rest.strip_prefix(b",")?.first_chunk().copied()
}

/// Finds a WebP file's EXIF data, and validates its chunks on the way. Fails if a chunk claims more
/// bytes than the file has, or if a lossy frame is larger than `canvas`, the picture's declared
/// size.
pub(crate) fn exif_of_webp(file: &[u8], canvas: Size) -> Result<Option<&[u8]>, PictureFault> {
    const FRAME_HEADER: usize = 16;
    let riff = Chunk::first_of(file)?.body;
    let (mut rest, mut exif) = (riff.get(b"WEBP".len()..).unwrap_or_default(), None);
    while rest.len() >= 8 {
        let Chunk { name, body, after } = Chunk::first_of(rest)?;
        match name {
            b"EXIF" => exif = exif.or(Some(body)),
            b"VP8 " => check_lossy(body, canvas)?,
            b"ANMF" => {
                let first = Chunk::first_of(body.get(FRAME_HEADER..).unwrap_or_default())?;
                match first.name {
                    b"VP8 " => check_lossy(first.body, canvas)?,
                    b"ALPH" => check_lossy(Chunk::first_of(first.after)?.body, canvas)?,
                    _ => {}
                }
            }
            _ => {}
        }
        rest = after;
    }
    Ok(exif)
}

/// Fails if a lossy frame declares a size larger than `canvas`. The decoder would check this only
/// after allocating and decoding the whole frame.
fn check_lossy(frame: &[u8], canvas: Size) -> Result<(), PictureFault> {
    let Some(&[a, b, c, d]) = frame.get(6..10) else { return Ok(()) };
    let [width, height] = [[a, b], [c, d]].map(|side| u32::from(u16::from_le_bytes(side) & 0x3fff));
    if width <= canvas.width && height <= canvas.height {
        return Ok(());
    }
    let frame = Size { width, height };
    Err(PictureFault::damaged(format!("it is {canvas} pixels, but holds a frame of {frame}")))
}

/// A chunk of a WebP file.
struct Chunk<'a> {
    name: &'a [u8],
    body: &'a [u8],
    /// The rest of the file, after this chunk and its padding.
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
