//! Reads a picture's orientation as Pillow does: from its EXIF data, or else from its XMP data.
//!
//! The `image` crate isn't used for this, because it reads only EXIF data, and ignores an
//! orientation that is stored in four bytes.

use image::metadata::Orientation;

/// The bytes that start a JPEG's EXIF segment. Programs that convert a JPEG to another format often
/// copy them too.
pub(crate) const PREFIX: &[u8] = b"Exif\0\0";

const ORIENTATION: usize = 0x112;
const SHORT: usize = 3;
const LONG: usize = 4;

/// The orientation that `exif` gives, or else `xmp`. If neither has a readable one, the picture is
/// taken to be upright.
pub(crate) fn orientation(
    exif: Option<&[u8]>,
    xmp: impl FnOnce() -> Option<Vec<u8>>,
) -> Orientation {
    let tiff = exif.map(|exif| exif.strip_prefix(PREFIX).unwrap_or(exif));
    let number = tiff.and_then(find).or_else(|| find_in_xmp(&xmp()?));
    let known = number.and_then(|number| Orientation::from_exif(number.try_into().ok()?));
    known.unwrap_or(Orientation::NoTransforms)
}

/// Finds `tiff:Orientation` in XMP, where it may be an XML attribute or an element.
fn find_in_xmp(xmp: &[u8]) -> Option<usize> {
    (0..xmp.len()).find_map(|at| match xmp[at..].strip_prefix(b"tiff:Orientation")? {
        [b'=', b'"', digit @ b'0'..=b'9', ..] | [b'>', digit @ b'0'..=b'9', ..] => {
            Some(usize::from(digit - b'0'))
        }
        _ => None,
    })
}

fn find(tiff: &[u8]) -> Option<usize> {
    let is_big_endian = match tiff.get(..4)? {
        b"MM\0*" => true,
        b"II*\0" => false,
        _ => return None,
    };
    let number = |at: usize, length: usize| {
        let bytes = tiff.get(at..)?.get(..length)?.iter();
        let push = |number: usize, &byte: &u8| (number << 8) | usize::from(byte);
        Some(if is_big_endian { bytes.fold(0, push) } else { bytes.rfold(0, push) })
    };
    let directory = number(4, 4)?;
    let mut entries = (0..number(directory, 2)?).map(|index| directory + 2 + 12 * index);
    let entry = entries.find(|&entry| number(entry, 2) == Some(ORIENTATION))?;
    let length = match number(entry + 2, 2)? {
        SHORT => 2,
        LONG => 4,
        _ => return None,
    };
    number(entry + 8, length)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn is_read_in_either_width_and_byte_order() {
        let tiffs: [&[u8]; 4] = [
            b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06",
            b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x04\0\0\0\x01\0\0\0\x06",
            b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x06\0",
            b"II*\0\x08\0\0\0\x01\0\x12\x01\x04\0\x01\0\0\0\x06\0\0\0",
        ];
        for tiff in tiffs {
            assert_eq!(find(tiff), Some(6));
            assert!((0..tiff.len()).all(|cut| find(&tiff[..cut]).is_none()));
        }
    }
}
