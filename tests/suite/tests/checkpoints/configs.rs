//! A config that we would get wrong, or that makes no sense, is refused by the name of its field.

use std::fs;

use laneway::{DeviceChoice, Loader};
use laneway_models::{Checkpoint, Config, ModelError};
use laneway_suite::tiny;
use serde_json::{Value, json};

use crate::folder::{Folder, assert_names, load};

fn with(field: &str, value: &Value) -> Result<Config, ModelError> {
    let mut config = tiny::granite();
    config[field] = value.clone();
    Config::parse(&config.to_string())
}

#[test]
fn an_unknown_architecture_is_named_with_the_known_ones() {
    let error = with("model_type", &json!("gpt2")).unwrap_err();
    assert_names(error, &["gpt2", "not supported", "granitemoe", "llama"]);
}

#[test]
fn other_arithmetic_is_refused() {
    let fields = [
        ("rope_scaling", json!({ "rope_type": "longrope", "factor": 8.0 })),
        ("rope_scaling", json!({ "type": "dynamic", "factor": 2.0 })),
        ("rope_parameters", json!({ "rope_type": "yarn", "factor": 4.0, "attn_factor": 0.9 })),
        ("rope_parameters", json!({ "rope_theta": 1e4, "partial_rotary_factor": 0.5 })),
        ("rope_parameters", json!({ "full_attention": { "rope_theta": 1e4 } })),
        ("rope_interleaved", json!(true)),
        ("partial_rotary_factor", json!(0.25)),
        ("sliding_window", json!(511)),
        ("layer_types", json!(["full_attention", "sliding_attention"])),
        ("attention_bias", json!(true)),
        ("mlp_bias", json!(true)),
        ("hidden_act", json!("gelu")),
        ("quantization_config", json!({ "quant_method": "awq" })),
        ("shared_intermediate_size", json!(64)),
        ("shared_expert_intermediate_size", json!(64)),
        ("dual_chunk_attention_config", json!({ "chunk_size": 256, "local_size": 16 })),
        ("attention_chunk_size", json!(256)),
        ("qkv_bias", json!(true)),
        ("qk_layer_norms", json!(true)),
        ("use_qk_norm", json!(true)),
        ("architectures", json!(["LlamaForSequenceClassification"])),
    ];
    for (field, value) in fields {
        let error = with(field, &value).unwrap_err();
        assert_names(error, &[field, &value.to_string(), "not supported"]);
    }
}

#[test]
fn those_fields_pass_when_they_change_nothing() {
    let fields = [
        ("rope_scaling", json!(null)),
        ("rope_scaling", json!({ "rope_type": "default" })),
        ("partial_rotary_factor", json!(1)),
        ("sliding_window", json!(512)),
        ("layer_types", json!(["full_attention"])),
        ("attention_bias", json!(false)),
        ("hidden_size", json!(64.0)),
        ("a_field_of_the_future", json!({ "any": "thing" })),
    ];
    for (field, value) in fields {
        with(field, &value).unwrap();
    }
}

/// A config of `model_type` with experts' fields, a context of 8,192, and `more` fields.
fn mixture(model_type: &str, more: Value) -> Result<Config, ModelError> {
    let mut config = tiny::granite();
    let own = json!({
        "model_type": model_type, "max_position_embeddings": 8192, "moe_intermediate_size": 40,
        "norm_topk_prob": true,
    });
    for fields in [own, more] {
        config.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    }
    Config::parse(&config.to_string())
}

#[test]
fn qwen3_coders_fields_say_what_we_do_anyway() {
    let more =
        json!({ "use_qk_norm": true, "qkv_bias": false, "shared_expert_intermediate_size": 0 });
    assert_eq!(mixture("qwen3_moe", more).unwrap().architecture(), "qwen3_moe");
}

#[test]
fn a_window_is_refused_where_transformers_would_apply_it() {
    let cases = [
        ("qwen3_moe", json!({ "sliding_window": 16 }), None),
        ("qwen3_moe", json!({ "use_sliding_window": true, "sliding_window": null }), None),
        ("qwen3_moe", json!({ "use_sliding_window": true, "sliding_window": 8192 }), None),
        ("qwen3_moe", json!({ "use_sliding_window": true, "sliding_window": 16 }), Some("= 16")),
        ("qwen3_moe", json!({ "use_sliding_window": true }), Some("= true")),
        ("mixtral", json!({ "use_sliding_window": false, "sliding_window": 16 }), Some("= 16")),
        ("qwen2", json!({ "use_sliding_window": false, "sliding_window": 4096 }), None),
        ("qwen2", json!({ "use_sliding_window": true, "sliding_window": 4096 }), Some("= 4096")),
        ("qwen2_moe", json!({ "use_sliding_window": false, "sliding_window": 0 }), None),
        ("qwen3", json!({ "use_sliding_window": true }), Some("= true")),
        ("mistral", json!({ "sliding_window": null }), None),
        ("mistral", json!({ "sliding_window": 4096 }), Some("= 4096")),
        ("mistral", json!({}), Some("the default is 4096")),
    ];
    for (model_type, more, refusal) in cases {
        match (mixture(model_type, more), refusal) {
            (config, None) => drop(config.unwrap()),
            (config, Some(value)) => assert_names(config.unwrap_err(), &["sliding_window", value]),
        }
    }
}

