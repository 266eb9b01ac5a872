//! `laneway run`.

use std::fs;

use serde_json::{Value, json};

use crate::tiny::{Laneway, Tiny};

/// A command that samples at a high temperature, because random weights repeat themselves when
/// greedy.
const SAMPLED: &str = "run hi --max-tokens 200 --temperature 5 --seed 1";

fn ids(list: &Value) -> Vec<u32> {
    serde_json::from_value(list.clone()).unwrap()
}

fn is_only_the_memory(log: &str) -> bool {
    log.starts_with("Memory on CPU") && log.lines().count() == 1
}

#[test]
fn json_has_the_prompt_the_tokens_and_the_ending() {
    let answer = Tiny::new().laneway("run hi --system be --max-tokens 5").json();
    let fields: Vec<_> = answer.as_object().unwrap().keys().map(String::as_str).collect();
    assert_eq!(fields.len(), 5, "{fields:?}");
    assert_eq!(answer["prompt_ids"], json!([256, b'b', b'e', 259, 257, b'h', b'i', 259, 258]));
    assert_eq!(ids(&answer["token_ids"]).len(), 5);
    let logprobs: Vec<f32> = serde_json::from_value(answer["logprobs"].clone()).unwrap();
    assert!(logprobs.len() == 5 && logprobs.iter().all(|&logprob| logprob <= 0.0), "{logprobs:?}");
    assert!(answer["text"].is_string());
    assert_eq!(answer["finish_reason"], "length");
}

#[test]
fn the_streamed_text_is_the_tokens_bytes() {
    let tiny = Tiny::new();
    let answer = tiny.laneway(SAMPLED).json();
    let bytes: Vec<u8> = ids(&answer["token_ids"]).into_iter().flat_map(u8::try_from).collect();
    let text = String::from_utf8_lossy(&bytes);
    assert!(text.chars().any(|character| character.len_utf8() == 2), "no character spans tokens");
    assert_eq!(answer["text"], *text);
    let line = format!("{}\n", text.strip_suffix('\n').unwrap_or(&text));
    let (out, log) = tiny.laneway(SAMPLED).succeeds();
    assert_eq!(out, line);
    assert!(is_only_the_memory(&log), "{log}");
}

#[test]
fn a_seed_repeats_an_answer_under_any_policy() {
    let tiny = Tiny::new();
    let answer = tiny.laneway(SAMPLED).json();
    assert_eq!(tiny.laneway(&format!("{SAMPLED} --policy blocking --slots 3")).json(), answer);
    assert_ne!(tiny.laneway(&SAMPLED.replace("seed 1", "seed 2")).json(), answer);
}

#[test]
fn each_sampling_flag_reaches_the_sampler() {
    let tiny = Tiny::new();
    let tokens = |flags: &str| tiny.laneway(&format!("run hi --max-tokens 60 {flags}")).json();
    let greedy = tokens("");
    for filter in ["--top-k 1", "--top-p 1e-6", "--min-p 1"] {
        assert_eq!(tokens(&format!("--temperature 5 {filter}")), greedy, "{filter}");
    }
    for penalty in ["--repetition-penalty 50", "--presence-penalty 50", "--frequency-penalty 50"] {
        assert_ne!(tokens(penalty), greedy, "{penalty}");
    }
    let likeliest = json!([greedy["token_ids"][0], greedy["logprobs"][0]]);
    assert_eq!(tokens("--top-logprobs 2")["top_logprobs"][0][0], likeliest);
    tiny.laneway("run hi --temperature -1").fails_with(&["temperature must be 0 or more"]);
}

#[test]
fn a_stop_string_or_the_end_token_ends_the_answer() {
    let tiny = Tiny::new();
    let whole = tiny.laneway(SAMPLED).json();
    let text = whole["text"].as_str().unwrap();
    let pair = text.as_bytes().windows(2).find(|pair| pair.iter().all(u8::is_ascii_graphic));
    let stop = str::from_utf8(pair.unwrap()).unwrap();
    let cut = tiny.laneway(SAMPLED).arg("--stop").arg("never said").arg("--stop").arg(stop).json();
    assert_eq!(cut["text"], text.split(stop).next().unwrap());
    assert_eq!(cut["finish_reason"], "stop");

    let first = &whole["token_ids"][0];
    tiny.write("generation_config.json", json!({"eos_token_id": first}).to_string());
    let ended = tiny.laneway(SAMPLED).json();
    assert_eq!((&ended["token_ids"], &ended["text"]), (&json!([first]), &json!("")));
    assert_eq!(ended["finish_reason"], "stop");
}

#[test]
fn standard_input_is_the_same_prompt_and_stays_text() {
    let tiny = Tiny::new();
    let typed = tiny.laneway("run --max-tokens 3").arg("é\n<|end|>").json();
    assert_eq!(ids(&typed["prompt_ids"]).len(), "é\n<|end|>".len() + 3);
    assert_eq!(
        tiny.laneway("run - --max-tokens 3").stdin("\u{feff}é\r\n<|end|>\r\n").json(),
        typed
    );
    tiny.laneway("run -").stdin(b"caf\xe9").fails_with(&["not UTF-8 at byte 3"]);
}

