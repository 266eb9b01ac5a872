//! Tests on the kinds of picture file that users send, both intact and damaged. `make_kinds.py`
//! made the files.

use std::fs;
use std::io::Cursor;
use std::path::PathBuf;

use image::{ImageBuffer, ImageFormat, Rgb};
use laneway_pictures::{PictureFault, PictureFile, Preprocessor, SettingsError, Size};
use serde_json::{Map, Value, json};

const SIDE: u32 = 8;

fn path(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests", name].iter().collect()
}

fn kind(name: &str) -> Vec<u8> {
    fs::read(path("kinds").join(name)).unwrap()
}

fn names() -> Vec<String> {
    let files = fs::read_dir(path("kinds")).unwrap();
    let mut names: Vec<_> =
        files.map(|file| file.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn with_settings(changes: &Value) -> Result<Option<Preprocessor>, SettingsError> {
    let usual = json!({"image_processor_type": "Idefics3ImageProcessor",
        "size": {"longest_edge": 3 * SIDE}, "max_image_size": {"longest_edge": SIDE}});
    let config = [&usual, changes].into_iter().flat_map(|part| part.as_object().unwrap().clone());
    Preprocessor::from_configs(&config.collect(), &Map::new())
}

fn usual() -> Preprocessor {
    with_settings(&json!({})).unwrap().unwrap()
}

fn fault(bytes: &[u8]) -> PictureFault {
    let error = usual().tiles(&PictureFile::new("holiday.png", bytes)).unwrap_err();
    assert!(error.to_string().starts_with("picture \"holiday.png\" "), "{error}");
    error.fault
}

#[test]
fn every_kind_gives_the_tiles_that_transformers_makes() {
    let other_settings = [
        json!({"resample": 2}),
        json!({"resample": 3}),
        json!({"do_image_splitting": false}),
        json!({"do_resize": false}),
        json!({"size": {"longest_edge": 7}}),
        json!({"size": {"longest_edge": 21}}),
    ];
    let cases = names().into_iter().map(|name| (name, json!({})));
    let cases: Vec<_> =
        cases.chain(other_settings.map(|settings| ("plain.png".into(), settings))).collect();
    let sheet = image::open(path("tiles.png")).unwrap().into_rgba8();
    assert_eq!(cases.len() as u32 * SIDE, sheet.height());

    let mut misses = Vec::new();
    for ((name, settings), top) in cases.iter().zip((0..).step_by(SIDE as usize)) {
        let lefts = (0..sheet.width()).step_by(SIDE as usize).filter(|&x| sheet[(x, top)][3] > 0);
        let places =
            lefts.flat_map(|x| (0..SIDE * SIDE).map(move |at| (x + at % SIDE, top + at / SIDE)));
        let expected: Vec<u8> = places.flat_map(|at| &sheet[at].0[..3]).copied().collect();

        let preprocessor = with_settings(settings).unwrap().unwrap();
        let file = PictureFile::read(path("kinds").join(name)).unwrap();
        let tiles = preprocessor.tiles(&file).unwrap();
        let ours: Vec<u8> = tiles.iter().flat_map(|tile| tile.pixels.to_vec()).collect();
        assert_eq!(ours.len(), expected.len(), "{name} {settings}");
        let grid = preprocessor.plan(&file).unwrap().grid;
        assert_eq!(grid.rows(), tiles.len() as u64 * u64::from(grid.rows_per_tile()), "{name}");

        // The JPEG standard leaves rounding and chroma upsampling to the decoder, so allow a
        // difference.
        let allowed = if name.ends_with(".jpg") { 32 } else { 0 };
        let worst = ours.iter().zip(expected).map(|(a, b)| a.abs_diff(b)).max().unwrap();
        misses.extend((worst > allowed).then(|| format!("{name} {settings} is off by {worst}")));
    }
    assert!(misses.is_empty(), "{misses:#?}");
}

#[test]
fn hashes_follow_the_pixels_and_not_the_file() {
    let tiles = |bytes: Vec<u8>| usual().tiles(&PictureFile::new("", bytes)).unwrap();
    let plain = image::load_from_memory(&kind("plain.png")).unwrap().into_rgb8();
    let deep = ImageBuffer::from_fn(plain.width(), plain.height(), |x, y| {
        Rgb(plain[(x, y)].0.map(|colour| u16::from(colour) * 257))
    });
    let mut file = Cursor::new(Vec::new());
    deep.write_to(&mut file, ImageFormat::Png).unwrap();
    assert_eq!(tiles(file.into_inner()), tiles(kind("plain.png")));

    let all: Vec<_> = names().iter().flat_map(|name| tiles(kind(name)).to_vec()).collect();
    for (a, b) in all.iter().flat_map(|a| all.iter().map(move |b| (a, b))) {
        assert_eq!(a.hash == b.hash, a.pixels == b.pixels);
    }
}

#[test]
fn a_file_that_is_cut_short_never_gives_other_pixels() {
    let preprocessor = usual();
    for name in names().iter().filter(|name| !name.starts_with("turned-")) {
        let bytes = kind(name);
        let tiles = |length: usize| preprocessor.tiles(&PictureFile::new(name, &bytes[..length]));
        let whole = tiles(bytes.len()).unwrap();
        for length in (0..bytes.len()).rev().step_by(7) {
            assert!(tiles(length).ok().is_none_or(|cut| cut == whole), "{name} at {length}");
        }
    }
}

#[test]
fn a_file_that_lacks_its_ending_is_read_unless_it_lacks_pixels_too() {
    let preprocessor = usual();
    let endings = [
        ("plain.png", 12),
        ("plain.jpg", 2),
        ("grey.jpg", 2),
        ("cmyk.jpg", 2),
        ("restarts.jpg", 2),
    ];
    for (name, ending) in endings {
        let bytes = kind(name);
        let tiles = |lost: usize, zeros: usize| {
            let file = [&bytes[..bytes.len() - lost], &vec![0; zeros]].concat();
            preprocessor.tiles(&PictureFile::new(name, file))
        };
        for zeros in [0, 1, 2000] {
            for lost in 1..=ending {
                assert!(tiles(lost, zeros) == tiles(0, 0), "{name} less {lost}, and {zeros} zeros");
            }
            // Zero bytes can validly finish a JPEG's last blocks, so truncation there may go
            // undetected.
            let unseen = if zeros > 0 && name.ends_with(".jpg") { 32 } else { 0 };
            for lost in ending + unseen + 1..bytes.len() {
                assert!(tiles(lost, zeros).is_err(), "{name} less {lost}, and {zeros} zeros");
            }
        }
    }
    let progressive = kind("progressive.jpg");
    for length in 3..progressive.len() {
        let padded = [&progressive[..length], &[0; 2000]].concat();
        assert!(matches!(fault(&padded), PictureFault::Damaged(_)), "at {length}");
    }
}

#[test]
fn what_is_damaged_or_no_picture_fails_by_name() {
    for bytes in [&b""[..], b"<svg/>", b"BM and so on", b"\0\0\0\x18ftypheic"] {
        assert_eq!(fault(bytes), PictureFault::UnknownFormat);
    }
    for bytes in [&b"\0\0\0\x20ftypisom"[..], b"\x1a\x45\xdf\xa3", b"RIFF\0\0\0\0AVI LIST"] {
        assert_eq!(fault(bytes), PictureFault::Video);
    }
    for name in ["plain.png", "plain.jpg", "progressive.jpg", "alpha.webp", "palette.gif"] {
        let mut bytes = kind(name);
        let end = bytes.len();
        assert!(matches!(fault(&bytes[..end - 30]), PictureFault::Damaged(_)), "{name}");
        bytes[end - 60..end - 20].copy_from_slice(&[0xff, 0x00].repeat(20));
        // WebP has no checksum, and almost any damaged data still decodes to some picture.
        if name != "alpha.webp" {
            assert!(matches!(fault(&bytes), PictureFault::Damaged(_)), "{name}");
        }
    }
    let absent = PictureFile::read("no/such.png").unwrap_err();
    assert!(absent.name == "no/such.png" && matches!(absent.fault, PictureFault::Unreadable(_)));
}

#[test]
fn the_limit_on_pixels_is_judged_from_the_header() {
    let claiming = |width: u16, height: u16| {
        let mut jpeg = kind("plain.jpg");
        let frame = jpeg.windows(2).position(|marker| marker == [0xff, 0xc0]).unwrap();
        jpeg[frame + 5..][..4]
            .copy_from_slice([height, width].map(u16::to_be_bytes).as_flattened());
        let mut gif = kind("palette.gif");
        gif[6..10].copy_from_slice([width, height].map(u16::to_le_bytes).as_flattened());
        [jpeg, gif]
    };
    for bytes in claiming(20_000, 10_000) {
        assert_eq!(PictureFile::new("", bytes).size(), Ok(Size::from((20_000, 10_000))));
    }
    for bytes in claiming(20_000, 10_001) {
        assert_eq!(fault(&bytes), PictureFault::TooManyPixels(Size::from((20_000, 10_001))));
    }
    let [empty, _] = claiming(0, 5);
    assert!(matches!(fault(&empty), PictureFault::Damaged(_)));
}

#[test]
fn a_jpeg_too_short_for_its_size_is_refused_before_it_is_decoded() {
    for (name, marker) in [("plain.jpg", 0xc0), ("progressive.jpg", 0xc2)] {
        let mut jpeg = kind(name);
        let frame = jpeg.windows(2).position(|bytes| bytes == [0xff, marker]).unwrap();
        jpeg[frame + 5..][..4].copy_from_slice([14_000_u16.to_be_bytes(); 2].as_flattened());
        let cause = "it is too short to hold 14000×14000 pixels";
        assert_eq!(fault(&jpeg), PictureFault::Damaged(cause.into()));
    }
}

#[test]
fn a_gif_is_as_large_as_its_first_frame() {
    let tiles = |bytes: &[u8]| usual().tiles(&PictureFile::new("", bytes)).unwrap();
    let mut gif = kind("palette.gif");
    let (whole, frame) = (tiles(&gif), [&b",\0\0\0\0"[..], &gif[6..10]].concat());
    for screen in [[0, 0, 0, 0], [2, 0, 3, 0]] {
        gif[6..10].copy_from_slice(&screen);
        assert_eq!(tiles(&gif), whole);
    }
    let frame = gif.windows(frame.len()).position(|bytes| bytes == frame).unwrap();
    gif[frame + 5..][..4].fill(0xff);
    assert_eq!(fault(&gif), PictureFault::TooManyPixels(Size::from((65_535, 65_535))));
}

#[test]
fn a_webp_frame_larger_than_its_canvas_is_refused_from_the_header() {
    let chunk =
        |name: &[u8], body: &[u8]| [name, &(body.len() as u32).to_le_bytes(), body].concat();
    let lossy = chunk(b"VP8 ", &[0x10, 0, 0, 0x9d, 0x01, 0x2a, 0xff, 0x3f, 0xff, 0x3f, 0, 0]);
    let canvas = |flags: u8| chunk(b"VP8X", &[flags, 0, 0, 0, 0, 0, 0, 0, 0, 0]);
    let animated = |alpha: &[u8]| {
        let frame = chunk(b"ANMF", &[&[0; 16][..], alpha, &lossy].concat());
        [canvas(2), chunk(b"ANIM", &[0; 6]), frame].concat()
    };
    let still = [canvas(0), lossy.clone()].concat();
    for chunks in [still, animated(&[]), animated(&chunk(b"ALPH", &[0; 2]))] {
        let file = PictureFile::new("", chunk(b"RIFF", &[&b"WEBP"[..], &chunks].concat()));
        let error = file.size().unwrap_err().to_string();
        assert!(error.ends_with("is 1×1 pixels, but holds a frame of 16383×16383"), "{error}");
    }
}

#[test]
fn the_first_exif_segment_turns_a_jpeg() {
    let segment = |orientation: u8| {
        let start = b"\xff\xe1\0\x22Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0";
        [&start[..], &[orientation], &[0; 6]].concat()
    };
    let plain = kind("plain.jpg");
    let tiles = |orientations: &[u8]| {
        let segments: Vec<_> = orientations.iter().copied().flat_map(segment).collect();
        let bytes = [&plain[..2], &segments, &plain[2..]].concat();
        usual().tiles(&PictureFile::new("", bytes)).unwrap()
    };
    assert_eq!(tiles(&[6, 1]), tiles(&[6]));
    assert_ne!(tiles(&[6]), tiles(&[]));
}

#[test]
fn settings_that_we_would_not_follow_are_refused_by_name() {
    let wrong = json!({"image_mean": [0.48, 0.46, 0.41], "image_std": 1, "do_normalize": false,
        "rescale_factor": 1, "resample": 0, "size": {"height": 9, "width": 9}, "do_resize": "yes",
        "max_image_size": {"longest_edge": 0}});
    for (name, value) in wrong.as_object().unwrap() {
        let error = with_settings(&json!({name: value})).unwrap_err();
        assert!(error.to_string().starts_with(name), "{error}");
    }
    let other = with_settings(&json!({"image_processor_type": "CLIPImageProcessor"}));
    assert!(other.unwrap().is_none());
}
