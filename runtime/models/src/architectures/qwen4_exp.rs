//! Qwen4-Exp, as in Qwen3.8-Flash-Next: Qwen3.5 MoE with sparse attention, several residual streams
//! in place of the norms between blocks, and n-gram tables.

use std::collections::BTreeSet;

use laneway_core::TokenId;
use laneway_device::Indexer;
use serde_json::Value;

use super::{Architecture, qwen3_5, qwen3_5_moe};
use crate::checkpoint::{Dialect, Generation};
use crate::config::decoder::{MOST_HEADS, WIDEST_HEAD};
use crate::config::{Defaults, Fields, WIDEST, experts, hybrid};
use crate::error::Result;
use crate::ngrams::{NgramHash, Recipe};
use crate::spec::{ModelSpec, Ngrams, Streams};

pub(super) const QWEN4_EXP: Architecture = qwen3_5::multimodal("qwen4_exp", multimodal_spec);

pub(super) const QWEN4_EXP_TEXT: Architecture =
    Architecture { gguf: Some(GGUF), ..qwen3_5::text_only("qwen4_exp_text", spec) };

const GGUF: Dialect = Dialect::hybrid_mixture("qwen4exp", Generation::Qwen4Exp);

// These limits are far past the trained model. They keep the search for the heads' primes short.
const MOST_STREAMS: usize = 1 << 5;
const MOST_TABLES: usize = 1 << 3;
const LONGEST_NGRAM: usize = 1 << 3;
const MOST_HEADS_PER_LENGTH: usize = 1 << 5;
const LARGEST_HEAD_RANGE: usize = 1 << 30;

const PICTURE: &str = "image_token_id";
const DEFAULT_PICTURE: TokenId = 248_056;

const DEFAULTS: Defaults = &[
    ("vocab_size", 248_320.0),
    ("hidden_size", 2048.0),
    ("num_hidden_layers", 40.0),
    ("num_attention_heads", 16.0),
    ("num_key_value_heads", 2.0),
    ("head_dim", 256.0),
    ("max_position_embeddings", 32_768.0),
    ("num_local_experts", 512.0),
    ("num_experts_per_tok", 10.0),
    ("moe_intermediate_size", 512.0),
    ("shared_expert_intermediate_size", 512.0),
    ("norm_topk_prob", 1.0),
];

fn multimodal_spec(outer: Fields<'_>) -> Result<ModelSpec> {
    let mut spec = hybrid::read_nested(outer, spec)?;
    let picture = token(outer, PICTURE)?.or(Some(DEFAULT_PICTURE));
    spec.hashes.iter_mut().for_each(|hash| hash.picture = picture);
    Ok(spec)
}

fn spec(fields: Fields<'_>) -> Result<ModelSpec> {
    let fields = fields.with_defaults(DEFAULTS);
    let options = hybrid::Options { reads_gate_type: true, ..qwen3_5_moe::OPTIONS };
    let routed = experts::Options { reads_norm_topk_prob: true, ..qwen3_5_moe::EXPERTS };
    let mut spec = experts::add(fields, hybrid::read(fields, options)?, routed)?;

    let attention = spec.attention();
    let indexer = indexer(fields, attention.rope.rotated(attention.heads.size))?;
    spec.attentions_mut().for_each(|attention| attention.indexer = indexer);
    let count = fields.size("hc_count", Some(4), MOST_STREAMS)?;
    if count == 1 {
        return Err(fields.bad("hc_count", "at least 2"));
    }
    spec.streams = Some(Streams { count, rank: fields.size("hc_lowrank", Some(320), WIDEST)? });
    add_ngrams(fields, &mut spec, count)?;
    Ok(spec)
}

