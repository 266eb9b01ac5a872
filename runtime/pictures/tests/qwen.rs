//! Qwen's processor, which makes each picture one tile. `make_qwen.py` recorded what transformers
//! makes of the same pictures.

use std::fs;

use laneway_pictures::{Grid, PictureFile, Preprocessor, SettingsError, Size};
use serde_json::{Map, Value, json};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests");

/// The `preprocessor_config.json` of Qwen3.5, with `changes`.
fn config(changes: &Value) -> Map<String, Value> {
    let published = json!({"image_processor_type": "Qwen2VLImageProcessorFast",
        "processor_class": "Qwen3VLProcessor", "size": {"longest_edge": 1 << 24, "shortest_edge": 1 << 16},
        "patch_size": 16, "temporal_patch_size": 2, "merge_size": 2,
        "image_mean": [0.5, 0.5, 0.5], "image_std": [0.5, 0.5, 0.5]});
    [&published, changes].into_iter().flat_map(|part| part.as_object().unwrap().clone()).collect()
}

fn with_settings(changes: &Value) -> Result<Preprocessor, SettingsError> {
    Preprocessor::from_configs(&config(changes), &Map::new()).map(Option::unwrap)
}

/// A GIF whose one pixel lies on a canvas of this size.
fn canvas(width: u16, height: u16) -> PictureFile {
    let frame = b"\x80\0\0\0\0\0\xff\xff\xff,\0\0\0\0\x01\0\x01\0\0\x02\x02D\x01\0;";
    PictureFile::new(
        "",
        [&b"GIF89a"[..], &width.to_le_bytes(), &height.to_le_bytes(), frame].concat(),
    )
}

fn grid(preprocessor: &Preprocessor, file: &PictureFile) -> Grid {
    preprocessor.plan(file).unwrap().grid
}

#[test]
fn every_kind_gives_the_pixels_that_transformers_makes() {
    let small = json!({"patch_size": 2, "min_pixels": 200, "max_pixels": 700});
    let preprocessor = with_settings(&small).unwrap();
    let paths = fs::read_dir(format!("{FOLDER}/kinds")).unwrap().map(|file| file.unwrap().path());
    let mut paths: Vec<_> =
        paths.filter(|path| !path.ends_with("tall.png") && !path.ends_with("wide.png")).collect();
    paths.sort();
    let sheet = image::open(format!("{FOLDER}/qwen.png")).unwrap().into_rgba8();
    let lines = sheet.rows().map(|line| line.filter(|it| it[3] > 0).flat_map(|it| &it.0[..3]));
    let lines: Vec<Vec<u8>> = lines.map(|line| line.copied().collect()).collect();
    let recorded: Vec<_> = lines.split(Vec::is_empty).filter(|it| !it.is_empty()).collect();
    assert_eq!(recorded.len(), paths.len());

    for (path, lines) in paths.iter().zip(recorded) {
        let file = PictureFile::read(path).unwrap();
        let size = Size::from((lines[0].len() as u32 / 3, lines.len() as u32));
        assert_eq!(grid(&preprocessor, &file).tile(), size, "{path:?}");
        let (tiles, expected) = (preprocessor.tiles(&file).unwrap(), lines.concat());
        assert_eq!((tiles.len(), tiles[0].pixels.len()), (1, expected.len()), "{path:?}");
        // The JPEG standard leaves rounding and chroma upsampling to the decoder.
        let allowed = if path.extension().unwrap() == "jpg" { 4 } else { 0 };
        let worst = tiles[0].pixels.iter().zip(expected).map(|(a, b)| a.abs_diff(b)).max().unwrap();
        assert!(worst <= allowed, "{path:?} is off by {worst}");
    }
}

