//! Real models by name, against the answers of transformers in float32.

use serde_json::Value;

use crate::tiny::Laneway;

/// With bf16, a token may differ from the reference's if their log-probabilities are this close.
const NEAR_TIE: f64 = 0.3;

pub fn reference(file: &str) -> Value {
    let path = format!("{}/../../tests/cases/{file}", env!("CARGO_MANIFEST_DIR"));
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

fn run(reference: &Value, device: &str, flags: &str) -> Laneway {
    Laneway::new(
        &format!("run - --temperature 0 --device {device} {flags}"),
        reference["model"].as_str().unwrap(),
    )
}

pub fn answers_its_cases(reference: &Value, device: &str) {
    let run = |flags| run(reference, device, flags);
    for case in reference["cases"].as_array().unwrap() {
        let content = |turn: usize| case["messages"][turn]["content"].as_str().unwrap();
        let ours = run("--max-tokens 24").arg("--system").arg(content(0)).stdin(content(1)).json();
        assert_eq!(ours["prompt_ids"], case["prompt_ids"], "{}", case["name"]);

        let (ids, expected) = (&ours["token_ids"], &case["greedy_ids"]);
        let Some(fork) = (0..24).find(|&step| ids[step] != expected[step]) else {
            assert_eq!(ours["text"], case["text"]);
            continue;
        };
        let top: Vec<(u32, f64)> =
            serde_json::from_value(case["top_logprobs"][fork].clone()).unwrap();
        let is_near =
            |&(id, logprob): &(u32, f64)| ids[fork] == id && logprob >= top[0].1 - NEAR_TIE;
        assert!(top.iter().any(is_near), "{}: {}", case["name"], ours["text"]);
    }
}

fn matches_its_cases(file: &str, role_marker: &str) {
    let reference = reference(file);
    answers_its_cases(&reference, "cpu");

    // Without a system message, Granite's template writes today's date into the prompt.
    let prompt = |flags: &str, text: &str| -> Vec<u32> {
        let answer = run(&reference, "cpu", &format!("--max-tokens 1 {flags}")).stdin(text).json();
        serde_json::from_value(answer["prompt_ids"].clone()).unwrap()
    };
    let [marker] = prompt("--raw", role_marker)[..] else { panic!("{role_marker} is one token") };
    let markers = |text| prompt("", text).iter().filter(|&&id| id == marker).count();
    assert_eq!((markers("hi"), markers(role_marker)), (3, 3));
}

#[test]
#[ignore = "downloads 2.7 GB"]
fn granite() {
    matches_its_cases("granite.json", "<|end_of_role|>");
}

#[test]
#[ignore = "downloads 270 MB"]
fn smollm2() {
    matches_its_cases("smollm2.json", "<|im_start|>");
}