#[test]
fn a_model_without_a_template_continues_raw_text() {
    let tiny = Tiny::new();
    fs::remove_file(tiny.file("chat_template.jinja")).unwrap();
    tiny.laneway("run hi").fails_with(&["no chat template", "--raw"]);
    let answer = tiny.laneway("run h<|end|> --raw --max-tokens 1").json();
    assert_eq!(answer["prompt_ids"], json!([b'h', 259]));
}

#[test]
fn a_prompt_that_cannot_be_answered_names_the_cause() {
    let tiny = Tiny::new();
    tiny.laneway("run").arg("").fails_with(&["the prompt is empty"]);
    tiny.laneway("run -").stdin("\u{feff} \r\n").fails_with(&["the prompt is empty"]);
    tiny.laneway("run -").stdin("a".repeat(5000)).fails_with(&["5003 tokens", "context of 4096"]);
    tiny.laneway("run -").stdin("a".repeat(9 << 20)).fails_with(&["bytes", "context of 4096"]);
    tiny.laneway("run - --kv-tokens 64").stdin("a".repeat(97)).fails_with(&["100", "pool of 64"]);
}

#[test]
fn a_model_that_cannot_be_loaded_names_the_cause() {
    let tiny = Tiny::new();
    Laneway::new("run hi", tiny.file("absent")).fails_with(&["no folder", "absent"]);
    Laneway::new("run hi", tiny.file("config.json")).fails_with(&["is a file"]);
    tiny.laneway("run hi --policy defualt").fails_with(&["defualt"]);
    tiny.laneway("run hi --device cuda:99").fails_with(&["CUDA"]);

    fs::remove_file(tiny.file("tokenizer.json")).unwrap();
    tiny.laneway("run hi").fails_with(&["tokenizer.json"]);

    let weights = fs::read(tiny.file("model.safetensors")).unwrap();
    tiny.write("model.safetensors", &weights[..weights.len() - 1]);
    tiny.laneway("run hi").fails_with(&["model.safetensors is truncated"]);
}

/// No GPU has kernels for the tiny model's head size, so this test passes on every machine.
#[test]
fn auto_takes_the_cpu_when_cuda_cannot_run_the_model() {
    let tiny = Tiny::new();
    let on = |device| tiny.laneway(&format!("run hi --max-tokens 5 --device {device}")).json();
    assert_eq!(on("auto"), on("cpu"));
}

#[test]
fn a_closed_pipe_ends_the_command_quietly() {
    let tiny = Tiny::new();
    for words in [SAMPLED, "run hi --json --max-tokens 1"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = tiny.laneway(words).0.stdout(writer).output().unwrap();
        let log = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && is_only_the_memory(&log), "{output:?}");
    }
}

#[test]
fn the_models_sampling_fills_in_what_the_flags_leave_out() {
    let tiny = Tiny::new();
    let answer =
        |flags: &str| tiny.laneway(&format!("run hi --max-tokens 20 --seed 1 {flags}")).json();
    let (greedy, hot) = (answer(""), answer("--temperature 5"));
    let narrow = answer("--temperature 5 --top-k 9");
    assert!(greedy != hot && hot != narrow && narrow != greedy);

    tiny.write("generation_config.json", r#"{"do_sample": true, "temperature": 5, "top_k": 9}"#);
    assert_eq!(["", "--top-k 0", "--temperature 0"].map(answer), [narrow, hot, greedy]);

    tiny.write("generation_config.json", r#"{"top_p": 95}"#);
    tiny.laneway("run hi").fails_with(&["generation_config.json", "top_p", "95"]);
}

#[test]
fn an_answer_that_the_pool_ends_before_max_tokens_is_noted() {
    let words = "run hi --max-tokens 32000 --kv-tokens 64 --temperature 0";
    assert!(Tiny::new().laneway(words).succeeds().1.contains("The answer is cut short"));
}

#[test]
fn the_pool_is_sized_to_the_prompt_and_the_answer() {
    let tiny = Tiny::new();
    let config = fs::read_to_string(tiny.file("config.json")).unwrap();
    tiny.write("config.json", config.replace("4096", "262144"));
    // Make every token an end token, so that each run stops at once.
    let ends = json!({"eos_token_id": Vec::from_iter(0..260)});
    tiny.write("generation_config.json", ends.to_string());
    for (words, prompt, pool) in [
        ("run - --max-tokens 9", 2, "KV pool 0.0 MiB (64 tokens)"),
        ("run - --max-tokens 100 --raw", 1000, "(1152 tokens)"),
        ("run - --expert-memory 95KiB", 2, "expert cache 0.1 MiB, KV pool 4.0 MiB (16448 tokens)"),
        ("run - --kv-tokens 128", 2, "(128 tokens)"),
    ] {
        let (_, log) = tiny.laneway(words).stdin("a".repeat(prompt)).succeeds();
        assert!(log.contains(": weights 0.") && log.contains(pool), "{words}: {log}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_pool_larger_than_the_machine_is_refused_at_the_start() {
    let causes = ["4000000000 tokens takes 953.67 GiB", "has room for", "--kv-tokens"];
    for command in ["run hi --max-tokens 1", "serve --port 0"] {
        Tiny::new().laneway(&format!("{command} --kv-tokens 4000000000")).fails_with(&causes);
    }
}