#[test]
fn yarn_extends_the_context_to_its_factor_times_the_original() {
    const ORIGINAL: &str = "original_max_position_embeddings";
    let yarn = |factor: f32, size: Option<u32>| json!({ "type": "yarn", "factor": factor, ORIGINAL: size });
    for (factor, original, context) in
        [(4.0, Some(512), 2048), (4.0, None, 2048), (2.0, Some(64), 512), (1e9, None, 1 << 24)]
    {
        assert_eq!(with("rope_scaling", &yarn(factor, original)).unwrap().context().get(), context);
    }
    let windowed = json!({ "rope_scaling": yarn(2.0, None), "sliding_window": 8192 });
    assert_names(mixture("mistral", windowed).unwrap_err(), &["sliding_window = 8192"]);
}

#[test]
fn yarn_that_makes_no_sense_is_refused() {
    let fields = [
        ("factor", json!(0.5)),
        ("rope_theta", json!(1)),
        ("original_max_position_embeddings", json!(0)),
        ("attention_factor", json!(1e12)),
        ("beta_fast", json!(0.5)),
        ("beta_slow", json!(-1)),
        ("mscale", json!("1")),
        ("truncate", json!(1)),
    ];
    for (field, value) in fields {
        let mut rope = json!({ "rope_type": "yarn", "factor": 4.0 });
        rope[field] = value.clone();
        let error = with("rope_parameters", &rope).unwrap_err();
        assert_names(error, &[&format!("rope_parameters.{field} is {value}"), "must be"]);
    }
}

#[test]
fn a_qwen_mixtures_own_fields_are_checked() {
    let fields = [
        ("decoder_sparse_step", json!(0)),
        ("mlp_only_layers", json!(1)),
        ("mlp_only_layers", json!([0, "1"])),
        ("norm_topk_prob", json!("yes")),
        ("qkv_bias", json!(1)),
        ("shared_expert_intermediate_size", json!(-8)),
        ("shared_intermediate_size", json!(8)),
    ];
    for (field, value) in fields {
        let error = mixture("qwen2_moe", json!({ field: value })).unwrap_err();
        assert_names(error, &[field, &value.to_string()]);
    }
    let all_dense = mixture("qwen2_moe", json!({ "decoder_sparse_step": 5 })).unwrap();
    let model = load(&Checkpoint::random(all_dense, 1));
    assert!(model.logprobs(&[1, 2], 1).unwrap()[0].is_finite());
}

#[test]
fn llama_3s_first_context_is_found_where_transformers_finds_it() {
    const FIRST: &str = "original_max_position_embeddings";
    let logprobs = |outer: Option<u32>, inner: Option<u32>| {
        let mut config = tiny::llama();
        config["rope_scaling"] = json!({ "rope_type": "llama3", "factor": 8.0, FIRST: inner });
        config[FIRST] = json!(outer);
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, config.to_string()).unwrap();
        let weights = Loader::new(&file).device(DeviceChoice::Cpu).random_weights(1).unwrap();
        weights.logprobs(&Vec::from_iter(0..40), 1).unwrap()
    };
    let (short, whole) = (logprobs(None, Some(32)), logprobs(None, Some(512)));
    assert_ne!(short, whole);
    assert_eq!(logprobs(Some(32), Some(512)), short);
    assert_eq!(logprobs(None, None), whole);
}

#[test]
fn absurd_values_are_refused() {
    let absurd = [json!(0), json!(-4), json!(u64::MAX), json!(1e300), json!("12"), json!([1])];
    let config = tiny::granite();
    let fields = config.as_object().unwrap().keys().map(String::as_str);
    for field in fields.filter(|&field| field != "model_type").chain(["head_dim"]) {
        for value in &absurd {
            assert_names(with(field, value).unwrap_err(), &[field, &value.to_string(), "must be"]);
        }
    }
    let unfit = [
        ("num_key_value_heads", json!(3), "divisor"),
        ("hidden_size", json!(66), "even multiple"),
        ("head_dim", json!(15), "even"),
        ("num_experts_per_tok", json!(8), "from 1 to 7"),
        ("num_hidden_layers", json!(2.5), "whole number"),
        ("vocab_size", json!(null), "missing"),
        ("model_type", json!(null), "missing"),
        ("eos_token_id", json!("</s>"), "token id"),
    ];
    for (field, value, cause) in unfit {
        assert_names(with(field, &value).unwrap_err(), &[field, cause]);
    }
}

#[test]
fn text_that_is_no_config_is_refused() {
    for text in ["", "[]", "{\"model_type\": \"llama\","] {
        assert_names(Config::parse(text).unwrap_err(), &["config.json", "line 1"]);
    }
}

#[test]
fn stop_tokens_come_from_both_files() {
    let mut folder = Folder::new(tiny::llama());
    folder.config["eos_token_id"] = json!(2);
    let saved = folder.write(1);
    assert_eq!(Config::read(&saved).unwrap().stop_tokens(), [2]);

    let generation = saved.path().join("generation_config.json");
    fs::write(&generation, r#"{"eos_token_id": [7, 2, -1, 9]}"#).unwrap();
    assert_eq!(Config::read(&saved).unwrap().stop_tokens(), [2, 7, 9]);

    fs::write(&generation, r#"{"eos_token_id": "end"}"#).unwrap();
    assert_names(Config::read(&saved).unwrap_err(), &["generation_config.json", "eos_token_id"]);
}