#[test]
fn pictures_get_the_sizes_that_transformers_gives_them() {
    let recorded = fs::read(format!("{FOLDER}/qwen.json")).unwrap();
    let recorded: Vec<(u16, u16, u32, u32, u32)> = serde_json::from_slice(&recorded).unwrap();
    assert_eq!(recorded.len(), 180);
    for (width, height, most, across, down) in recorded {
        for preprocessor in [with_settings(&json!({})).unwrap(), Preprocessor::qwen(32)] {
            let grid = grid(&preprocessor.within(most), &canvas(width, height));
            assert_eq!(grid.tile(), Size::from((across, down)), "{width}×{height} in {most}");
            assert_eq!(grid.columns().unwrap().get(), across / 32);
            assert_eq!(grid.markup(), "<|image_pad|>".repeat((across * down / 1024) as usize));
        }
    }
}

#[test]
fn a_picture_of_any_shape_fits_any_encoder() {
    let sides = [1, 15, 17, 48, 100, 777, 3000, 65_535];
    let sizes = sides.into_iter().flat_map(|width| sides.map(|height| (width, height)));
    for (width, height) in sizes.filter(|&size| size != (65_535, 65_535)) {
        for most in [1, 2, 3, 8, 63, 64, 65, 4096] {
            let grid = grid(&Preprocessor::qwen(32).within(most), &canvas(width, height));
            let (rows, tile) = (grid.rows_per_tile(), grid.tile());
            assert!((1..=most).contains(&rows), "{width}×{height} has {rows} rows of {most}");
            assert_eq!(tile.width * tile.height, rows * 1024);
            assert!(tile.width == tile.height || (tile.width > tile.height) == (width >= height));
        }
    }
    for (name, size) in [("wide.png", (3200, 32)), ("tall.png", (32, 3200))] {
        let file = PictureFile::read(format!("{FOLDER}/kinds/{name}")).unwrap();
        let preprocessor = Preprocessor::qwen(32).within(100);
        assert_eq!(grid(&preprocessor, &file).tile(), Size::from(size));
        assert_eq!(preprocessor.tiles(&file).unwrap()[0].pixels.len(), 100 * 1024 * 3);
    }
}

#[test]
fn cached_pixels_are_used_only_at_the_same_detail() {
    let (full, file) = (Preprocessor::qwen(32), canvas(640, 640));
    let rows = |it: &Preprocessor, file| it.tiles(file).unwrap()[0].pixels.len() / (3 * 1024);
    let (low, limited) = (file.clone().low_detail(), full.clone().within(100));
    let made = [rows(&full, &file), rows(&full, &low), rows(&limited, &file), rows(&full, &file)];
    assert_eq!(made, [400, 256, 100, 400]);
}

#[test]
fn every_published_spelling_of_the_bounds_is_read() {
    let spellings = [
        json!({"size": {"shortest_edge": 4096, "longest_edge": 9216}, "min_pixels": null}),
        json!({"size": {"min_pixels": 4096, "max_pixels": 9216}}),
        json!({"min_pixels": 4096, "max_pixels": 9216}),
        json!({"min_pixels": 4096, "max_pixels": 9216, "size": null, "image_processor_type": null}),
    ];
    for spelling in spellings {
        let nested = Map::from_iter([("image_processor".into(), config(&spelling).into())]);
        let nested = Preprocessor::from_configs(&Map::new(), &nested).unwrap().unwrap();
        for preprocessor in [with_settings(&spelling).unwrap(), nested] {
            let rows = [1, 9000].map(|side| grid(&preprocessor, &canvas(side, side)).rows());
            assert_eq!(rows, [4, 9], "{spelling}");
        }
    }
}

#[test]
fn settings_that_we_would_not_follow_are_refused_by_name() {
    let wrong = json!({"image_mean": null, "image_std": [0.27, 0.26, 0.28], "do_resize": false,
        "patch_size": 0, "merge_size": 1000, "min_pixels": -1, "max_pixels": 1_u64 << 40,
        "size": {"height": 9, "width": 9}, "resample": 0});
    for (name, value) in wrong.as_object().unwrap() {
        let error = with_settings(&json!({name: value})).unwrap_err();
        assert!(error.to_string().starts_with(name), "{error}");
    }
}
