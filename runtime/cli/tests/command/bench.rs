//! `laneway bench`. What it reports is checked, and never how fast anything is.

use std::fs;

use serde_json::{Value, json};

use crate::tiny::{Laneway, Tiny};

const SMALL: &str = "bench --repeat 2 --read-tokens 8,100 --decode-streams 1,3 --decode-tokens 4 \
    --stall-tokens 200 --stall-streams 2";

pub fn column(rows: &Value, field: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

#[test]
fn measures_each_part_on_random_weights_from_a_config_alone() {
    let folder = tempfile::tempdir().unwrap();
    let config = folder.path().join("config.json");
    fs::copy(Tiny::new().file("config.json"), &config).unwrap();
    let extra = "--decode-context 9,20 --stall-picture-rows 70";
    let report = Laneway::new(&format!("{SMALL} --random-weights --seed 7 {extra}"), config).json();

    assert_eq!((&report["weights"], &report["seed"]), (&json!("random"), &json!(7)));
    assert_eq!(column(&report["read"], "tokens"), json!([8, 100]));
    assert_eq!(column(&report["decode"], "streams"), json!([1, 3]));
    assert_eq!(column(&report["decode"], "context"), json!([9, 20]));
    assert_eq!(column(&report["stall"][0]["runs"], "tokens"), json!([200, 200]));
    assert_eq!(column(&report["stall"], "policy"), json!(["blocking", "default"]));

    let number = |path: &str| report.pointer(path).and_then(Value::as_f64).unwrap();
    assert!((number("/read/1/seconds") * number("/read/1/tokens_per_second") - 100.0).abs() < 1e-6);
    assert_eq!(
        number("/read/0/runs/0").midpoint(number("/read/0/runs/1")),
        number("/read/0/seconds")
    );
    let streams = number("/decode/1/step_seconds") * number("/decode/1/tokens_per_second");
    assert!((streams - 3.0).abs() < 1e-6);
    for figure in ["first_token_alone", "first_token_beside", "stream_rate_before", "longest_pause"]
    {
        assert!(number(&format!("/stall/0/{figure}")) > 0.0, "{figure}");
    }
    assert_eq!(report["stall"][1]["stream_rate_meanwhile"].as_array().unwrap().len(), 2);
}

#[test]
fn counts_what_an_expert_cache_does() {
    let tiny = Tiny::new();
    let counters = |flags| {
        tiny.laneway(&format!("{SMALL} --parts read,decode {flags}")).json()["counters"].take()
    };
    assert_eq!(counters(""), json!({}));
    let cached = counters("--expert-memory 72KiB --stream-all-from 8 --expert-matmul one-by-one");
    for name in ["misses", "uploaded_bytes", "routed_walks", "stream_all_walks", "loans", "singles"]
    {
        assert!(cached[name].as_u64() > Some(0), "{name} in {cached}");
    }
}

#[test]
fn prints_the_chosen_parts_on_real_weights_without_a_tokenizer() {
    let tiny = Tiny::new();
    fs::remove_file(tiny.file("tokenizer.json")).unwrap();
    let (tables, _) = tiny.laneway(&format!("{SMALL} --parts read")).succeeds();
    assert!(tables.contains("real weights") && tables.contains("100 tokens"), "{tables}");
    assert!(!tables.contains("Decode") && !tables.contains("pause"), "{tables}");
}

#[test]
fn sizes_that_cannot_be_measured_are_refused() {
    let tiny = Tiny::new();
    tiny.laneway("bench --read-tokens 4000000000")
        .fails_with(&["--read-tokens", "context of 4096"]);
    tiny.laneway("bench --decode-context 8,9").fails_with(&["--decode-context has 2"]);
    tiny.laneway("bench --parts stall --stall-tokens 50 --stall-picture-rows 51")
        .fails_with(&["--stall-picture-rows 51"]);
    tiny.laneway("bench --parts stall --slots 4").fails_with(&["--slots 4", "5 requests"]);
    tiny.laneway("bench --parts decode --kv-tokens 256").fails_with(&["--kv-tokens"]);
    tiny.laneway("bench --parts decode --temperature NaN")
        .fails_with(&["temperature", "0 or more"]);
}

#[test]
fn a_stream_that_does_not_outlive_the_read_is_an_error_and_not_a_figure() {
    let tiny = Tiny::new();
    let config = fs::read_to_string(tiny.file("config.json")).unwrap();
    tiny.write("config.json", config.replace("4096", "48"));
    let stall = tiny.laneway("bench --parts stall --stall-tokens 40 --kv-tokens 1024");
    stall.fails_with(&["a stream filled the context"]);
}

#[test]
fn measures_an_expert_cache_and_says_so_if_there_is_none() {
    const PART: &str = "bench --parts experts --repeat 1 --expert-tokens 40,90 --stall-tokens 50 \
        --stall-streams 2 --decode-tokens 8 --random-weights --zipf-routing --stream-all-from 32";
    let tiny = Tiny::new();
    let config = fs::read_to_string(tiny.file("config.json")).unwrap();
    let mut config: Value = serde_json::from_str(&config).unwrap();
    (config["num_local_experts"], config["num_hidden_layers"]) = (json!(16), json!(12));
    tiny.write("config.json", config.to_string());
    tiny.laneway(PART).fails_with(&["--expert-memory"]);

    let report = &tiny.laneway(&format!("{PART} --expert-memory 1MiB")).json()["experts"];
    let policies = json!(["fixed", "equal", "auto", "by layers", "all resident"]);
    assert_eq!(column(&report["reads"], "policy"), policies);
    assert_eq!(column(&report["reads"][3]["passes"], "tokens"), json!([40, 90]));
    let number = |path: &str| report.pointer(path).and_then(Value::as_f64).unwrap();
    let absent = (number("/experts") - number("/slots")) * number("/slot_bytes");
    assert!(absent > 0.0 && number("/reads/0/passes/1/bytes_moved") >= absent, "{report}");
    assert_eq!(number("/reads/4/passes/1/bytes_moved"), 0.0);
    let (hits, best) = (number("/decode/hit_rate"), number("/decode/best_fixed_hit_rate"));
    assert!(0.0 < hits && hits < 1.0 && 0.5 < best, "{report}");
    assert!(number("/stall/longest_pause") > 0.0);
}
