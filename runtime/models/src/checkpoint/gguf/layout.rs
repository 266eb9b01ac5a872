//! The names of a GGUF file's tensors. The converter has stored some matrices apart at one time and
//! merged at another, so the names depend on the tensors that a file has.

use std::collections::BTreeMap;

use laneway_gguf::Tensor;

use super::hybrid::Generation;
use crate::Config;
use crate::error::{ModelError, Result};
use crate::manifest::{
    DeltaNames, ExpertNamer, ExpertTensors, HybridNames, IndexerNames, MixingNames, Names,
    NgramNames,
};
use crate::spec::Mixer;

type Tensors = BTreeMap<String, Tensor>;

/// The names in a file that has no merged tensors.
pub(super) const NAMES: Names = Names {
    stem: "",
    embedding: "token_embd",
    norm: "output_norm",
    head: "output",
    rope_divisors: Some("rope_freqs"),
    layers: "blk",
    attention_norm: "attn_norm",
    qkv: ["attn_q", "attn_k", "attn_v"],
    head_norms: ["attn_q_norm", "attn_k_norm"],
    output: "attn_output",
    feed_forward_norm: "ffn_norm",
    dense: ["ffn_gate", "ffn_up", "ffn_down"],
    shared: ["ffn_gate_shexp", "ffn_up_shexp", "ffn_down_shexp"],
    shared_gate: "ffn_gate_inp_shexp",
    experts: expert_tensors,
    hybrid: HYBRID,
    gains_less_one: false,
};

macro_rules! mixing {
    ($stem:literal) => {
        MixingNames {
            norm: concat!($stem, "_norm"),
            down: concat!($stem, "_down"),
            inject: concat!($stem, "_inject"),
            up: concat!($stem, "_up"),
        }
    };
}

const HYBRID: HybridNames = HybridNames {
    delta: DeltaNames {
        projections: ["attn_qkv", "attn_gate", "ssm_beta", "ssm_alpha"],
        by_key_head: [false; 2],
        rotates: true,
        kernels: "ssm_conv1d",
        decay: "ssm_a",
        log_decay: false,
        bias: "ssm_dt.bias",
        norm: "ssm_norm",
        output: "ssm_out",
    },
    indexer: IndexerNames {
        projections: ["indexer.q_proj", "indexer.k_proj"],
        norms: ["indexer.q_norm", "indexer.k_norm"],
    },
    mixing: [mixing!("hc_attn"), mixing!("hc_ffn")],
    head_mixing: mixing!("output_hc"),
    ngrams: NgramNames {
        table: "per_layer_token_embd",
        table_in_layer: false,
        projections: ["ple_key", "ple_value"],
        norms: ["ple_norm_key", "ple_norm_query", "ple_norm_conv"],
        kernels: "ple_conv1d",
    },
    flat_kernels: true,
};

/// Names a layer's expert tensors. Usually three tensors hold the gate, up and down matrices of all
/// its experts. The converter can be told to fuse gate and up into one tensor, and Mixtral's first
/// files have three tensors for each expert.
fn expert_tensors(namer: ExpertNamer<'_>) -> ExpertTensors {
    const ROUTER: &str = "ffn_gate_inp.weight";
    let names = |kind: &str| NAMES.dense.map(|name| format!("{name}{kind}.weight"));
    let stacks = names("_exps");
    namer.best_of([
        namer.stacked(ROUTER, stacks.each_ref().map(String::as_str)),
        namer.fused(ROUTER, "ffn_gate_up_exps.weight", &stacks[2]),
        namer.apart(ROUTER, |index| names(&format!(".{index}"))),
    ])
}

/// Leaves in `tensors` what the model of `config` is to be loaded from, and returns their names.
pub(super) fn arrange(config: &Config, tensors: &mut Tensors) -> Result<Names> {
    cut_fused_qkv(config, tensors)?;
    let Some(generation) = config.architecture.gguf.as_ref().and_then(|it| it.hybrid) else {
        return Ok(NAMES);
    };
    drop_prediction_block(config, tensors)?;
    Ok(hybrid_names(generation, tensors))
}

