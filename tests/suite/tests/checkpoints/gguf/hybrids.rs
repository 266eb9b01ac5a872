//! Hybrid models' files give llama.cpp's results, as `tests/peers/hybrid_files.py` recorded them.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use laneway_models::Checkpoint;
use laneway_suite::cases::Converted;
use laneway_suite::gguf::{File, Tensor};
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::forms::{Q8_0, assert_that_a_cache_changes_nothing, encoded};
use super::{opened, refusal};
use crate::folder::{assert_names, load};

#[derive(Deserialize)]
struct Recorded {
    ids: Vec<u32>,
    /// Each file, by its architecture and its layout.
    cases: BTreeMap<String, Case>,
}

#[derive(Deserialize)]
struct Case {
    logprobs: Vec<f32>,
    gguf: Converted,
}

static RECORDED: LazyLock<Recorded> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../../../../cases/hybrid_files.json")).unwrap()
});

/// The error allowed for rounding to bf16, which llama.cpp did not do.
const TOLERANCE: f32 = 0.015;

const QWEN4: &str = "qwen4exp newest";
const TABLE: &str = "per_layer_token_embd.weight";

pub fn file(case: &str) -> File {
    RECORDED.cases[case].gguf.file()
}

fn logprobs(checkpoint: &Checkpoint) -> Vec<f32> {
    load(checkpoint).logprobs(&RECORDED.ids, 0).unwrap()
}

/// The root mean square of the differences between `file`'s log-probabilities and llama.cpp's.
fn error(file: &File, case: &str) -> f32 {
    let (ours, theirs) = (opened(file, logprobs).unwrap(), &RECORDED.cases[case].logprobs);
    assert_eq!(ours.len(), theirs.len());
    let squares = ours.iter().zip(theirs).map(|(ours, theirs)| (ours - theirs).powi(2));
    (squares.sum::<f32>() / ours.len() as f32).sqrt()
}

fn tensor<'a>(file: &'a mut File, name: &str) -> &'a mut Tensor {
    file.tensors.iter_mut().find(|tensor| tensor.name == name).unwrap()
}

#[test]
fn every_layout_of_every_architecture_gives_llama_cpps_logprobs() {
    assert_eq!(RECORDED.cases.len(), 9);
    for (name, case) in &RECORDED.cases {
        for (kind, file) in [("F32", file(name)), ("Q8_0", encoded(&case.gguf, Q8_0))] {
            let error = error(&file, name);
            println!("{name} in {kind}: off by {error}");
            assert!(error < TOLERANCE, "{name} in {kind} is off by {error}");
        }
    }
}

#[test]
fn a_mistake_in_what_only_these_files_have_would_show() {
    let with = |key: &str, value: Value| file(QWEN4).with(&format!("qwen4exp.{key}"), value);
    let mut forgetful = file(QWEN4);
    *tensor(&mut forgetful, "blk.0.ssm_a") = Tensor::new("blk.0.ssm_a", &[6], &[-1000.0; 6]);
    let mut regrouped = file("qwen3next oldest");
    regrouped.tensors.iter_mut().for_each(|it| it.name = it.name.replace("_ba.", "_beta_alpha."));
    let mistakes = [
        (QWEN4, forgetful),
        (QWEN4, with("attention.indexer.top_k", json!(256))),
        (QWEN4, with("rope.dimension_count", json!(32))),
        (QWEN4, with("ple.layer_multipliers", json!([3, 5, 7]))),
        (QWEN4, with("ple.head_offsets", json!([0, 0]))),
        (QWEN4, with("ple.eos_token_id", json!(0))),
        ("qwen3next oldest", regrouped),
    ];
    let errors = mistakes.map(|(case, file)| error(&file, case));
    assert!(errors.iter().all(|&error| error > 2.0 * TOLERANCE), "{errors:?}");
}

