//! Qwen's encoder of pictures, from folders and from `mmproj` files.

use std::fs;
use std::path::{Path, PathBuf};

use laneway_device::DeviceError;
use laneway_engine::Backend;
use laneway_models::{Checkpoint, Config, Limits, Model};
use laneway_rigged::{Arguments, Rigged};
use laneway_suite::gguf::{File, Tensor};
use laneway_suite::hybrids::ALLOWED;
use laneway_suite::sighted::{self, SIGHTED, Sighted};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::folder::{assert_names, cpu, load};
use crate::gguf::hybrids;

#[test]
fn every_model_sees_pictures_as_transformers_does() {
    sighted::agree_with_transformers(cpu);
}

#[test]
fn heads_that_a_device_lacks_are_padded_and_still_agree() {
    sighted::agree_with_transformers(|| {
        Rigged::new(cpu()).tamper(|arguments| match arguments {
            Arguments::Prepare(program) if program.heads().is_some_and(|it| it.size < 64) => {
                Err(DeviceError::Unsupported("small heads".into()))
            }
            _ => Ok(()),
        })
    });
}

#[test]
fn wrong_picture_positions_fail_the_same_check() {
    // The encoder's patches are at time 0, and the text's pictures are later.
    type Mistake = fn(u32, [u32; 3]) -> [u32; 3];
    let mistakes: [(&str, Mistake); 3] = [
        ("pictures placed like text", |at, it| if it[0] > 0 { [at; 3] } else { it }),
        ("rows transposed", |_, [t, h, w]| if t > 0 { [t, w, h] } else { [t, h, w] }),
        ("patches transposed", |_, [t, h, w]| if t == 0 { [t, w, h] } else { [t, h, w] }),
    ];
    for (name, case) in &*SIGHTED {
        for (what, mistake) in mistakes {
            let device = Rigged::new(cpu()).tamper(move |arguments| {
                if let Arguments::Coordinates { position, coordinates } = arguments {
                    *coordinates = mistake(position, *coordinates);
                }
                Ok(())
            });
            let model = Model::load(device, &case.checkpoint(), drop).unwrap();
            let [error, _] = case.errors(&case.see(&model));
            println!("{name} with {what} is off by {error}");
            assert!(error > ALLOWED, "{name} with {what} is off by only {error}");
        }
    }
}

#[test]
fn no_schedule_changes_an_answer_about_pictures() {
    sighted::keep_the_same_answer(cpu);
}

fn takes_pixels(checkpoint: &Checkpoint) -> bool {
    load(checkpoint).backend(Limits::default()).unwrap().capabilities().encoder.is_some()
}

#[test]
fn a_model_that_was_saved_without_its_encoder_reads_text() {
    let (mut hybrid, folder) = (SIGHTED["qwen3_5"].hybrid.clone(), TempDir::new().unwrap());
    hybrid.saved.retain(|tensor| !tensor.name.contains("merger.linear_fc2.bias"));
    hybrid.save(folder.path());
    assert_names(Checkpoint::open(&folder).unwrap_err(), &["merger.linear_fc2.bias"]);
    hybrid.saved.retain(|tensor| !tensor.name.contains("visual"));
    hybrid.save(folder.path());
    assert!(!takes_pixels(&Checkpoint::open(&folder).unwrap()));

    let whole = SIGHTED["qwen3_5"].checkpoint();
    assert!(takes_pixels(&whole) && !takes_pixels(&whole.text_only()));
}

#[test]
fn an_encoder_that_we_would_run_wrongly_is_refused_by_its_field() {
    for (field, value) in [
        ("deepstack_visual_indexes", json!([1])),
        ("temporal_patch_size", json!(1)),
        ("in_channels", json!(4)),
        ("hidden_act", json!("silu")),
        ("out_hidden_size", json!(128)),
        ("num_position_embeddings", json!(35)),
        ("hidden_size", json!(44)),
        ("depth", json!(1 << 20)),
        ("patch_size", json!([16, 8])),
    ] {
        let mut config = SIGHTED["qwen3_5"].hybrid.config.clone();
        config["vision_config"][field] = value;
        let refusal = Config::parse(&config.to_string()).unwrap_err();
        assert_names(refusal, &[&format!("vision_config.{field}")]);
    }
}

#[test]
fn rows_so_large_that_a_picture_would_take_gigabytes_are_refused() {
    let mut config = SIGHTED["qwen3_5"].hybrid.config.clone();
    config["vision_config"]["patch_size"] = json!(64);
    assert!(Config::parse(&config.to_string()).is_ok());
    config["vision_config"]["spatial_merge_size"] = json!(16);
    let refusal = Config::parse(&config.to_string()).unwrap_err();
    assert_names(refusal, &["vision_config.spatial_merge_size", "from 1 to 2"]);
}

