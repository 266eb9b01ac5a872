//! However a GGUF file stores a model, it is the same model.

use std::fs;

use half::{bf16, f16};
use laneway_device::{Bytes, Dtype};
use laneway_models::{Checkpoint, Config, Limits, Model, ModelError};
use laneway_rigged::Rigged;
use laneway_suite::cases::{CASES, Converted, Recipe, stream};
use laneway_suite::gguf::{File, Tensor};
use serde_json::json;
use tempfile::TempDir;

use super::{file, opened};
use crate::folder::{assert_names, cpu};
use crate::reference::{TOLERANCE, error};
use crate::transformers::{folder, logits, worst_error};

/// ggml's ids for these types.
const F16: u32 = 1;
pub const Q8_0: u32 = 8;
const BF16: u32 = 30;

fn logits_of(file: &File, case: &str) -> Vec<Vec<f32>> {
    opened(file, |checkpoint| logits(checkpoint, &CASES[case])).unwrap()
}

fn in_type(case: &str, kind: u32) -> File {
    encoded(&CASES[case].gguf, kind)
}

/// The file, with its matrices in the ggml type `kind`, which holds them exactly. As in any file, a
/// convolution's kernels are too short to be quantised.
pub fn encoded(converted: &Converted, kind: u32) -> File {
    let encode = |recipe: &Recipe| -> Vec<u8> {
        let values = recipe.values();
        let block = |block: &[f32]| {
            let levels = block.iter().map(|value| (value / recipe.step) as i8 as u8);
            Vec::from_iter(f16::from_f32(recipe.step).to_le_bytes().into_iter().chain(levels))
        };
        match kind {
            F16 => values.iter().flat_map(|&x| f16::from_f32(x).to_le_bytes()).collect(),
            BF16 => values.iter().flat_map(|&x| bf16::from_f32(x).to_le_bytes()).collect(),
            _ => values.chunks(32).flat_map(block).collect(),
        }
    };
    let mut file = converted.file();
    for (tensor, recipe) in file.tensors.iter_mut().zip(&converted.tensors) {
        if tensor.shape.len() > 1 && !tensor.name.contains("conv1d") {
            (tensor.kind, tensor.bytes) = (kind, encode(recipe));
        }
    }
    file
}

#[test]
fn what_the_converter_writes_gives_transformers_logits() {
    for (name, case) in &*CASES {
        for (kind, file) in [("F32", file(name)), ("Q8_0", in_type(name, Q8_0))] {
            let error = opened(&file, |checkpoint| worst_error(checkpoint, case)).unwrap();
            println!("{name} in {kind}: off by {error}");
            assert!(error < TOLERANCE, "{name} in {kind} is off by {error}");
        }
    }
}

#[test]
fn a_file_gives_the_very_bits_of_the_folder_that_it_was_made_from() {
    // Two models are left out. Llama 3's rotary frequencies are rounded differently in a GGUF file,
    // and Idefics3's file has no encoder.
    for name in CASES.keys().filter(|&name| name != "llama3" && name != "idefics3") {
        let saved = folder(&CASES[name], &CASES[name].saved).write(1);
        let checkpoint = Checkpoint::open(&saved).unwrap();
        let expected = logits(&checkpoint, &CASES[name]);
        for file in [file(name), in_type(name, F16), in_type(name, BF16)] {
            assert_eq!(logits_of(&file, name), expected, "{name}");
        }
        let (ours, theirs) = (Config::read(file(name).write(&saved)).unwrap(), checkpoint.config());
        assert_eq!(ours.architecture(), theirs.architecture().replace("mistral", "llama"));
        assert_eq!((ours.shape(), ours.context()), (theirs.shape(), theirs.context()));
    }
}

#[test]
fn any_shard_of_a_split_file_opens_it_and_a_name_is_not_needed() {
    let (file, folder) = (file("qwen3_moe"), TempDir::new().unwrap());
    let blob = folder.path().join("sha256-1f3a");
    fs::write(&blob, file.bytes()).unwrap();
    for path in file.write_split(&folder, 4).into_iter().chain([blob]) {
        assert_eq!(laneway::locate(&path, |_| {}).unwrap(), path);
        let found = logits(&Checkpoint::open(path).unwrap(), &CASES["qwen3_moe"]);
        assert_eq!(found, logits_of(&file, "qwen3_moe"));
    }
}

#[test]
fn the_experts_widths_come_from_their_tensors_if_the_keys_are_absent() {
    let whole = file("qwen2_moe");
    let keys = ["expert_feed_forward_length", "expert_shared_feed_forward_length"];
    let bare = keys.iter().fold(whole.clone(), |file, key| {
        let key = format!("qwen2moe.{key}");
        assert!(file.metadata.contains_key(&key));
        file.with(&key, serde_json::Value::Null)
    });
    assert_eq!(logits_of(&bare, "qwen2_moe"), logits_of(&whole, "qwen2_moe"));
}

