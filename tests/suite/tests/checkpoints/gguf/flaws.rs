//! A GGUF file that we would get wrong is refused when it is opened, by the name of the cause.

use std::fs;

use laneway_models::{Checkpoint, Model};
use laneway_suite::gguf::Tensor;
use serde_json::json;
use tempfile::TempDir;

use super::{file, refusal};
use crate::folder::{assert_names, cpu};

const KEYS: &str = "blk.1.attn_k.weight";

#[test]
fn another_architecture_is_named_with_the_known_ones() {
    let with = |name| refusal(&file("linear").with("general.architecture", name));
    assert_names(
        with(json!("bert")),
        &[
            "bert",
            "granitemoe, llama, qwen2, qwen2moe, qwen3, qwen35, qwen35moe, qwen3moe, qwen3next",
        ],
    );
    assert_names(with(json!(null)), &["general.architecture", "missing"]);
}

#[test]
fn a_key_that_would_change_the_answer_or_makes_no_sense_is_named() {
    let keys = [
        ("linear", "general.sampling.top_p", json!(95)),
        ("linear", "llama.rope.scaling.type", json!("longrope")),
        ("linear", "llama.rope.scaling.factor", json!(-1)),
        ("linear", "llama.rope.dimension_count", json!(8)),
        ("linear", "llama.attention.value_length", json!(8)),
        ("linear", "llama.attention.sliding_window", json!(16)),
        ("linear", "llama.attention.causal", json!(false)),
        ("linear", "llama.attention.scale", json!(0.5)),
        ("linear", "llama.attention.head_count_kv", json!([2, 1])),
        ("linear", "llama.attention.layer_norm_rms_epsilon", json!("NaN")),
        ("linear", "llama.block_count", json!(4_000_000_000_u32)),
        ("mixtral", "llama.expert_gating_func", json!(2)),
        ("mixtral", "llama.expert_used_count", json!(5)),
        ("qwen3_moe", "qwen3moe.expert_feed_forward_length", json!(0)),
        ("qwen3_moe", "qwen3moe.expert_shared_feed_forward_length", json!(64)),
        ("granitemoeshared", "granitemoe.expert_shared_feed_forward_length", json!(-1)),
        ("qwen2", "qwen2.attention.sliding_window", json!(16)),
        ("yarn", "qwen3.rope.scaling.factor", json!(0.5)),
        ("yarn", "qwen3.rope.scaling.original_context_length", json!(0)),
        ("yarn", "qwen3.rope.scaling.yarn_beta_fast", json!(0.5)),
        ("yarn", "qwen3.rope.scaling.yarn_attn_factor", json!(0.875)),
        ("yarn", "qwen3.rope.scaling.yarn_attn_factor", json!(1.0)),
        ("yarn", "qwen3.rope.scaling.yarn_ext_factor", json!(0.5)),
        ("yarn", "qwen3.rope.scaling.yarn_log_multiplier", json!(0.5)),
        ("granitemoe", "granitemoe.rope.scaling.finetuned", json!(false)),
        ("qwen3_moe", "qwen3moe.expert_weights_scale", json!(2.5)),
    ];
    for (case, key, value) in keys {
        assert_names(refusal(&file(case).with(key, value.clone())), &[key, &value.to_string()]);
    }
    let key = "qwen3moe.embedding_length";
    assert_names(refusal(&file("qwen3_moe").with(key, ())), &[key, "missing"]);
}

#[test]
fn another_type_is_named_with_the_known_ones() {
    for (kind, causes) in [
        (39, &["MXFP4", "Q4_K", "IQ3_XXS"][..]),
        (31, &["Q4_0_4_4"]),
        (26, &["I32"]),
        (99, &["unknown type 99"]),
        (12, &["rows of 64", "Q4_K has blocks of 256"]),
    ] {
        let mut file = file("linear");
        file.tensors.iter_mut().find(|tensor| tensor.name == KEYS).unwrap().kind = kind;
        assert_names(refusal(&file), &[&[KEYS], causes].concat());
    }
}

#[test]
fn a_tensor_that_is_missing_misshapen_or_extra_is_named() {
    let whole = file("qwen3_moe");
    for whole in [&whole, &file("qwen2_moe")] {
        // A file without a head is not flawed: its embedding table is the head.
        let needed = whole.tensors.iter().enumerate().filter(|x| x.1.name != "output.weight");
        for (at, tensor) in needed {
            let mut file = whole.clone();
            file.tensors.remove(at);
            assert_names(refusal(&file), &["no tensor", &tensor.name]);
        }
    }
    let mut misshapen = file("linear");
    misshapen.tensors.iter_mut().find(|tensor| tensor.name == KEYS).unwrap().shape.reverse();
    assert_names(refusal(&misshapen), &[KEYS, "shape [64, 32]", "calls for [32, 64]"]);
    for name in ["blk.0.attn_q.bias", "blk.0.ffn_up_shexp.weight", "blk.2.attn_norm.weight"] {
        let mut file = whole.clone();
        file.tensors.push(Tensor::new(name, &[1], &[1.0]));
        assert_names(refusal(&file), &[name, "not supported"]);
    }
}

#[test]
fn a_shard_that_is_missing_renamed_or_of_another_file_is_named() {
    let (file, folder) = (file("linear"), TempDir::new().unwrap());
    let shards = file.write_split(&folder, 3);
    let refusal = |path| Checkpoint::open(path).unwrap_err();
    let renamed = folder.path().join("renamed.gguf");
    fs::rename(&shards[2], &renamed).unwrap();
    assert_names(refusal(&shards[0]), &["a-model-00003-of-00003.gguf", "missing", "all 3"]);
    assert_names(refusal(&renamed), &["renamed.gguf", "one of 3 shards", "-00001-of-00003.gguf"]);
    fs::copy(&shards[1], &shards[2]).unwrap();
    assert_names(refusal(&shards[0]), &["00003-of-00003", "split.no is 1", "must be 2"]);

    let mut other = file.clone();
    other.tensors.reverse();
    other.write_split(&folder, 3);
    fs::copy(&renamed, &shards[2]).unwrap();
    assert_names(refusal(&shards[0]), &["00003-of-00003", "stored twice"]);

    file.write_split(&folder, 3);
    other.tensors.clear();
    fs::write(&shards[2], other.with("split.no", 2).with("split.count", 3).bytes()).unwrap();
    assert_names(refusal(&shards[0]), &["split.tensors.count", "as many as its shards hold"]);
}

#[test]
fn a_file_cut_after_it_was_opened_is_truncated() {
    let folder = TempDir::new().unwrap();
    let path = file("linear").write(&folder);
    let checkpoint = Checkpoint::open(&path).unwrap();
    fs::File::options().write(true).open(path).unwrap().set_len(20_000).unwrap();
    let error = Model::load(cpu(), &checkpoint, |_| {}).unwrap_err();
    assert_names(error, &["model.gguf", "truncated", "has 20000 bytes"]);
}

#[test]
fn a_wrong_path_is_told_the_right_one() {
    let folder = TempDir::new().unwrap();
    let path = file("linear").write(&folder);
    assert_names(Checkpoint::open(&folder).unwrap_err(), &["its file", path.to_str().unwrap()]);
    let absent = laneway::locate("models/absent.gguf", |_| {}).unwrap_err();
    assert_names(absent, &["no file models/absent.gguf"]);
}
