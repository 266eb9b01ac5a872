//! The metadata keys of hybrid models, and the config fields that they stand for.

use serde_json::{Value, json};

use super::config::{Dialect, Keys};
use crate::config::Fields;
use crate::config::decoder::{MOST_HEADS, MOST_LAYERS, WIDEST_HEAD};
use crate::error::Result;
use crate::json::Object;
use crate::ngrams::NgramHash;
use crate::spec::ModelSpec;

/// The generations of hybrid models, whose files the converter lays out differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Generation {
    /// Qwen3-Next, which has plain rope and keeps its value heads in transformers' order.
    Qwen3Next,
    /// Qwen3.5, whose rope has three axes.
    Qwen3_5,
    /// Qwen4-Exp, which adds an indexer, residual streams and an n-gram table.
    Qwen4Exp,
}

const RECURRENT: &str = "attention.recurrent_layers";
const ROTATED: &str = "rope.dimension_count";
const SECTIONS: &str = "rope.dimension_sections";
const RATIOS: &str = "attention.compress_ratios";
const NGRAM_LAYERS: &str = "ple.layers";
const VALUE_HEADS: &str = "ssm.time_step_rank";
const VALUE_WIDTH: &str = "ssm.inner_size";

// Where a key's value has another form than its field's, `Generation::complete` converts it.
const DELTA_NET: Keys = &[
    ("full_attention_interval", "full_attention_interval"),
    (RECURRENT, "layer_types"),
    (ROTATED, "partial_rotary_factor"),
    ("ssm.conv_kernel", "linear_conv_kernel_dim"),
    ("ssm.group_count", "linear_num_key_heads"),
    ("ssm.state_size", "linear_key_head_dim"),
    (VALUE_HEADS, "linear_num_value_heads"),
    (VALUE_WIDTH, "linear_value_head_dim"),
];

const AXES: Keys = &[(SECTIONS, "mrope_section")];

const QWEN4_EXP: Keys = &[
    ("attention.indexer.head_count", "indexer_n_heads"),
    ("attention.indexer.key_length", "indexer_head_dim"),
    ("attention.indexer.top_k", "indexer_budget"),
    (RATIOS, "indexer_compress_ratio"),
    ("hyper_connection.count", "hc_count"),
    ("hyper_connection.low_rank", "hc_lowrank"),
    (NGRAM_LAYERS, "ple_layer_ids"),
    ("ple.conv_kernel", "ple_conv_kernel_size"),
    ("ple.heads_per_ngram", "heads_per_ngram"),
    ("ple.image_token_id", "image_token_id"),
    ("ple.ngram_size", "ngram_size"),
];

impl Generation {
    /// The keys that its files have besides those of other models.
    pub(super) fn keys(self) -> &'static [Keys] {
        match self {
            Self::Qwen3Next => &[DELTA_NET],
            Self::Qwen3_5 => &[DELTA_NET, AXES],
            Self::Qwen4Exp => &[DELTA_NET, AXES, QWEN4_EXP],
        }
    }

    /// Turns `fields`, in which each field still has its key's value, into transformers' config.
    pub(super) fn complete(self, file: Described<'_>, fields: &mut Object) -> Result<()> {
        let layers = file.layers()?;
        let mut set = |field: &str, value: Value| drop(fields.insert(field.into(), value));
        set("num_hidden_layers", layers.into());
        set("layer_types", file.layer_types(layers)?);
        set("partial_rotary_factor", file.rotated_share()?.into());
        set("linear_value_head_dim", file.value_head_size()?.into());
        if self != Self::Qwen3Next {
            set("rope_parameters", json!({ "mrope_section": file.get(SECTIONS) }));
        }
        if self != Self::Qwen4Exp {
            return Ok(());
        }
        set("output_gate_type", "sigmoid".into());
        set("indexer_compress_ratio", file.indexer_group(layers)?.into());
        let ngram_layer = file.ngram_layer(layers)?;
        set("ple_layer_ids", ngram_layer.map(|layer| layer + 1).into_iter().collect());
        // The sizes that follow from this are replaced by the file's own.
        set("ngram_vocab_size_base", 1.into());
        // The config's first end token is the one at which n-grams end.
        if let (Some(_), Some(Value::Array(ends))) = (ngram_layer, fields.get_mut("eos_token_id")) {
            ends.insert(0, file.token("ple.eos_token_id")?.into());
        }
        Ok(())
    }
}

/// A file's metadata, looked up by keys without the architecture's prefix.
#[derive(Clone, Copy)]
pub(super) struct Described<'a> {
    pub(super) metadata: Fields<'a>,
    pub(super) dialect: &'a Dialect,
}

