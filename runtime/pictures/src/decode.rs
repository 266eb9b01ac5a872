//! Decodes a picture file to 8-bit RGB as a viewer would show it: upright, and with transparent
//! areas on white.

use std::borrow::Cow;
use std::io::Cursor;
use std::panic::{UnwindSafe, catch_unwind};

use image::metadata::Orientation;
use image::{
    ColorType, DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits, Rgb, RgbImage,
    imageops,
};
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use crate::cancel::Cancellable;
use crate::exif::orientation;
use crate::{Cancel, PictureFault, PictureFile, Size, chunks, png_metadata};

type Result<T> = std::result::Result<T, PictureFault>;

/// The most pixels that a JPEG can hold per byte. Each block of 8 by 8 takes at least one bit, and
/// subsampling at most halves the number of blocks.
const JPEG_PIXELS_PER_BYTE: u64 = 2 * 64 * 8;
/// The most bytes of a PNG's colour profile that are inflated. A larger profile is skipped.
const PNG_PROFILE: u64 = 16 << 20;
/// An allowance for a decoder's line buffers, in bytes per pixel of the picture's width.
const LINE_BUFFERS: u64 = 1024;

/// Detects the format from the file's first bytes, and fails unless it is a supported one.
pub(crate) fn format(file: &[u8]) -> Result<ImageFormat> {
    use ImageFormat::{Gif, Jpeg, Png, WebP};
    match image::guess_format(file) {
        Ok(format @ (Png | Jpeg | WebP | Gif)) => Ok(format),
        _ if is_video(file) => Err(PictureFault::Video),
        _ => Err(PictureFault::UnknownFormat),
    }
}

/// Whether the file starts as MP4, QuickTime, WebM, Matroska or AVI does. HEIC and AVIF pictures
/// have MP4's container, and are told apart by their brand.
fn is_video(file: &[u8]) -> bool {
    const BRANDS: [&[u8]; 6] = [b"iso", b"mp4", b"avc", b"M4V", b"qt ", b"3gp"];
    let has = |at: usize, bytes: &[u8]| file.get(at..).is_some_and(|rest| rest.starts_with(bytes));
    has(0, b"\x1a\x45\xdf\xa3")
        || has(0, b"RIFF") && has(8, b"AVI ")
        || has(4, b"ftyp") && BRANDS.iter().any(|brand| has(8, brand))
}

/// What can be known about a picture from its header, without decoding it.
pub(crate) struct HeaderInfo {
    /// The picture's size after it has been rotated upright.
    pub size: Size,
    /// The most memory that [`pixels`] takes, in bytes, including its result.
    pub memory: u64,
}

/// A decoded picture. If `is_transposed`, its x and y axes still have to be swapped to make it
/// upright. That needs a second copy, so it is put off until the picture has been resized.
pub(crate) struct Decoded {
    pub pixels: RgbImage,
    pub is_transposed: bool,
}

/// Reads a picture's size from its header, and bounds the memory needed to decode it.
pub(crate) fn inspect(file: &[u8]) -> Result<HeaderInfo> {
    catching_panics(|| {
        let Header { format, size, orientation, decoder } = Header::read(file, &Cancel::default())?;
        let colour = decoder.color_type();
        drop(decoder);
        let decoded = u64::from(colour.bytes_per_pixel());
        // `decoding` is the decoder's temporary memory besides its output. `per_pixel` is the peak
        // number of bytes per pixel after decoding, while `on_white` converts that output to RGB.
        let decoding = match format {
            ImageFormat::Jpeg => jpeg_coefficients(file, size)?,
            ImageFormat::Gif => 5 * size.pixels(),
            ImageFormat::WebP => 12 * size.pixels(),
            _ => 0,
        };
        let per_pixel = match colour {
            ColorType::Rgb8 => 3,
            _ if format == ImageFormat::Jpeg => 3,
            ColorType::Rgba8 => 4 + 3,
            _ => decoded + 4 + 3,
        };
        let pixels = (per_pixel * size.pixels()).max(decoded.max(3) * size.pixels() + decoding);
        let memory = pixels + LINE_BUFFERS * u64::from(size.width) + header_memory(file);
        let size = if transposes(orientation) { size.transposed() } else { size };
        Ok(HeaderInfo { size, memory })
    })
}

/// The most memory that reading the header takes: copies of the file, and a PNG's colour profile.
pub(crate) fn header_memory(file: &[u8]) -> u64 {
    let profile = if format(file) == Ok(ImageFormat::Png) { PNG_PROFILE } else { 0 };
    2 * profile + 3 * file.len() as u64 + (1 << 20)
}

