//! The sampling settings in `generation_config.json`.

use std::fs;

use laneway_core::Sampling;
use laneway_models::{Config, ModelError};
use laneway_suite::tiny;
use serde_json::{Value, json};

use crate::folder::assert_names;

fn read(generation: &Value) -> Result<Option<Sampling>, ModelError> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("config.json"), tiny::llama().to_string()).unwrap();
    fs::write(folder.path().join("generation_config.json"), generation.to_string()).unwrap();
    Config::read(&folder).map(|config| config.sampling().cloned())
}

#[test]
fn what_the_file_leaves_out_changes_no_logit() {
    let at = |temperature| Sampling::default().temperature(temperature);
    let all = json!({
        "do_sample": true, "temperature": 0.7, "top_k": 20, "top_p": 0.8, "min_p": 0.05,
        "repetition_penalty": 1.05,
    });
    for (generation, sampling) in [
        (json!({"eos_token_id": 2, "top_k": null}), None),
        (all, Some(at(0.7).top_k(20).top_p(0.8).min_p(0.05).repetition_penalty(1.05))),
        (json!({"do_sample": true}), Some(at(1.0))),
        (json!({"top_k": 1}), Some(at(1.0).top_k(1))),
        (json!({"top_k": 0, "temperature": 2}), Some(at(2.0))),
        (json!({"top_k": -1, "top_p": 0}), Some(at(1.0).top_p(f32::MIN_POSITIVE))),
        (json!({"do_sample": false, "temperature": 0.7, "top_k": 5.0}), Some(at(0.0).top_k(5))),
    ] {
        assert_eq!(read(&generation).unwrap(), sampling, "{generation}");
    }
}

#[test]
fn a_bad_value_is_named_with_its_file() {
    for (field, value) in [
        ("do_sample", json!("yes")),
        ("temperature", json!(-1)),
        ("temperature", json!("0.7")),
        ("top_k", json!(1.5)),
        ("top_k", json!(-2)),
        ("top_p", json!(95)),
        ("min_p", json!(2)),
        ("repetition_penalty", json!(0)),
    ] {
        let error = read(&json!({field: value})).unwrap_err();
        assert_names(error, &["generation_config.json", field, &value.to_string()]);
    }
}
