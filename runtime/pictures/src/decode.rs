//! Decodes a file to what a person sees: upright, 8-bit RGB, on white where it is transparent.

use std::io::Cursor;
use std::panic::{UnwindSafe, catch_unwind};

use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits, Rgb, RgbImage};
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use crate::exif::orientation;
use crate::{PictureFault, PictureFile, Size, chunks};

type Result<T> = std::result::Result<T, PictureFault>;

/// No JPEG is denser. Each block of 8 by 8 takes a bit, and subsampling at most halves their number.
const JPEG_PIXELS_PER_BYTE: u64 = 2 * 64 * 8;

/// The format that `file` starts as.
pub(crate) fn format(file: &[u8]) -> Result<ImageFormat> {
    use ImageFormat::{Gif, Jpeg, Png, WebP};
    match image::guess_format(file) {
        Ok(format @ (Png | Jpeg | WebP | Gif)) => Ok(format),
        _ => Err(PictureFault::UnknownFormat),
    }
}

/// The size that [`pixels`] would have. No pixel is decoded.
pub(crate) fn size(file: &[u8]) -> Result<Size> {
    use Orientation::{Rotate90, Rotate90FlipH, Rotate270, Rotate270FlipH};
    contained(|| {
        let Header { size, orientation, .. } = Header::read(file)?;
        Ok(match orientation {
            Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH => {
                Size { width: size.height, height: size.width }
            }
            _ => size,
        })
    })
}

/// The picture, or an animation's first frame.
pub(crate) fn pixels(file: &[u8]) -> Result<RgbImage> {
    contained(|| {
        let Header { format, size, orientation, decoder } = Header::read(file)?;
        let mut picture = DynamicImage::ImageRgb8(match format {
            ImageFormat::Jpeg => jpeg(file, size)?,
            _ => on_white(DynamicImage::from_decoder(decoder).map_err(PictureFault::damaged)?),
        });
        picture.apply_orientation(orientation);
        Ok(picture.into_rgb8())
    })
}

/// A header that is within the limits, and the decoder that goes on from it.
struct Header<'a> {
    format: ImageFormat,
    /// As stored, before it is turned upright.
    size: Size,
    orientation: Orientation,
    decoder: Box<dyn ImageDecoder + 'a>,
}

impl<'a> Header<'a> {
    fn read(file: &'a [u8]) -> Result<Self> {
        let format = format(file)?;
        let bytes =
            if format == ImageFormat::Gif { chunks::with_whole_frame(file) } else { file.into() };
        let mut reader = ImageReader::with_format(Cursor::new(bytes), format);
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
        let orientation = match format {
            ImageFormat::Png => orientation(chunks::exif_of_png(file)),
            ImageFormat::WebP => orientation(chunks::exif_of_webp(file, size)?),
            ImageFormat::Jpeg => match chunks::exif_of_jpeg(file) {
                None => {
                    orientation(decoder.exif_metadata().map_err(PictureFault::damaged)?.as_deref())
                }
                exif => orientation(exif),
            },
            _ => Orientation::NoTransforms,
        };
        Ok(Self { format, size, orientation, decoder })
    }
}

/// The decoder inflates a colour profile with the header, and skips one that is past its limit.
/// This leaves room for the longest line of pixels, and for the file's text, which is copied.
fn png_limits(file: &[u8]) -> Limits {
    let mut limits = Limits::default();
    limits.max_alloc = Some((16 << 20) + 3 * file.len() as u64);
    limits
}

/// Lenient with the headers, which cameras pad, and strict with the pixels: a model would
/// confidently describe the half of a picture that was never there.
fn jpeg(file: &[u8], size: Size) -> Result<RgbImage> {
    // The decoder would fill memory for all that the header claims before it found the file short.
    if size.pixels() / JPEG_PIXELS_PER_BYTE > file.len() as u64 {
        return Err(PictureFault::damaged(format!("it is too short to hold {size} pixels")));
    }
    let options = DecoderOptions::default()
        .set_max_width(size.width as usize)
        .set_max_height(size.height as usize)
        .jpeg_set_out_colorspace(ColorSpace::RGB);
    let lenient = options.set_strict_mode(false);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(file), lenient);
    decoder.decode_headers().map_err(PictureFault::damaged)?;
    decoder.set_options(options.set_strict_mode(true));
    let mut picture = RgbImage::new(size.width, size.height);
    decoder.decode_into(&mut picture).map_err(PictureFault::damaged)?;
    Ok(picture)
}

fn on_white(picture: DynamicImage) -> RgbImage {
    if !picture.color().has_alpha() {
        return picture.into_rgb8();
    }
    let picture = picture.into_rgba8();
    RgbImage::from_fn(picture.width(), picture.height(), |x, y| {
        let [red, green, blue, alpha] = picture[(x, y)].0.map(u32::from);
        let blend = |colour: u32| ((colour * alpha + 255 * (255 - alpha) + 127) / 255) as u8;
        Rgb([red, green, blue].map(blend))
    })
}

/// A decoder's bug costs one request, and not the caller's thread.
fn contained<T>(decode: impl FnOnce() -> Result<T> + UnwindSafe) -> Result<T> {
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
            assert_eq!(pixels(&file).unwrap().into_raw(), [1, 2, 3]);
            let profile = Header::read(&file).unwrap().decoder.icc_profile().unwrap();
            profile.map(|profile| profile.len())
        };
        assert_eq!([1000, 18 << 20].map(profile_of), [Some(1000), None]);
    }
}
