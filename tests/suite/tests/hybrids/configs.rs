//! A hybrid model's config that we would get wrong, or that makes no sense, is refused by the name
//! of its field.

use laneway_models::{Checkpoint, Config, ModelError};
use laneway_suite::tiny;
use serde_json::{Value, json};

use crate::assert_names;

fn with(mut config: Value, field: &str, value: &Value) -> Result<Config, ModelError> {
    config[field] = value.clone();
    Config::parse(&config.to_string())
}

#[test]
fn what_is_not_supported_or_does_not_fit_is_named() {
    let [delta, attention] = ["linear_attention", "full_attention"];
    let fields = [
        ("layer_types", json!([delta, delta, "sliding_attention", attention]), "not supported"),
        ("layer_types", json!([delta, attention]), "4 layers"),
        ("layer_types", json!([delta, delta, delta, delta]), "attention in at least one"),
        ("num_hidden_layers", json!(3), "full_attention_interval"),
        ("attn_output_gate", json!(false), "not supported"),
        ("attention_bias", json!(true), "not supported"),
        ("output_gate_type", json!("tanh"), "not supported"),
        ("linear_num_key_heads", json!(3), "divisor"),
        ("linear_conv_kernel_dim", json!(1), "at least 2"),
        ("rope_parameters", json!({ "mrope_interleaved": false }), "not supported"),
        ("rope_parameters", json!({ "mrope_section": [8, 8] }), "three whole numbers"),
        ("rope_parameters", json!({ "partial_rotary_factor": 0.3 }), "whole pairs"),
        ("rope_parameters", json!({ "partial_rotary_factor": 2 }), "whole pairs"),
        ("hc_count", json!(1), "at least 2"),
        ("indexer_kv_heads", json!(2), "not supported"),
        ("indexer_head_dim", json!(8), "the 16 that rope turns"),
        ("indexer_compress_ratio", json!(3), "1, 2, 4, 8 or 16"),
        ("indexer_budget", json!(30), "a multiple of"),
        ("indexer_n_heads", json!(null), "missing"),
        ("ple_layer_ids", json!([0]), "from 1 to 4"),
        ("ple_layer_ids", json!([5]), "from 1 to 4"),
        ("ple_embed_dim", json!(126), "4 hash heads"),
        ("ngram_size", json!(1), "at least 2"),
        ("eos_token_id", json!(null), "n-grams end"),
        ("seed", json!("7"), "whole number"),
    ];
    for (field, value, cause) in fields {
        assert_names(with(tiny::qwen4_exp(), field, &value).unwrap_err(), &[field, cause]);
    }
    let sigmoid = with(tiny::qwen3_5_moe(), "output_gate_type", &json!("sigmoid"));
    assert_names(sigmoid.unwrap_err(), &["output_gate_type", "not supported"]);
}

#[test]
fn absurd_values_are_refused() {
    let config = tiny::qwen4_exp();
    for field in config.as_object().unwrap().keys().filter(|field| *field != "model_type") {
        for value in [json!(-4), json!(u64::MAX), json!(1e300), json!("12"), json!([[]])] {
            assert_names(with(config.clone(), field, &value).unwrap_err(), &[field]);
        }
    }
}

#[test]
fn a_multimodal_config_is_checked_inside_and_out() {
    let config = json!({ "model_type": "qwen3_5_moe", "text_config": tiny::qwen3_5_moe() });
    let fields = [
        ("text_config", json!(null), "text_config is missing"),
        ("text_config", json!({ "head_dim": 3 }), "text_config.head_dim"),
        ("quantization_config", json!({ "quant_method": "fp8" }), "quantization_config"),
        ("architectures", json!(["Qwen3_5ForSequenceClassification"]), "architectures"),
    ];
    for (field, value, cause) in fields {
        assert_names(with(config.clone(), field, &value).unwrap_err(), &[cause]);
    }
}

#[test]
fn the_defaults_are_the_shape_of_qwen3_5_35b() {
    let config = Config::parse(r#"{"model_type": "qwen3_5_moe_text"}"#).unwrap();
    let billions = Checkpoint::random(config, 0).size().0 as f64 / 2e9;
    assert!((34.6..34.7).contains(&billions), "{billions}");
}