#[test]
fn a_split_file_keeps_its_quantised_table_out_of_memory_and_may_have_an_expert_cache() {
    let (whole, folder) = (encoded(&RECORDED.cases[QWEN4].gguf, Q8_0), TempDir::new().unwrap());
    let (expected, size) = opened(&whole, |it| (logprobs(it), it.size())).unwrap();
    let mut padded = whole.clone();
    let table = tensor(&mut padded, TABLE);
    assert_eq!(table.kind, Q8_0);
    (table.shape[0], table.bytes) = (10 * table.shape[0], table.bytes.repeat(10));
    let checkpoint = Checkpoint::open(&padded.write_split(&folder, 4)[2]).unwrap();
    assert_eq!((logprobs(&checkpoint), checkpoint.size()), (expected, size));
    assert_that_a_cache_changes_nothing(&checkpoint);
}

#[test]
fn the_block_for_multi_token_prediction_may_be_absent_but_not_alone() {
    let (whole, predicts) = (file("qwen35moe newest"), |it: &Tensor| it.name.starts_with("blk.3."));
    let (mut without, mut alone) = (whole.clone(), whole.clone());
    without.tensors.retain(|it| !predicts(it));
    assert!(without.tensors.len() < whole.tensors.len());
    assert_eq!(opened(&without, logprobs).unwrap(), opened(&whole, logprobs).unwrap());
    alone.tensors.retain(|it| predicts(it) || !it.name.starts_with("blk."));
    assert_names(refusal(&alone), &["blk.3.nextn.", "only for multi-token prediction"]);
}

#[test]
fn a_key_that_makes_no_sense_is_named() {
    for (key, value) in [
        ("nextn_predict_layers", json!(4)),
        ("attention.recurrent_layers", json!([true, false])),
        ("attention.recurrent_layers", json!(true)),
        ("attention.recurrent_layers", json!([1, 0, 1, 0])),
        ("attention.compress_ratios", json!([0, 0, 0, 4])),
        ("attention.compress_ratios", json!([0, 4])),
        ("attention.compress_ratios", json!(3)),
        ("attention.indexer.top_k", json!(63)),
        ("attention.indexer.key_length", json!(8)),
        ("rope.dimension_count", json!(15)),
        ("rope.dimension_count", json!(66)),
        ("rope.dimension_sections", json!([2, 2, 2, 2])),
        ("ssm.conv_kernel", json!(1)),
        ("ssm.group_count", json!(4)),
        ("ssm.inner_size", json!(200)),
        ("ssm.time_step_rank", json!(0)),
        ("hyper_connection.count", json!(1)),
        ("ple.layers", json!([0, 2])),
        ("ple.layers", json!([3])),
        ("ple.ngram_size", json!(100)),
        ("ple.eos_token_id", json!(-1)),
        ("ple.image_token_id", json!(-1)),
        ("ple.layer_multipliers", json!([3, 5])),
        ("ple.head_vocab_sizes", json!([7, 0])),
        ("ple.head_offsets", json!([0, u64::MAX])),
    ] {
        let key = format!("qwen4exp.{key}");
        assert_names(refusal(&file(QWEN4).with(&key, value.clone())), &[&key, &value.to_string()]);
    }
    for key in ["prism.hadamard.version", "qwen3next.rope.dimension_sections"] {
        assert_names(refusal(&file("qwen3next newest").with(key, 1)), &[key, "not supported"]);
    }
}

#[test]
fn a_tensor_that_is_missing_misshapen_or_extra_is_named() {
    let whole = file("qwen4exp oldest");
    for name in [TABLE, "blk.0.ssm_a", "blk.1.indexer.k_proj.weight", "output_hc_up.weight"] {
        let mut file = whole.clone();
        file.tensors.retain(|tensor| tensor.name != name);
        assert_names(refusal(&file), &["no tensor", name]);
    }
    for name in ["per_layer_token_embd.scale", "blk.3.hc_attn_norm.weight"] {
        let mut file = whole.clone();
        file.tensors.push(Tensor::new(name, &[1], &[1.0]));
        assert_names(refusal(&file), &[name, "not supported"]);
    }
    let far = whole.with("qwen4exp.ple.head_offsets", json!([0, 1000]));
    assert_names(refusal(&far), &[TABLE, "shape"]);
    let (mut fused, name) = (file("qwen35 fused"), "blk.1.attn_qkv.weight");
    tensor(&mut fused, name).shape[0] = 512;
    assert_names(refusal(&fused), &[name, "[512, 64]", "[768, 64]"]);
}