#[test]
fn experts_may_be_stacked_apart_or_fused() {
    let stacked = file("mixtral");
    let (mut apart, mut fused) = (stacked.clone(), stacked.clone());
    let experts =
        |stack: &Tensor| Vec::from_iter(stack.bytes.chunks(stack.bytes.len() / 4).map(Vec::from));
    for stack in apart.tensors.extract_if(.., |x| x.name.contains("_exps")).collect::<Vec<_>>() {
        apart.tensors.extend(experts(&stack).into_iter().enumerate().map(|(index, bytes)| {
            let name = stack.name.replace("_exps", &format!(".{index}"));
            Tensor { name, shape: stack.shape[1..].into(), kind: 0, bytes }
        }));
    }
    for up in fused.tensors.extract_if(.., |x| x.name.contains("up_exps")).collect::<Vec<_>>() {
        let gate = fused.tensors.iter_mut().find(|x| x.name == up.name.replace("up", "gate"));
        let gate = gate.unwrap();
        let pairs = experts(gate).into_iter().zip(experts(&up));
        gate.bytes = pairs.flat_map(|(gate, up)| [gate, up].concat()).collect();
        (gate.name, gate.shape[1]) = (up.name.replace("up", "gate_up"), 2 * up.shape[1]);
    }
    for file in [apart, fused] {
        assert_eq!(logits_of(&file, "mixtral"), logits_of(&stacked, "mixtral"));
        opened(&file, assert_that_a_cache_changes_nothing).unwrap();
    }
}

#[test]
fn queries_keys_and_values_may_be_fused_with_their_biases() {
    for case in ["qwen2", "llama3"] {
        let apart = in_type(case, Q8_0);
        let mut fused = apart.clone();
        for part in ["attn_k.", "attn_v."] {
            let parts = Vec::from_iter(fused.tensors.extract_if(.., |it| it.name.contains(part)));
            for next in parts {
                let name = next.name.replace(part, "attn_q.");
                let whole = fused.tensors.iter_mut().find(|it| it.name == name).unwrap();
                whole.shape[0] += next.shape[0];
                whole.bytes.extend(next.bytes);
            }
        }
        fused.tensors.iter_mut().for_each(|it| it.name = it.name.replace("attn_q.", "attn_qkv."));
        assert_eq!(logits_of(&fused, case), logits_of(&apart, case), "{case}");
    }
}

#[test]
fn a_cache_holds_experts_whose_types_differ_between_layers_and_matrices() {
    let mut mixed = in_type("mixtral", Q8_0);
    for (tensor, plain) in mixed.tensors.iter_mut().zip(file("mixtral").tensors) {
        if ["blk.0.ffn_down_exps", "blk.1.ffn_up_exps"].iter().any(|it| tensor.name.starts_with(it))
        {
            *tensor = plain;
        }
    }
    opened(&mixed, assert_that_a_cache_changes_nothing).unwrap();
}

#[test]
fn a_cache_changes_nothing_beside_shared_experts_or_dense_layers() {
    for name in ["granitemoeshared", "qwen2_moe", "qwen2_moe_mixed", "qwen3_moe_mixed"] {
        opened(&file(name), assert_that_a_cache_changes_nothing).unwrap();
    }
}

pub fn assert_that_a_cache_changes_nothing(checkpoint: &Checkpoint) {
    let load = |memory| Model::load_with(cpu(), checkpoint, memory, |_| {});
    let Err(ModelError::ExpertMemory { least, .. }) = load(Some(Bytes::ZERO)) else {
        panic!("a cache of no memory was not refused");
    };
    let (cached, ids) = (load(Some(least)).unwrap(), [3, 14, 15, 9, 26, 5, 35]);
    assert_eq!(cached.backend(Limits::default()).unwrap().expert_meter().read().len(), 1);
    assert_eq!(cached.logprobs(&ids, 1).unwrap(), load(None).unwrap().logprobs(&ids, 1).unwrap());
}

#[test]
fn a_key_that_is_left_out_or_spelt_otherwise_means_what_it_does_in_llama_cpp() {
    let same = |case, key, one: File, other| {
        assert_eq!(logits_of(&one, case), logits_of(&file(case).with(key, other), case), "{key}");
    };
    let without = |case, key| file(case).with(key, ());
    let (base, scale) = ("llama.rope.freq_base", "granitemoe.attention.scale");
    same("mixtral", base, without("mixtral", base), json!(1e4));
    same("granitemoe", scale, without("granitemoe", scale), json!(0.25));
    let (kind, factor) = ("llama.rope.scaling.type", "llama.rope.scaling.factor");
    same("linear", kind, file("linear"), json!(null));
    same("linear", kind, without("linear", factor), json!("none"));
    same("linear", factor, without("linear", factor), json!(0.0));
    same(
        "linear",
        factor,
        without("linear", factor).with("llama.rope.scale_linear", 4.0),
        json!(4),
    );
    same("linear", "llama.expert_count", file("linear"), json!(0));
    same("mixtral", "llama.expert_weights_scale", file("mixtral"), json!(1.0));
    same("mixtral", "llama.expert_group_count", file("mixtral"), json!(0));
}

