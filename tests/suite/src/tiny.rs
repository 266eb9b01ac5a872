//! Models small enough to run in every test. Their sizes are awkward on purpose, so that the
//! kernels must handle partial blocks.

use std::fs;
use std::path::Path;

use laneway_models::{Checkpoint, Config};
use safetensors::tensor::{Dtype, TensorView};
use serde_json::{Value, json};

/// A dense model whose head is not tied to its embedding table, and whose attention is wider than
/// its hidden states.
pub fn llama() -> Value {
    json!({
        "model_type": "llama", "vocab_size": 211, "num_hidden_layers": 3, "hidden_size": 72,
        "intermediate_size": 100, "num_attention_heads": 6, "num_key_value_heads": 2,
        "head_dim": 16, "max_position_embeddings": 512, "rms_norm_eps": 1e-2,
        "rope_theta": 500.0, "tie_word_embeddings": false,
    })
}

/// A mixture of experts with Granite's four multipliers, whose head is its embedding table.
pub fn granite() -> Value {
    json!({
        "model_type": "granitemoe", "vocab_size": 259, "num_hidden_layers": 4, "hidden_size": 64,
        "intermediate_size": 40, "num_attention_heads": 2, "num_key_value_heads": 1,
        "num_local_experts": 7, "num_experts_per_tok": 3, "max_position_embeddings": 512,
        "rms_norm_eps": 1e-6, "rope_theta": 20000.0, "tie_word_embeddings": true,
        "embedding_multiplier": 12.0, "attention_multiplier": 0.03125,
        "residual_multiplier": 0.22, "logits_scaling": 6.0,
    })
}

/// [`llama`] with an encoder. A tile is 25 pixels wide and a patch 2, so the last row and column of
/// pixels are in no patch. Its 144 patches are more than the CPU encodes in one group.
pub fn idefics3() -> Value {
    json!({
        "model_type": "idefics3", "scale_factor": 2, "text_config": llama(),
        "vision_config": {
            "image_size": 25, "patch_size": 2, "num_hidden_layers": 3, "hidden_size": 40,
            "intermediate_size": 52, "num_attention_heads": 2, "layer_norm_eps": 1e-2,
        },
    })
}

/// A hybrid mixture of experts with three delta nets and one layer of gated attention. Its sizes
/// are ones that a GPU accepts too, and its vocabulary is that of [`tokenizer`].
pub fn qwen3_5_moe() -> Value {
    json!({
        "model_type": "qwen3_5_moe_text", "vocab_size": 260, "num_hidden_layers": 4,
        "hidden_size": 64, "max_position_embeddings": 4096, "num_attention_heads": 2,
        "num_key_value_heads": 1, "head_dim": 64, "linear_num_key_heads": 2,
        "linear_num_value_heads": 4, "linear_key_head_dim": 32, "linear_value_head_dim": 32,
        "num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 64,
        "shared_expert_intermediate_size": 64,
        "rope_parameters": { "partial_rotary_factor": 0.25, "mrope_section": [3, 3, 2] },
    })
}

/// [`qwen3_5_moe`] with four residual streams, an n-gram table in its second layer, and an indexer
/// that lets a row see about 32 positions.
pub fn qwen4_exp() -> Value {
    let own = json!({
        "model_type": "qwen4_exp_text", "output_gate_type": "sigmoid", "hc_count": 4,
        "hc_lowrank": 16, "indexer_n_heads": 4, "indexer_kv_heads": 1, "indexer_head_dim": 64,
        "indexer_compress_ratio": 4, "indexer_budget": 32, "ple_layer_ids": [2],
        "heads_per_ngram": 2, "ple_embed_dim": 128, "ngram_vocab_size_base": 200,
        "eos_token_id": 259,
    });
    let fields = |config: Value| config.as_object().cloned().unwrap_or_default();
    fields(qwen3_5_moe()).into_iter().chain(fields(own)).collect()
}

/// A checkpoint of random weights for `config`, such as one of this module's tiny configs.
pub fn checkpoint(config: &Value, seed: u64) -> Checkpoint {
    Checkpoint::random(Config::parse(&config.to_string()).expect("a supported config"), seed)
}

/// Fills `folder` with `config` and the weights of its [`checkpoint`].
pub fn save(config: &Value, seed: u64, folder: &Path) {
    let checkpoint = checkpoint(config, seed);
    let tensors: Vec<_> = checkpoint.tensors().map(|it| it.expect("random weights")).collect();
    let views = tensors.iter().map(|(name, shape, bytes)| {
        (name, TensorView::new(Dtype::BF16, shape.to_vec(), bytes).expect("weights in bf16"))
    });
    let weights = safetensors::serialize(views, None).expect("a small header");
    for (name, bytes) in
        [("config.json", format!("{config:#}\n").into()), (Checkpoint::SINGLE, weights)]
    {
        fs::write(folder.join(name), bytes).expect("a folder that can be written");
    }
}

/// The special tokens of [`tokenizer`]. Their ids start at 256, after the bytes.
pub const SPECIAL: [&str; 4] = ["<|system|>", "<|user|>", "<|assistant|>", "<|end|>"];

/// A chat template for [`tokenizer`].
pub const TEMPLATE: &str =
    "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|end|>{% endfor %}<|assistant|>";

/// The contents of a `tokenizer.json` with a token for each byte.
pub fn tokenizer() -> String {
    tokenizer_with(&SPECIAL)
}

/// The contents of [`tokenizer`], with these special tokens in place of [`SPECIAL`].
pub fn tokenizer_with(special: &[&str]) -> String {
    let bytes = (0..=255).map(|byte| format!("<0x{byte:02X}>"));
    let vocab: Value = bytes.chain(special.iter().map(ToString::to_string)).zip(0..).collect();
    let added = special.iter().zip(256..).map(|(content, id)| {
        json!({"id": id, "content": content, "special": true, "normalized": false,
            "single_word": false, "lstrip": false, "rstrip": false})
    });
    let tokenizer = json!({
        "added_tokens": added.collect::<Value>(),
        "model": {"type": "BPE", "vocab": vocab, "merges": [], "byte_fallback": true},
        "decoder": {"type": "ByteFallback"},
    });
    tokenizer.to_string()
}

/// The config of a mixture of experts whose vocabulary is that of [`tokenizer`].
pub fn chat() -> Value {
    json!({
        "model_type": "granitemoe", "vocab_size": 260, "max_position_embeddings": 4096,
        "num_hidden_layers": 2, "hidden_size": 64, "intermediate_size": 32,
        "num_attention_heads": 2, "num_key_value_heads": 1,
        "num_local_experts": 4, "num_experts_per_tok": 2,
    })
}

/// Fills `folder` with [`chat`]'s random weights, its tokenizer and its template.
pub fn save_chat_model(folder: &Path) {
    save(&chat(), 1, folder);
    for (name, text) in [("tokenizer.json", &*tokenizer()), ("chat_template.jinja", TEMPLATE)] {
        fs::write(folder.join(name), text).expect("a folder that can be written");
    }
}