fn hybrid_names(generation: Generation, tensors: &Tensors) -> Names {
    let has = |name: &str| {
        let ending = format!(".{name}.weight");
        tensors.keys().any(|name| name.ends_with(&ending))
    };
    let mut hybrid = HYBRID;
    let delta = &mut hybrid.delta;
    delta.rotates = generation != Generation::Qwen3Next;
    // Each pair of projections may be one tensor with all rows of the first and then all of the
    // second, or one that is still as transformers' Qwen3-Next has it.
    let merged = [["attn_qkv_gate", "ssm_in"], ["ssm_beta_alpha", "ssm_ba"]];
    for (pair, names) in merged.into_iter().enumerate() {
        if let Some(form) = names.into_iter().position(has) {
            delta.projections[2 * pair..][..2].fill(names[form]);
            delta.by_key_head[pair] = form == 1;
        }
    }
    for (mixing, name) in
        hybrid.mixing.iter_mut().zip(["hc_attn_down_inject", "hc_ffn_down_inject"])
    {
        if has(name) {
            (mixing.down, mixing.inject) = (name, name);
        }
    }
    Names { feed_forward_norm: "post_attention_norm", hybrid, ..NAMES }
}

/// Removes the blocks after the model's layers, if they are for multi-token prediction. They change
/// no answer. Such a block is known by its tensors with `nextn` in their names.
fn drop_prediction_block(config: &Config, tensors: &mut Tensors) -> Result<()> {
    let block = |name: &str| name.strip_prefix("blk.")?.split_once('.')?.0.parse::<usize>().ok();
    let first = config.spec.layers.len();
    let predicts = |name: &&String| block(name) == Some(first) && name.contains(".nextn.");
    let Some(name) = tensors.keys().find(predicts).cloned() else { return Ok(()) };
    tensors.retain(|name, _| block(name).is_none_or(|it| it < first));
    if tensors.keys().any(|name| block(name).is_some()) {
        return Ok(());
    }
    let cause = "this file is only for multi-token prediction; name the model's own file".into();
    Err(ModelError::UnsupportedTensor { name, cause })
}

/// Replaces each tensor that holds an attention's queries, keys and values by its three parts.
fn cut_fused_qkv(config: &Config, tensors: &mut Tensors) -> Result<()> {
    for (layer, spec) in config.spec.layers.iter().enumerate() {
        let Mixer::Attention(attention) = spec.mixer else { continue };
        let queries = attention.heads.query_width() * if attention.gated { 2 } else { 1 };
        let rows = [queries, attention.heads.kv_width(), attention.heads.kv_width()];
        for kind in ["weight", "bias"] {
            let name = |stem| format!("{}{stem}.{kind}", NAMES.layer(layer));
            if NAMES.qkv.into_iter().any(|stem| tensors.contains_key(&name(stem))) {
                continue;
            }
            let Some((whole, fused)) = tensors.remove_entry(&name("attn_qkv")) else { continue };
            let found = Vec::from_iter(fused.shape.iter().map(|&size| size as usize));
            let all: usize = rows.iter().sum();
            if found.first() != Some(&all) {
                let columns = (kind == "weight").then_some(config.spec.width);
                let expected = [all].into_iter().chain(columns).collect();
                return Err(ModelError::WrongShape { name: whole, found, expected });
            }
            let (mut at, row) =
                (fused.bytes.start, (fused.bytes.end - fused.bytes.start) / all as u64);
            for (stem, rows) in NAMES.qkv.into_iter().zip(rows.map(|rows| rows as u64)) {
                let mut part = fused.clone();
                (part.shape[0], part.bytes) = (rows, at..at + rows * row);
                at = part.bytes.end;
                tensors.insert(name(stem), part);
            }
        }
    }
    Ok(())
}
