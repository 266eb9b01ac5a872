//! The names and layouts of the tensors that only hybrid models have.
//!
//! Where a list names matrices that multiply the same input, equal neighbouring names stand for
//! one tensor that holds all their rows.

/// The part of [`Names`](super::Names) for delta nets, indexers, residual streams and n-grams.
#[derive(Clone, Copy, Debug)]
pub(crate) struct HybridNames {
    pub(crate) delta: DeltaNames,
    pub(crate) indexer: IndexerNames,
    /// The mixing of the residual streams before a layer's mixer, and before its feed-forward
    /// block.
    pub(crate) mixing: [MixingNames; 2],
    /// The mixing before the head. Its names follow the stem, and it has no `inject`.
    pub(crate) head_mixing: MixingNames,
    pub(crate) ngrams: NgramNames,
    /// Whether a convolution's kernels have the shape `[channels, taps]`, and not
    /// `[channels, 1, taps]`.
    pub(crate) flat_kernels: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct DeltaNames {
    /// The projections to queries, keys and values; to the output's gates; to `b`; and to `a`.
    pub(crate) projections: [&'static str; 4],
    /// Whether the tensor that holds the first two projections, and the one that holds the last
    /// two, has one key head's rows of every kind before the next key head's.
    pub(crate) by_key_head: [bool; 2],
    /// See [`DeltaHeads::rotates`](laneway_device::DeltaHeads#structfield.rotates).
    pub(crate) rotates: bool,
    pub(crate) kernels: &'static str,
    /// Each value head's rate of decay. This name gets no `.weight`.
    pub(crate) decay: &'static str,
    /// Whether the tensor `decay` holds `ln(-rate)` in place of the rate.
    pub(crate) log_decay: bool,
    /// What is added to `a`. This name gets no `.weight`.
    pub(crate) bias: &'static str,
    /// The gains of the output's norm. They are stored as they are, even where other gains are
    /// stored less one.
    pub(crate) norm: &'static str,
    pub(crate) output: &'static str,
}

/// Each list names the queries' tensor, and then the key's.
#[derive(Clone, Copy, Debug)]
pub(crate) struct IndexerNames {
    pub(crate) projections: [&'static str; 2],
    pub(crate) norms: [&'static str; 2],
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct MixingNames {
    pub(crate) norm: &'static str,
    /// `down` and `inject` multiply the same input, so they may be equal.
    pub(crate) down: &'static str,
    pub(crate) inject: &'static str,
    pub(crate) up: &'static str,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct NgramNames {
    /// The table. If it is stored in shards, their names go on with `.shard_0`, `.shard_1` and so
    /// on.
    pub(crate) table: &'static str,
    /// Whether the table's name follows its layer's number, and not the stem.
    pub(crate) table_in_layer: bool,
    /// The projections to the keys and to the value.
    pub(crate) projections: [&'static str; 2],
    /// The norms of the keys, of the residual streams, and of the convolution's input.
    pub(crate) norms: [&'static str; 3],
    pub(crate) kernels: &'static str,
}

macro_rules! mixing {
    ($module:literal) => {
        MixingNames {
            norm: concat!($module, ".hc_norm"),
            down: concat!($module, ".input_mix_weight_down"),
            inject: concat!($module, ".block_inject_weight"),
            up: concat!($module, ".input_mix_weight_up"),
        }
    };
}

impl HybridNames {
    /// The names that transformers uses from Qwen3.5 on.
    pub(crate) const TRANSFORMERS: Self = Self {
        delta: DeltaNames {
            projections: [
                "linear_attn.in_proj_qkv",
                "linear_attn.in_proj_z",
                "linear_attn.in_proj_b",
                "linear_attn.in_proj_a",
            ],
            by_key_head: [false; 2],
            rotates: false,
            kernels: "linear_attn.conv1d",
            decay: "linear_attn.A_log",
            log_decay: true,
            bias: "linear_attn.dt_bias",
            norm: "linear_attn.norm",
            output: "linear_attn.out_proj",
        },
        indexer: IndexerNames {
            projections: ["self_attn.indexer.index_qk_proj"; 2],
            norms: ["self_attn.indexer.q_layernorm", "self_attn.indexer.k_layernorm"],
        },
        mixing: [mixing!("attn_hyper_connection"), mixing!("mlp_hyper_connection")],
        head_mixing: mixing!("hyper_connection_mixer"),
        ngrams: NgramNames {
            table: "ple.ple_embedding.ngram_embedding",
            table_in_layer: true,
            projections: ["ple.key_proj", "ple.value_proj"],
            norms: ["ple.norm_key", "ple.norm_query", "ple.norm_conv"],
            kernels: "ple.conv1d",
        },
        flat_kernels: false,
    };
}