/// Returns two files of one Mixtral: one whose matrices are random quantised blocks of `dtype`, and
/// one with the same numbers in F32. Its rows of 256 are whole blocks in every type.
fn random_blocks(dtype: Dtype, kind: u32) -> [File; 2] {
    let mut plain = file("mixtral").with("llama.block_count", 1).with("llama.expert_count", 2);
    plain.metadata.retain(|key, _| !key.ends_with("_length") && !key.ends_with("dimension_count"));
    plain = plain.with("llama.embedding_length", 256).with("llama.feed_forward_length", 256);
    plain.tensors.retain(|tensor| !tensor.name.starts_with("blk.1"));
    let (mut quantised, mut drawn) = (plain.clone(), 0..);
    for (plain, quantised) in plain.tensors.iter_mut().zip(&mut quantised.tensors) {
        let shape = match plain.shape[..] {
            [_] => vec![256],
            [_, _, _] => vec![2, 256, 256],
            [4, _] => vec![2, 256],
            [96, _] => vec![96, 256],
            _ => vec![4 * plain.shape[0], 256],
        };
        let rows = shape.iter().product::<usize>() / 256;
        // A block's scales are f16s at even offsets. Masking every odd byte keeps each scale's
        // magnitude between 2⁻¹¹ and 2⁻¹⁰.
        let byte = |at| if at % 2 == 0 { stream(at) } else { stream(at) & 0x83 | 0x10 };
        let len = dtype.size_of(256 * rows as u64).unwrap() as usize;
        let bytes = Vec::from_iter(drawn.by_ref().take(len).map(byte));
        let values = laneway_device::Tensor::new(dtype, rows, 256, &bytes).unwrap().to_f32();
        if rows == 1 {
            *plain = Tensor::new(&plain.name, &shape, &[0.01; 256]);
            *quantised = plain.clone();
        } else {
            *plain = Tensor::new(&plain.name, &shape, &values);
            *quantised = Tensor { kind, bytes, ..plain.clone() };
        }
    }
    [quantised, plain]
}

#[test]
fn each_quantised_type_gives_the_logits_of_its_own_numbers() {
    let ids = [
        ("Q4_0", 2),
        ("Q4_1", 3),
        ("Q5_0", 6),
        ("Q5_1", 7),
        ("Q8_0", 8),
        ("Q2_K", 10),
        ("Q3_K", 11),
        ("Q4_K", 12),
        ("Q5_K", 13),
        ("Q6_K", 14),
        ("IQ2_XXS", 16),
        ("IQ2_XS", 17),
        ("IQ3_XXS", 18),
        ("IQ4_NL", 20),
        ("IQ3_S", 21),
        ("IQ2_S", 22),
        ("IQ4_XS", 23),
    ];
    for &dtype in Dtype::ALL.iter().filter(|dtype| dtype.is_quantised()) {
        let (_, kind) = ids.into_iter().find(|pair| pair.0 == dtype.name()).unwrap();
        let [ours, expected] = random_blocks(dtype, kind).map(|file| {
            opened(&file, |checkpoint| crate::folder::logits_of(checkpoint, &[3, 14, 15])).unwrap()
        });
        let error = error(&ours, &expected);
        assert!(error < TOLERANCE, "{dtype} is off by {error}");
    }
}

#[test]
fn a_card_that_would_widen_the_weights_past_its_memory_is_told_that_the_cpu_has_room() {
    let file = in_type("mixtral", Q8_0);
    let size = |tensor: &Tensor| {
        if tensor.kind == Q8_0 { tensor.bytes.len() } else { 2 * tensor.shape[0] }
    };
    let stored = Bytes::of(file.tensors.iter().map(size).sum());
    let widened =
        Bytes::of(file.tensors.iter().map(|x| 2 * x.shape.iter().product::<usize>()).sum());
    let load = |checkpoint: &Checkpoint| {
        assert_eq!(checkpoint.size(), stored);
        let card = |free| {
            Rigged::new(cpu()).without_slots().describe(|info| info.free_memory = Some(free))
        };
        Model::load(card(widened), checkpoint, |_| {}).unwrap();
        Model::load(card(stored), checkpoint, |_| panic!("the weights began to load")).unwrap_err()
    };
    let sizes = [
        format!("take {widened}"),
        format!("room for {stored}"),
        format!("CPU they take {stored}"),
    ];
    assert_names(opened(&file, load).unwrap(), &sizes.each_ref().map(String::as_str));
}
