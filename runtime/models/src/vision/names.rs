//! The names that each kind of checkpoint gives to an encoder's tensors.

/// Tensor names without their final `.weight` or `.bias`.
#[derive(Debug)]
pub(super) struct Names {
    /// The start of every name except the connector's.
    pub(super) stem: &'static str,
    pub(super) positions: &'static str,
    pub(super) patches: &'static str,
    /// Whether the patch embedding has a tensor for each frame, in place of one for both.
    pub(super) frames_apart: bool,
    /// The part of a layer's names that comes before its number.
    pub(super) layers: &'static str,
    /// A layer's norms before attention and before the feed-forward block.
    pub(super) norms: [&'static str; 2],
    /// The query, key and value projections, or one tensor that stacks all three.
    pub(super) qkv: &'static [&'static str],
    pub(super) output: &'static str,
    pub(super) feed_forward: [&'static str; 2],
    pub(super) last_norm: &'static str,
    /// The whole names of the connector's matrices, in order.
    pub(super) connector: &'static [&'static str],
}

pub(super) const IDEFICS3: Names = Names {
    stem: "model.vision_model.",
    positions: "embeddings.position_embedding",
    patches: "embeddings.patch_embedding",
    frames_apart: false,
    layers: "encoder.layers",
    norms: ["layer_norm1", "layer_norm2"],
    qkv: &["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    output: "self_attn.out_proj",
    feed_forward: ["mlp.fc1", "mlp.fc2"],
    last_norm: "post_layernorm",
    connector: &["model.connector.modality_projection.proj"],
};

pub(super) const QWEN: Names = Names {
    stem: "model.visual.",
    positions: "pos_embed",
    patches: "patch_embed.proj",
    frames_apart: false,
    layers: "blocks",
    norms: ["norm1", "norm2"],
    qkv: &["attn.qkv"],
    output: "attn.proj",
    feed_forward: ["mlp.linear_fc1", "mlp.linear_fc2"],
    last_norm: "merger.norm",
    connector: &["model.visual.merger.linear_fc1", "model.visual.merger.linear_fc2"],
};

/// Qwen's encoder in the `mmproj` file that llama.cpp's converter writes beside a GGUF model.
pub(super) const MMPROJ: Names = Names {
    stem: "v.",
    positions: "position_embd",
    patches: "patch_embd",
    frames_apart: true,
    layers: "blk",
    norms: ["ln1", "ln2"],
    qkv: &["attn_qkv"],
    output: "attn_out",
    feed_forward: ["ffn_up", "ffn_down"],
    last_norm: "post_ln",
    connector: &["mm.0", "mm.2"],
};
