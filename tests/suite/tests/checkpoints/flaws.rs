//! A damaged checkpoint is refused when it is opened, with a message that names the damage.

use std::fs;
use std::path::Path;

use laneway_cpu::Cpu;
use laneway_models::{Checkpoint, Model, ModelError};
use laneway_suite::tiny;
use safetensors::Dtype;
use serde_json::json;

use crate::folder::{Folder, assert_names};

const KEYS: &str = "model.layers.2.self_attn.k_proj.weight";

fn refusal(folder: impl AsRef<Path>) -> ModelError {
    Checkpoint::open(folder).unwrap_err()
}

#[test]
fn a_file_cut_anywhere_is_truncated() {
    for (shards, name) in [(1, "model.safetensors"), (3, "2.safetensors")] {
        let saved = Folder::new(tiny::granite()).write(shards);
        let whole = fs::read(saved.path().join(name)).unwrap();
        for len in [0, 5, 8, 100, whole.len() / 2, whole.len() - 1] {
            fs::write(saved.path().join(name), &whole[..len]).unwrap();
            assert_names(refusal(&saved), &[name, "truncated", &format!("has {len} bytes")]);
        }
    }
}

#[test]
fn a_file_cut_after_it_was_opened_is_truncated() {
    let saved = Folder::new(tiny::llama()).write(1);
    let checkpoint = Checkpoint::open(&saved).unwrap();
    let file = fs::File::options().write(true).open(saved.path().join("model.safetensors"));
    file.unwrap().set_len(20_000).unwrap();
    let error = Model::load(Cpu::new(None).unwrap(), &checkpoint, |_| {}).unwrap_err();
    assert_names(error, &["model.safetensors", "truncated"]);
}

#[test]
fn a_file_that_is_something_else_is_named() {
    let saved = Folder::new(tiny::llama()).write(1);
    let path = saved.path().join("model.safetensors");
    let longer = [fs::read(&path).unwrap(), vec![0; 3]].concat();
    let contents: [(&[u8], &str); 4] = [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "git lfs pull"),
        (b"<!DOCTYPE html><title>Sign in</title>", "safetensors header"),
        (b"\x02\0\0\0\0\0\0\0[]", "in its header"),
        (&longer, "3 bytes after its last tensor"),
    ];
    for (content, cause) in contents {
        fs::write(&path, content).unwrap();
        assert_names(refusal(&saved), &["model.safetensors", cause]);
    }
}

#[test]
fn no_damaged_byte_of_a_header_causes_a_panic() {
    let mut config = tiny::granite();
    config["num_hidden_layers"] = json!(1);
    let saved = Folder::new(config).write(1);
    let path = saved.path().join("model.safetensors");
    let whole = fs::read(&path).unwrap();
    let header = 8 + usize::from(u16::from_le_bytes([whole[0], whole[1]]));
    let refused = (0..header).filter(|&at| {
        let mut damaged = whole.clone();
        damaged[at] ^= 1;
        fs::write(&path, damaged).unwrap();
        Checkpoint::open(&saved).is_err()
    });
    assert_eq!(refused.count(), header);
}

#[test]
fn a_missing_file_is_named() {
    let saved = Folder::new(tiny::llama()).write(3);
    assert_names(refusal(saved.path().join("elsewhere")), &["elsewhere"]);
    let losses = [
        ("2.safetensors", "2.safetensors is missing"),
        ("model.safetensors.index.json", "has no model.safetensors"),
        ("config.json", "config.json"),
    ];
    for (name, cause) in losses {
        fs::remove_file(saved.path().join(name)).unwrap();
        assert_names(refusal(&saved), &[cause]);
    }
}

#[test]
fn an_index_names_only_files_in_its_folder() {
    let saved = Folder::new(tiny::llama()).write(2);
    let path = saved.path().join("model.safetensors.index.json");
    let absolute = saved.path().join("1.safetensors");
    for shard in [json!("../1.safetensors"), json!(absolute), json!(""), json!(1)] {
        fs::write(&path, json!({ "weight_map": { KEYS: shard } }).to_string()).unwrap();
        assert_names(refusal(&saved), &["index.json", "does not name a file in its folder"]);
    }
    fs::write(&path, "{}").unwrap();
    assert_names(refusal(&saved), &["index.json", "weight_map"]);
}

#[test]
fn each_missing_tensor_is_named() {
    for config in [tiny::llama(), tiny::granite()] {
        let mut whole = Folder::new(config);
        whole.tensors.values_mut().for_each(|tensor| tensor.dtype = Dtype::F32);
        let names = whole.tensors.keys();
        for name in names.filter(|name| !name.contains("layers") || name.contains("layers.2")) {
            let mut folder = whole.clone();
            folder.tensors.remove(name);
            assert_names(refusal(folder.write(1)), &["no tensor", name]);
        }
    }
}

#[test]
fn a_wrong_shape_is_named_with_the_right_one() {
    let mut folder = Folder::new(tiny::llama());
    folder.tensors.get_mut(KEYS).unwrap().shape.reverse();
    assert_names(refusal(folder.write(1)), &[KEYS, "shape [72, 32]", "calls for [32, 72]"]);

    let mut folder = Folder::new(tiny::granite());
    folder.config["num_local_experts"] = json!(8);
    assert_names(refusal(folder.write(1)), &["router", "shape [7, 64]", "calls for [8, 64]"]);
}

#[test]
fn a_quantised_tensor_or_a_bias_is_named() {
    let mut folder = Folder::new(tiny::llama());
    let bias = folder.tensors["model.norm.weight"].clone();
    folder.tensors.insert("model.layers.2.self_attn.o_proj.bias".into(), bias);
    assert_names(refusal(folder.write(1)), &["o_proj.bias", "not supported"]);
    folder.tensors.get_mut(KEYS).unwrap().dtype = Dtype::F8_E4M3;
    assert_names(refusal(folder.write(1)), &[KEYS, "F8_E4M3"]);
}
