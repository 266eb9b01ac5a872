//! However the same weights are stored, they give the same logits.

use std::fs;

use half::f16;
use laneway_core::{Bytes, Rows, Tokens};
use laneway_cpu::Cpu;
use laneway_models::{Checkpoint, Model, SplitModel};
use laneway_suite::tiny;
use safetensors::Dtype;
use serde_json::json;

use crate::folder::{Folder, IDS, load, logits};

#[test]
fn shards_and_number_types_change_nothing() {
    for config in [tiny::llama(), tiny::granite()] {
        let mut folder = Folder::new(config);
        let values = folder.tensors.values_mut().flat_map(|tensor| &mut tensor.values);
        values.filter(|x| f16::from_f32(**x).to_f32() != **x).for_each(|x| *x = 0.0);
        let expected = folder.logits();
        assert_eq!(logits(folder.write(3).path()), expected);
        for dtypes in [&[Dtype::F16][..], &[Dtype::F32], &[Dtype::F32, Dtype::BF16, Dtype::F16]] {
            for (tensor, &dtype) in folder.tensors.values_mut().zip(dtypes.iter().cycle()) {
                tensor.dtype = dtype;
            }
            assert_eq!(folder.logits(), expected, "{dtypes:?}");
        }
    }
}

#[test]
fn a_tied_table_may_be_stored_under_either_name_or_both() {
    let mut folder = Folder::new(tiny::granite());
    let expected = folder.logits();
    let table = folder.tensors["model.embed_tokens.weight"].clone();
    folder.tensors.insert("lm_head.weight".into(), table);
    assert_eq!(folder.logits(), expected);

    let mut apart = folder.clone();
    apart.tensors.get_mut("lm_head.weight").unwrap().values.iter_mut().for_each(|x| *x *= 2.0);
    assert_eq!(apart.logits(), expected.iter().map(|logit| 2.0 * logit).collect::<Vec<_>>());

    folder.tensors.remove("model.embed_tokens.weight");
    assert_eq!(folder.logits(), expected);
}

#[test]
fn the_spellings_of_transformers_5_change_nothing() {
    let mut folder = Folder::new(tiny::granite());
    let expected = folder.logits();
    let theta = folder.config.as_object_mut().unwrap().remove("rope_theta");
    assert_ne!(folder.logits(), expected);
    folder.config["rope_parameters"] = json!({ "rope_type": "default", "rope_theta": theta });
    let rename = |name: String| {
        name.replace("input_linear.weight", "experts.gate_up_proj")
            .replace("output_linear.weight", "experts.down_proj")
            .replace("router.layer", "router")
    };
    folder.tensors = folder.tensors.into_iter().map(|(name, x)| (rename(name), x)).collect();
    assert_eq!(folder.logits(), expected);
}

#[test]
fn json_from_a_windows_editor_changes_nothing() {
    let encodings: [fn(&str) -> Vec<u8>; 3] = [
        |text| text.into(),
        |text| text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ];
    let folder = Folder::new(tiny::llama());
    for encode in encodings {
        let saved = folder.write(2);
        for name in ["config.json", "model.safetensors.index.json"] {
            let path = saved.path().join(name);
            let text = fs::read_to_string(&path).unwrap().replace('\n', "\r\n");
            fs::write(path, encode(&format!("\u{feff}{text}\r\n"))).unwrap();
        }
        assert_eq!(logits(saved.path()), folder.logits());
    }
}

#[test]
fn random_weights_follow_their_seed_and_say_that_they_are_random() {
    let after_ids = |seed| {
        let model = load(&tiny::checkpoint(&tiny::granite(), seed));
        assert!(SplitModel::from(model.clone()).is_random());
        model.probe(Tokens(16), Rows(16)).unwrap().feed(&IDS).unwrap().to_vec()
    };
    let saved = Folder::new(tiny::granite());
    assert_eq!(after_ids(1), saved.logits());
    assert_ne!(after_ids(2), saved.logits());
    assert!(!Checkpoint::open(saved.write(1)).unwrap().is_random());
}

#[test]
fn progress_rises_from_nothing_to_all_the_weights() {
    let folder = Folder::new(tiny::llama());
    let total = Bytes::of(folder.tensors.values().map(|tensor| 2 * tensor.values.len()).sum());
    let (saved, mut reports) = (folder.write(2), Vec::new());
    let checkpoint = Checkpoint::open(&saved).unwrap();
    Model::load(Cpu::new(None).unwrap(), &checkpoint, |progress| reports.push(progress)).unwrap();
    assert!(reports.iter().all(|progress| progress.total == total));
    assert!(reports.is_sorted_by(|earlier, later| earlier.done < later.done));
    assert_eq!((reports[0].done, reports[reports.len() - 1].done), (Bytes::ZERO, total));
}
