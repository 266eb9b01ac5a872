//! A picture's plan, which estimates its memory before it is decoded, must cover what decoding
//! takes. Cancelling must stop the decoding. The allocator counts for the whole process, so this
//! file has only one test.

use std::fs;
use std::io::Cursor;

use image::metadata::Orientation;
use image::{ColorType, DynamicImage, ImageEncoder, ImageFormat, Rgba, RgbaImage};
use laneway_pictures::{Cancel, PictureFault, PictureFile, Preprocessor};
use peak_alloc::PeakAlloc;
use serde_json::{Map, json};

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

/// Large enough that the pixels outweigh the plan's allowances for headers and lines.
const SIZE: (u32, u32) = (1200, 6000);

fn idefics3() -> Preprocessor {
    let config = json!({"image_processor_type": "Idefics3ImageProcessor",
        "size": {"longest_edge": 1024}, "max_image_size": {"longest_edge": 256}});
    Preprocessor::from_configs(config.as_object().unwrap(), &Map::new()).unwrap().unwrap()
}

fn saved(picture: &DynamicImage, format: ImageFormat) -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    picture.write_to(&mut file, format).unwrap();
    file.into_inner()
}

/// A JPEG whose EXIF data says to rotate it by 90°.
fn portrait(picture: &DynamicImage) -> Vec<u8> {
    let mut exif = b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\0\0\0\0\0\0\0\0".to_vec();
    exif[18] = Orientation::Rotate90.to_exif();
    let mut file = Vec::new();
    let mut encoder = image::codecs::jpeg::JpegEncoder::new(&mut file);
    encoder.set_exif_metadata(exif).unwrap();
    encoder.write_image(picture.as_bytes(), SIZE.0, SIZE.1, ColorType::Rgb8.into()).unwrap();
    file
}

/// A GIF with a canvas of this size, and a frame of one pixel.
fn canvas(width: u16, height: u16) -> Vec<u8> {
    let frame = b"\x80\0\0\0\0\0\xff\xff\xff,\0\0\0\0\x01\0\x01\0\0\x02\x02D\x01\0;";
    [&b"GIF89a"[..], &width.to_le_bytes(), &height.to_le_bytes(), frame].concat()
}

fn peak_of<T>(work: impl FnOnce() -> T) -> (T, u64) {
    let before = HEAP.current_usage();
    HEAP.reset_peak_usage();
    (work(), (HEAP.peak_usage() - before) as u64)
}

#[test]
fn a_plan_covers_what_decoding_takes_and_a_cancelled_picture_is_not_finished() {
    let rgba = DynamicImage::from(RgbaImage::from_pixel(SIZE.0, SIZE.1, Rgba([9, 99, 199, 128])));
    let rgb = DynamicImage::from(rgba.to_rgb8());
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/");
    let kinds = fs::read_dir(format!("{folder}kinds")).unwrap().map(|file| file.unwrap().path());
    let kinds = kinds.map(|path| (path.display().to_string(), fs::read(path).unwrap()));
    let large = [
        ("a JPEG", saved(&rgb, ImageFormat::Jpeg)),
        ("a portrait", portrait(&rgb)),
        ("a progressive JPEG", fs::read(format!("{folder}large-progressive.jpg")).unwrap()),
        ("a PNG", saved(&rgb, ImageFormat::Png)),
        ("a PNG with alpha", saved(&rgba, ImageFormat::Png)),
        ("a PNG of 16 bits", saved(&rgba.to_luma_alpha16().into(), ImageFormat::Png)),
        ("a WebP", saved(&rgb, ImageFormat::WebP)),
        ("a GIF's canvas", canvas(SIZE.0 as u16, SIZE.1 as u16)),
        ("a wide canvas", canvas(65_535, 30)),
    ];
    let files = large.map(|(name, bytes)| (name.into(), bytes)).into_iter().chain(kinds);
    // Decoding is the same for both processors, so Qwen's gets only the telling shapes.
    let with_each = |file: (String, Vec<u8>)| {
        let is_telling = ["portrait", "wide", "tall", "dot"].iter().any(|it| file.0.contains(it));
        let qwen = is_telling.then(|| Preprocessor::qwen(32).within(4096));
        [idefics3()].into_iter().chain(qwen).map(move |it| (file.clone(), it))
    };
    for ((name, bytes), preprocessor) in files.flat_map(with_each) {
        let file = PictureFile::new(&name, bytes);
        let (plan, peak) = peak_of(|| preprocessor.plan(&file).unwrap());
        assert!(peak <= file.header_memory(), "the header of {name} took {peak} bytes");

        let cancel = Cancel::default();
        cancel.raise();
        let (cancelled, peak) = peak_of(|| preprocessor.tiles_until(&file, &cancel));
        assert_eq!(cancelled.unwrap_err().fault, PictureFault::Cancelled, "{name}");
        assert!(peak < 1 << 20, "{name} took {peak} bytes after it was cancelled");

        let (tiles, peak) = peak_of(|| preprocessor.tiles(&file).unwrap());
        assert_eq!(tiles.iter().map(|tile| tile.pixels.len() as u64).sum::<u64>(), plan.tiles);
        assert!(peak <= plan.tiles + plan.work, "{name} took {peak} bytes, past {plan:?}");
    }
}