/// Decodes the picture, or the first frame of an animation.
pub(crate) fn pixels(file: &[u8], cancel: &Cancel) -> Result<Decoded> {
    use Orientation::{FlipHorizontal, FlipVertical, Rotate90, Rotate180, Rotate270};
    let decoded = catching_panics(|| {
        let Header { format, size, orientation, decoder } = Header::read(file, cancel)?;
        let mut pixels = if format == ImageFormat::Jpeg {
            drop(decoder);
            jpeg(file, size, cancel)?
        } else {
            on_white(DynamicImage::from_decoder(decoder).map_err(PictureFault::damaged)?, cancel)?
        };
        // A rotation by 90° is a flip and then a transposition. Only the flip is done here.
        match orientation {
            FlipVertical | Rotate90 => imageops::flip_vertical_in_place(&mut pixels),
            FlipHorizontal | Rotate270 => imageops::flip_horizontal_in_place(&mut pixels),
            Rotate180 | Orientation::Rotate270FlipH => imageops::rotate180_in_place(&mut pixels),
            Orientation::NoTransforms | Orientation::Rotate90FlipH => {}
        }
        Ok(Decoded { pixels, is_transposed: transposes(orientation) })
    });
    // A cancelled decoder reports a damaged file, so a cancellation takes precedence over the
    // decoder's error.
    cancel.check().and(decoded)
}

fn transposes(orientation: Orientation) -> bool {
    use Orientation::{Rotate90, Rotate90FlipH, Rotate270, Rotate270FlipH};
    matches!(orientation, Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH)
}

/// A picture's header, checked against the size limits, and the decoder that read it.
struct Header<'a> {
    format: ImageFormat,
    /// The size as stored, before the picture is rotated upright.
    size: Size,
    orientation: Orientation,
    decoder: Box<dyn ImageDecoder + 'a>,
}

impl<'a> Header<'a> {
    fn read(file: &'a [u8], cancel: &Cancel) -> Result<Self> {
        let format = format(file)?;
        let bytes = match format {
            ImageFormat::Gif => chunks::with_whole_frame(file),
            ImageFormat::Png => chunks::with_end_chunk(file),
            _ => file.into(),
        };
        let bytes = Cancellable(Cursor::new(bytes), cancel.clone());
        let mut reader = ImageReader::with_format(bytes, format);
        if format == ImageFormat::Png {
            reader.limits(png_limits(file));
        }
        let mut decoder = Box::new(reader.into_decoder().map_err(PictureFault::damaged)?);
        let size = Size::from(decoder.dimensions());
        if size.pixels() > PictureFile::MOST_PIXELS || size.longest() > PictureFile::LONGEST_SIDE {
            return Err(PictureFault::TooManyPixels(size));
        }
        if size.pixels() == 0 {
            return Err(PictureFault::damaged(format!("its header says {size} pixels")));
        }
        let exif = match format {
            ImageFormat::Png => png_metadata::exif(file),
            ImageFormat::WebP => chunks::exif_of_webp(file, size)?.map(Cow::from),
            ImageFormat::Jpeg => match chunks::exif_of_jpeg(file) {
                None => decoder.exif_metadata().map_err(PictureFault::damaged)?.map(Cow::from),
                exif => exif.map(Cow::from),
            },
            _ => None,
        };
        let orientation = orientation(exif.as_deref(), || match format {
            ImageFormat::Png => png_metadata::xmp(file),
            ImageFormat::Gif => None,
            _ => decoder.xmp_metadata().ok()?,
        });
        Ok(Self { format, size, orientation, decoder })
    }
}

/// The memory limit for the PNG decoder, which inflates the colour profile while it reads the
/// header and skips a profile that exceeds the limit. The limit also allows for the longest line of
/// pixels, and for copies of the file's text chunks.
fn png_limits(file: &[u8]) -> Limits {
    let mut limits = Limits::default();
    limits.max_alloc = Some(PNG_PROFILE + 3 * file.len() as u64);
    limits
}

