//! The shapes of the models whose speeds were measured on an H100.

use serde_json::{Value, json};

pub fn qwen3_30b() -> Value {
    json!({
        "model_type": "qwen3_moe", "num_hidden_layers": 48, "hidden_size": 2048,
        "num_attention_heads": 32, "num_key_value_heads": 4, "head_dim": 128,
        "num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768,
        "intermediate_size": 6144, "vocab_size": 151_936, "max_position_embeddings": 40_960,
        "tie_word_embeddings": false,
    })
}

pub fn granite() -> Value {
    json!({
        "model_type": "granitemoe", "num_hidden_layers": 24, "hidden_size": 1024,
        "num_attention_heads": 16, "num_key_value_heads": 8,
        "num_local_experts": 32, "num_experts_per_tok": 8, "intermediate_size": 512,
        "vocab_size": 49_155, "max_position_embeddings": 131_072, "tie_word_embeddings": true,
    })
}

/// Qwen3.5-35B-A3B, a hybrid model, without its encoder.
pub fn qwen3_5_35b() -> Value {
    let layers = ["linear_attention", "linear_attention", "linear_attention", "full_attention"];
    json!({"model_type": "qwen3_5_moe", "tie_word_embeddings": false, "text_config": {
        "model_type": "qwen3_5_moe_text", "num_hidden_layers": 40, "hidden_size": 2048,
        "layer_types": layers.repeat(10),
        "num_attention_heads": 16, "num_key_value_heads": 2, "head_dim": 256,
        "linear_num_key_heads": 16, "linear_num_value_heads": 32, "linear_conv_kernel_dim": 4,
        "linear_key_head_dim": 128, "linear_value_head_dim": 128,
        "num_experts": 256, "num_experts_per_tok": 8, "moe_intermediate_size": 512,
        "shared_expert_intermediate_size": 512,
        "vocab_size": 248_320, "max_position_embeddings": 262_144,
    }})
}
