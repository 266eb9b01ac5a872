//! Reads the config fields of a mixture of experts, and puts experts into a dense decoder's layers.

use std::collections::HashSet;

use serde_json::Value;

use super::{Fields, WIDEST};
use crate::error::Result;
use crate::spec::{Experts, FeedForward, ModelSpec, SharedExpert};

// The most experts in one layer, and in a whole model. Both limits are far past any trained model.
// They keep the size of all the weights within 64 bits.
const MOST_IN_A_LAYER: usize = 1 << 12;
const MOST_IN_ALL: usize = 1 << 18;

/// Which fields an architecture's config has for its experts.
#[derive(Clone, Copy)]
pub(crate) struct Options {
    /// The name of the config field that holds a routed expert's inner width.
    pub(crate) inner: &'static str,
    pub(crate) shared: Option<Shared>,
    /// Whether the architecture obeys the field `norm_topk_prob`, which says whether the weights of
    /// a row's chosen experts are scaled to add up to 1. If it doesn't, they are always scaled.
    pub(crate) reads_norm_topk_prob: bool,
    /// Whether `decoder_sparse_step` and `mlp_only_layers` keep some layers dense.
    pub(crate) has_dense_layers: bool,
}

/// An architecture's shared expert.
#[derive(Clone, Copy)]
pub(crate) struct Shared {
    /// The name of the config field that holds the shared expert's inner width. A width of 0 means
    /// no shared expert.
    pub(crate) inner: &'static str,
    /// Whether a learnt sigmoid gate scales the shared expert's output.
    pub(crate) gated: bool,
}

impl Options {
    pub(crate) const MIXTRAL: Self = Self {
        inner: "intermediate_size",
        shared: None,
        reads_norm_topk_prob: false,
        has_dense_layers: false,
    };

    pub(crate) const QWEN: Self = Self {
        inner: "moe_intermediate_size",
        shared: None,
        reads_norm_topk_prob: true,
        has_dense_layers: true,
    };
}

/// Replaces the dense blocks of `spec` with experts, except in layers that the config keeps dense.
pub(crate) fn add(fields: Fields<'_>, mut spec: ModelSpec, options: Options) -> Result<ModelSpec> {
    let count = fields.get("num_experts").map_or("num_local_experts", |_| "num_experts");
    let count = fields.size(count, None, MOST_IN_A_LAYER.min(MOST_IN_ALL / spec.layers.len()))?;
    let experts = Experts {
        count,
        per_row: fields.size("num_experts_per_tok", None, count)?,
        inner: fields.size(options.inner, None, WIDEST)?,
        renormalise: !options.reads_norm_topk_prob || fields.flag("norm_topk_prob")?,
        shared: shared_expert(fields, options.shared)?,
    };
    let (step, dense) = match options.has_dense_layers {
        true => (fields.size("decoder_sparse_step", Some(1), WIDEST)?, dense_layers(fields)?),
        false => (1, HashSet::new()),
    };
    for (index, layer) in spec.layers.iter_mut().enumerate() {
        if (index + 1).is_multiple_of(step) && !dense.contains(&(index as u64)) {
            layer.feed_forward = FeedForward::Experts(experts);
        }
    }
    Ok(spec)
}

fn shared_expert(fields: Fields<'_>, shared: Option<Shared>) -> Result<Option<SharedExpert>> {
    for field in ["shared_expert_intermediate_size", "shared_intermediate_size"] {
        fields.only(field, |inner| inner == 0 || shared.is_some_and(|own| own.inner == field))?;
    }
    let Some(Shared { inner, gated }) = shared else { return Ok(None) };
    if fields.number(inner, Some(0.0)) == Some(0.0) {
        return Ok(None);
    }
    Ok(Some(SharedExpert { inner: fields.size(inner, None, WIDEST)?, gated }))
}

fn dense_layers(fields: Fields<'_>) -> Result<HashSet<u64>> {
    let Some(list) = fields.get("mlp_only_layers") else { return Ok(HashSet::new()) };
    let layers = list.as_array().and_then(|list| list.iter().map(Value::as_u64).collect());
    layers.ok_or_else(|| fields.bad("mlp_only_layers", "a list of layers, counted from 0"))
}