/// The config's indexer, if it has one. Rope turns the first `rotated` numbers of its heads.
fn indexer(fields: Fields<'_>, rotated: usize) -> Result<Option<Indexer>> {
    const SIZE: &str = "indexer_head_dim";
    const GROUP: &str = "indexer_compress_ratio";
    const BUDGET: &str = "indexer_budget";
    if ["indexer_n_heads", SIZE, GROUP, BUDGET].iter().all(|field| fields.get(field).is_none()) {
        return Ok(None);
    }
    fields.only("indexer_kv_heads", |count| count == 1)?;
    let heads = fields.size("indexer_n_heads", None, MOST_HEADS)?;
    let size = fields.size(SIZE, None, WIDEST_HEAD)?;
    if size < rotated || !size.is_multiple_of(2) {
        return Err(fields.bad(SIZE, format!("even, and at least the {rotated} that rope turns")));
    }
    let (group, budget) = (fields.size(GROUP, None, 16)?, fields.size(BUDGET, None, 1 << 24)?);
    if !group.is_power_of_two() {
        return Err(fields.bad(GROUP, "1, 2, 4, 8 or 16"));
    }
    if !budget.is_multiple_of(group) {
        return Err(fields.bad(BUDGET, format!("a multiple of {GROUP}, {group}")));
    }
    Ok(Some(Indexer { heads, size, group, groups: budget / group }))
}

/// Gives an n-gram block to each layer that the config lists.
fn add_ngrams(fields: Fields<'_>, spec: &mut ModelSpec, streams: usize) -> Result<()> {
    let layers = ngram_layers(fields, spec.layers.len())?;
    if layers.is_empty() {
        return Ok(());
    }
    let longest = fields.size("ngram_size", Some(3), LONGEST_NGRAM)?;
    if longest == 1 {
        return Err(fields.bad("ngram_size", "at least 2"));
    }
    let heads_per_length = fields.size("heads_per_ngram", Some(8), MOST_HEADS_PER_LENGTH)?;
    let heads = (longest - 1) * heads_per_length;
    let looked_up = fields.size("ple_embed_dim", Some(spec.width), WIDEST)?;
    if !looked_up.is_multiple_of(heads) {
        return Err(fields.bad("ple_embed_dim", format!("a multiple of the {heads} hash heads")));
    }
    let seed = fields.get("seed").map_or(Some(1234), Value::as_i64);
    let end = token(fields, "eos_token_id")?;
    let recipe = Recipe {
        longest,
        heads_per_length,
        least_size: fields.size("ngram_vocab_size_base", Some(20_000_000), LARGEST_HEAD_RANGE)?,
        seed: seed.ok_or_else(|| fields.bad("seed", "a whole number"))? as u64,
        vocabulary: spec.vocabulary,
        end: end.ok_or_else(|| fields.bad("eos_token_id", "the token id at which n-grams end"))?,
        picture: token(fields, PICTURE)?,
    };
    spec.hashes = NgramHash::derive(recipe, layers.len());
    let taps = hybrid::taps(fields, "ple_conv_kernel_size")?;
    for (table, layer) in layers.into_iter().enumerate() {
        let ngrams = Ngrams { table, looked_up, streams, taps, dilation: longest };
        spec.layers[layer].ngrams = Some(ngrams);
    }
    Ok(())
}

/// The layers that have an n-gram block, counted from 0. The config counts them from 1.
fn ngram_layers(fields: Fields<'_>, layers: usize) -> Result<BTreeSet<usize>> {
    const FIELD: &str = "ple_layer_ids";
    let Some(list) = fields.get(FIELD) else { return Ok(BTreeSet::new()) };
    let layer = |id: &Value| (id.as_u64()? as usize).checked_sub(1).filter(|&it| it < layers);
    let list = list.as_array().filter(|list| list.len() <= MOST_TABLES);
    list.and_then(|list| list.iter().map(layer).collect()).ok_or_else(|| {
        fields.bad(FIELD, format!("a list of at most {MOST_TABLES} layers, from 1 to {layers}"))
    })
}

/// The token id in `field`, or the first of a list there.
fn token(fields: Fields<'_>, field: &str) -> Result<Option<TokenId>> {
    let Some(value) = fields.get(field) else { return Ok(None) };
    let id = value.get(0).unwrap_or(value).as_u64().and_then(|id| id.try_into().ok());
    id.map(Some).ok_or_else(|| fields.bad(field, "a token id"))
}