/// A JPEG decoder that is lenient with headers, which cameras often pad, but strict with pixel
/// data. A truncated picture must be refused, or a model would describe the half that is missing.
fn jpeg_decoder(file: &[u8], size: Size, cancel: Cancel) -> Result<JpegDecoder<ZCursor<&[u8]>>> {
    let options = DecoderOptions::default()
        .set_max_width(size.width as usize)
        .set_max_height(size.height as usize)
        .jpeg_set_out_colorspace(ColorSpace::RGB);
    let lenient = options.set_strict_mode(false);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(file), lenient);
    decoder.decode_headers().map_err(PictureFault::damaged)?;
    decoder.set_options(options.set_strict_mode(true));
    decoder.set_cancel(move || cancel.is_raised());
    Ok(decoder)
}

/// The decoder's extra memory for a JPEG with several scans, such as a progressive one. All its
/// coefficients are kept until the last scan, at a little over two bytes per sample.
fn jpeg_coefficients(file: &[u8], size: Size) -> Result<u64> {
    let mut decoder = jpeg_decoder(file, size, Cancel::default())?;
    if decoder.buffers_all_coefficients() == Some(false) {
        return Ok(0);
    }
    let planes = decoder.raw_output().layout().into_iter().flatten();
    // Each plane is padded to whole groups of up to four 8-pixel blocks in each direction.
    let samples = planes.filter(|plane| plane.byte_size > 0).map(|plane| {
        plane.stride.next_multiple_of(32) as u64 * plane.height.next_multiple_of(32) as u64
    });
    Ok(samples.sum::<u64>() * 9 / 4)
}

fn jpeg(file: &[u8], size: Size, cancel: &Cancel) -> Result<RgbImage> {
    // Refuse a file that is too short for its claimed size now. The decoder would fill memory for
    // the whole picture before noticing.
    if size.pixels() / JPEG_PIXELS_PER_BYTE > file.len() as u64 {
        return Err(PictureFault::damaged(format!("it is too short to hold {size} pixels")));
    }
    let mut picture = RgbImage::new(size.width, size.height);
    let mut decoder = jpeg_decoder(file, size, cancel.clone())?;
    let Err(error) = decoder.decode_into(&mut picture) else { return Ok(picture) };
    // If the file ended early, retry with an end marker added, but only if it has a single scan.
    // With several scans, the marker is the only evidence that none is missing.
    if !error.is_recoverable_eof() || decoder.buffers_all_coefficients() != Some(false) {
        return Err(PictureFault::damaged(error));
    }
    drop(decoder);
    let ended = chunks::with_end_marker(file);
    let mut decoder = jpeg_decoder(&ended, size, cancel.clone())?;
    decoder.decode_into(&mut picture).map_err(|_| PictureFault::damaged(error))?;
    Ok(picture)
}

fn on_white(picture: DynamicImage, cancel: &Cancel) -> Result<RgbImage> {
    if !picture.color().has_alpha() {
        return Ok(picture.into_rgb8());
    }
    let picture = picture.into_rgba8();
    let mut blended = RgbImage::new(picture.width(), picture.height());
    for (line, source) in blended.rows_mut().zip(picture.rows()) {
        cancel.check()?;
        for (pixel, source) in line.zip(source) {
            let [red, green, blue, alpha] = source.0.map(u32::from);
            let blend = |colour: u32| ((colour * alpha + 255 * (255 - alpha) + 127) / 255) as u8;
            *pixel = Rgb([red, green, blue].map(blend));
        }
    }
    Ok(blended)
}

/// Turns a panic in a decoder into an error, so that it fails one request and not the caller's
/// thread.
fn catching_panics<T>(decode: impl FnOnce() -> Result<T> + UnwindSafe) -> Result<T> {
    catch_unwind(decode).unwrap_or_else(|_| Err(PictureFault::damaged("its decoder panicked")))
}

#[cfg(test)]
mod tests {
    use image::codecs::png::PngEncoder;
    use image::{ExtendedColorType, ImageEncoder};

    use super::*;

    #[test]
    fn a_colour_profile_far_larger_than_its_file_is_skipped() {
        let profile_of = |length: usize| {
            let mut file = Vec::new();
            let mut encoder = PngEncoder::new(&mut file);
            encoder.set_icc_profile(vec![0; length]).unwrap();
            encoder.write_image(&[1, 2, 3], 1, 1, ExtendedColorType::Rgb8).unwrap();
            let cancel = Cancel::default();
            assert_eq!(pixels(&file, &cancel).unwrap().pixels.into_raw(), [1, 2, 3]);
            let profile = Header::read(&file, &cancel).unwrap().decoder.icc_profile().unwrap();
            profile.map(|profile| profile.len())
        };
        assert_eq!([1000, 18 << 20].map(profile_of), [Some(1000), None]);
    }
}
