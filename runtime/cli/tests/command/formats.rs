//! GGUF files, `laneway perplexity`, and the errors for a model that doesn't fit.

use std::path::PathBuf;

use laneway_suite::cases::CASES;
use serde_json::json;
use tempfile::TempDir;

use crate::tiny::{Laneway, Tiny};

/// Writes a GGUF model whose token `n` is the `n`th letter after `À`. With `starts`, token 1 is its
/// start token.
fn gguf(folder: &TempDir, starts: bool) -> PathBuf {
    let tokenizer = json!({
        "model": "llama", "tokens": Vec::from_iter(('À'..).take(96)), "scores": vec![0.0; 96],
        "bos_token_id": 1, "add_bos_token": starts, "add_space_prefix": false,
    });
    let file = CASES["mixtral"].gguf.file().with_tokenizer(&tokenizer);
    file.with("tokenizer.chat_template", "{{ messages[0].content }}").write(folder)
}

fn spell(ids: &[u32]) -> String {
    ids.iter().flat_map(|id| char::from_u32(u32::from('À') + id)).collect()
}

#[test]
fn a_gguf_file_alone_answers_as_transformers_would() {
    let (folder, case) = (TempDir::new().unwrap(), &CASES["mixtral"]);
    let answer = Laneway::new("run --max-tokens 1", gguf(&folder, false));
    let answer = answer.arg(&spell(&case.ids)).json();
    let (_, logits) = case.logits.last().unwrap();
    let best = (0..96).max_by(|&a, &b| logits[a as usize].total_cmp(&logits[b as usize])).unwrap();
    assert_eq!(
        (&answer["prompt_ids"], &answer["text"]),
        (&json!(case.ids), &json!(spell(&[best])))
    );
}

#[test]
fn perplexity_scores_the_second_half_of_each_whole_window() {
    let (folder, case) = (TempDir::new().unwrap(), &CASES["mixtral"]);
    let text = spell(&[&case.ids[..], &case.ids, &case.ids[..47]].concat());
    let report = |words: &str, starts, text: &str| {
        let command = Laneway::new(&format!("perplexity - {words}"), gguf(&folder, starts));
        command.stdin(text).json()
    };
    let all = report("--window 48", false, &text);
    assert_eq!((&all["windows"], &all["tokens"]), (&json!(2), &json!(46)));
    let expected = -case.logprobs[24..].iter().sum::<f32>() / 23.0;
    assert!((all["perplexity"].as_f64().unwrap().ln() as f32 - expected).abs() < 0.01, "{all}");
    assert_eq!(report("--window 48 --windows 1", false, &text)["tokens"], 23);

    let started = report("--window 4", true, &spell(&[5, 6, 7, 8, 9, 10, 11]));
    assert_eq!(started, report("--window 4", false, &spell(&[1, 5, 6, 7, 1, 9, 10, 11])));
}

#[test]
fn perplexity_names_what_it_can_not_score() {
    let tiny = Tiny::new();
    tiny.laneway("perplexity -").stdin("short").fails_with(&["5 tokens", "--window of 512"]);
    tiny.laneway("perplexity - --window 4097").fails_with(&["--window 4097", "context of 4096"]);
    tiny.laneway("perplexity absent.txt").fails_with(&["absent.txt"]);
}

#[test]
#[cfg(target_os = "linux")]
fn weights_that_do_not_fit_are_refused_with_the_sizes_and_a_flag() {
    let tiny = Tiny::new();
    let mut config = CASES["mixtral"].config.clone();
    (config["hidden_size"], config["intermediate_size"]) = (json!(1 << 11), json!(1 << 18));
    config["num_hidden_layers"] = json!(1 << 10);
    tiny.write("config.json", config.to_string());
    tiny.laneway("bench --random-weights").fails_with(&[
        "take 12312.02 GiB",
        "has room for",
        "--model",
    ]);
}