fn mmproj() -> (&'static Sighted, File) {
    let case = &SIGHTED["qwen3_5_moe"];
    (case, case.mmproj.as_ref().unwrap().file())
}

/// Writes a GGUF model of this `name` that is as wide as the encoder's rows, with `files` beside it.
fn model_beside(name: &str, files: &[(&str, File)], folder: &Path) -> PathBuf {
    for (file, contents) in files {
        fs::write(folder.join(file), contents.bytes()).unwrap();
    }
    hybrids::file("qwen35moe newest").with("general.name", name).write(folder)
}

#[test]
fn an_mmproj_file_gives_the_rows_that_its_folder_gives() {
    let ((case, file), folder) = (mmproj(), TempDir::new().unwrap());
    let path = model_beside("Tiny", &[("mmproj-F32.gguf", file)], folder.path());
    let from_file = case.see(&load(&Checkpoint::open(path).unwrap()));
    assert!(from_file.rows == case.see(&load(&case.checkpoint())).rows);
}

#[test]
fn a_connector_whose_quantised_blocks_span_two_patches_gives_the_same_rows() {
    let rows = |tensor: Tensor| {
        let ((case, mut file), folder) = (mmproj(), TempDir::new().unwrap());
        file.tensors.retain(|it| it.name != tensor.name);
        file.tensors.push(tensor);
        let path = model_beside("Tiny", &[("mmproj.gguf", file)], folder.path());
        case.see(&load(&Checkpoint::open(path).unwrap())).rows
    };
    // A patch has 48 of the columns. A block of Q8_0 has 32 codes, after its scale in f16.
    let codes = Vec::from_iter((0..192 * 192).map(|index| (index % 17) as i8 - 8));
    let values = Vec::from_iter(codes.iter().map(|&code| f32::from(code) / 64.0));
    let plain = Tensor::new("mm.0.weight", &[192, 192], &values);
    let blocks = codes.chunks(32).flat_map(|block| [0, 0x24].iter().chain(block));
    let bytes = blocks.map(|&byte| byte as u8).collect();
    assert!(rows(Tensor { kind: 8, bytes, ..plain.clone() }) == rows(plain));
}

#[test]
fn another_models_mmproj_file_is_used_only_if_it_is_named() {
    let (folder, wide) = (TempDir::new().unwrap(), "clip.vision.projection_dim");
    let unfit = mmproj().1.with("general.name", "Other").with(wide, 128);
    let path = model_beside(
        "Other",
        &[("a-mmproj.gguf", unfit), ("mmproj.gguf", mmproj().1)],
        folder.path(),
    );
    fs::write(folder.path().join("mmproj-cut.gguf"), "GGUF").unwrap();
    let checkpoint = Checkpoint::open(path).unwrap();
    assert!(!takes_pixels(&checkpoint));
    assert!(takes_pixels(&checkpoint.with_mmproj(folder.path().join("mmproj.gguf")).unwrap()));
}

#[test]
fn an_mmproj_file_that_does_not_fit_is_refused_with_the_cause() {
    let with = |key, value: Value| (mmproj().1.with(key, value), key);
    let (mut short, mut long) = (mmproj().1, mmproj().1);
    short.tensors.retain(|tensor| tensor.name != "v.patch_embd.weight.1");
    long.tensors.push(Tensor::new("v.deepstack.1.norm.weight", &[1], &[1.0]));
    let folder = TempDir::new().unwrap();
    let named = folder.path().join("encoder.gguf");
    for (file, cause) in [
        with("clip.projector_type", json!("gemma3")),
        with("clip.vision.projection_dim", json!(128)),
        with("clip.vision.image_mean", json!([0.48, 0.46, 0.41])),
        with("clip.vision.is_deepstack_layers", json!([false, true, false])),
        with("clip.vision.block_count", json!(null)),
        (short, "v.patch_embd.weight.1"),
        (long, "v.deepstack.1.norm.weight"),
    ] {
        let model =
            Checkpoint::open(model_beside("Tiny", &[("encoder.gguf", file)], folder.path()));
        assert_names(model.unwrap().with_mmproj(&named).unwrap_err(), &["encoder.gguf", cause]);
    }
    assert_names(mmproj().0.checkpoint().with_mmproj(&named).unwrap_err(), &["GGUF file"]);
    assert_names(Checkpoint::open(&named).unwrap_err(), &["only the encoder of pictures"]);
}