impl<'a> Described<'a> {
    fn get(self, key: &str) -> Option<&'a Value> {
        self.metadata.get(&self.dialect.key(key))
    }

    fn size(self, key: &str, default: Option<usize>, most: usize) -> Result<usize> {
        self.metadata.size(&self.dialect.key(key), default, most)
    }

    /// Gives `value`, or else the error that says what `key` must be.
    fn need<T>(self, key: &str, must_be: impl Into<String>, value: Option<T>) -> Result<T> {
        value.ok_or_else(|| self.metadata.bad(&self.dialect.key(key), must_be))
    }

    fn token(self, key: &str) -> Result<u32> {
        self.need(key, "a token id", self.get(key).and_then(|id| id.as_u64()?.try_into().ok()))
    }

    /// How many of the file's blocks are the model's layers. The others come last, and are for
    /// multi-token prediction.
    fn layers(self) -> Result<usize> {
        const EXTRA: &str = "nextn_predict_layers";
        let blocks = self.size("block_count", None, MOST_LAYERS)?;
        let extra = self.get(EXTRA).map_or(Some(0), Value::as_u64);
        let layers = extra.filter(|&it| it < blocks as u64).map(|it| blocks - it as usize);
        self.need(EXTRA, format!("a whole number below block_count, {blocks}"), layers)
    }

    /// The value of `key` for each of the model's `layers`. A file has either a list with a value
    /// for each block, or one value for all.
    fn for_each_layer(self, key: &str, layers: usize) -> Option<Vec<&'a Value>> {
        match self.get(key)? {
            Value::Array(list) => Some(list.get(..layers)?.iter().collect()),
            value => Some(vec![value; layers]),
        }
    }

    /// The config's `layer_types`. It is null for an older file, which has only an interval.
    fn layer_types(self, layers: usize) -> Result<Value> {
        if self.get(RECURRENT).is_none() {
            return Ok(Value::Null);
        }
        let name = |is_recurrent| if is_recurrent { "linear_attention" } else { "full_attention" };
        let flags = self.for_each_layer(RECURRENT, layers);
        let flags = flags.filter(|flags| flags.iter().any(|&flag| flag == false));
        let names = flags.and_then(|it| it.iter().map(|flag| flag.as_bool().map(name)).collect());
        let must_be = format!("true or false for each of {layers} layers, and false for some");
        self.need(RECURRENT, must_be, names)
    }

    fn rotated_share(self) -> Result<f64> {
        let head = self.size("attention.key_length", None, WIDEST_HEAD)?;
        let rotated = self.size(ROTATED, Some(head), head)?;
        self.need(ROTATED, "even", rotated.is_multiple_of(2).then_some(()))?;
        // The head's size times this share is rounded down, and must not fall just short.
        Ok((rotated as f64 / head as f64).next_up())
    }

    fn value_head_size(self) -> Result<usize> {
        let heads = self.size(VALUE_HEADS, None, MOST_HEADS)?;
        let width = self.size(VALUE_WIDTH, None, heads * WIDEST_HEAD)?;
        let size = width.is_multiple_of(heads).then_some(width / heads);
        self.need(VALUE_WIDTH, format!("a multiple of the {heads} value heads"), size)
    }

    /// How many positions the indexer scores together. The file has a 0 for each delta net. Any
    /// other 0 is the converter's mistake, with which llama.cpp would skip the indexer.
    fn indexer_group(self, layers: usize) -> Result<u64> {
        let interval = self.size("full_attention_interval", Some(4), MOST_LAYERS)?;
        let flags = self.for_each_layer(RECURRENT, layers);
        let attends = |layer: usize| match &flags {
            Some(flags) => flags[layer] == false,
            None => (layer + 1).is_multiple_of(interval),
        };
        let group = self.for_each_layer(RATIOS, layers).and_then(|ratios| {
            let mut used = (0..layers).filter(|&it| attends(it)).map(|it| ratios[it].as_u64());
            let first = used.next()??;
            (first > 0 && used.all(|ratio| ratio == Some(first))).then_some(first)
        });
        self.need(RATIOS, "the same positive number for each layer with attention", group)
    }

    /// The layer with the n-gram table, if there is one. The format has no room for a second.
    fn ngram_layer(self, layers: usize) -> Result<Option<usize>> {
        let Some(list) = self.get(NGRAM_LAYERS) else { return Ok(None) };
        let layer = match list.as_array().map(Vec::as_slice) {
            Some([]) => return Ok(None),
            Some([layer]) => layer.as_u64().filter(|&it| it < layers as u64),
            _ => None,
        };
        let must_be = format!("a list of one layer, from 0 to {}", layers - 1);
        self.need(NGRAM_LAYERS, must_be, layer.map(|it| Some(it as usize)))
    }

    /// Gives the spec's n-gram hash, if it has one, the constants in the file.
    pub(super) fn read_hash(self, spec: &mut ModelSpec) -> Result<()> {
        type Setter = fn(&mut NgramHash, Vec<i64>) -> Result<(), String>;
        let constants: [(_, Setter); 3] = [
            ("ple.layer_multipliers", NgramHash::set_multipliers),
            ("ple.head_vocab_sizes", NgramHash::set_sizes),
            ("ple.head_offsets", NgramHash::set_offsets),
        ];
        let Some(hash) = spec.hashes.first_mut() else { return Ok(()) };
        constants.into_iter().try_for_each(|(key, set)| {
            let list = self.get(key).and_then(Value::as_array);
            let numbers = list.and_then(|list| list.iter().map(Value::as_i64).collect());
            set(hash, numbers.unwrap_or_default())
                .map_err(|must_be| self.metadata.bad(&self.dialect.key(key), must_be))
        })
    }
}
