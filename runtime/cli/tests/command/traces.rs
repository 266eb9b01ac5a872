//! The flags that shape a run's traffic, and the later turns in a server's recording.

use std::fs;
use std::process::{Command, Output};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::served::Server;
use crate::tiny::Tiny;

/// Runs `simulate --json` in the tiny model's folder.
fn simulate(tiny: &Tiny, words: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_laneway"));
    command.args(["simulate", "--json"]).args(words.split_whitespace());
    command.current_dir(tiny.path()).env_remove("CLICOLOR_FORCE").output().unwrap()
}

fn figures(output: &Output) -> Value {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn a_coarse_tick_is_spread_with_a_note_unless_that_is_turned_off() {
    let rows: String = (0..60).map(|row| format!("{},2000,1\n", row / 10 * 3)).collect();
    let tiny = Tiny::new();
    tiny.write("ticks.csv", format!("Timestamp,Request tokens,Response tokens\n{rows}"));
    let [spread, kept] =
        ["", "--no-spread"].map(|flag| simulate(&tiny, &format!("--trace ticks.csv {flag}")));
    assert!(spread.stderr.starts_with(b"note: the times fall on a tick of 3 s"));
    assert!(kept.stderr.is_empty());
    let wait = |output| figures(output)["first_token"]["mean"].as_f64().unwrap();
    assert!(2.0 * wait(&spread) < wait(&kept));
}

#[test]
fn the_share_of_agents_can_be_set() {
    let tiny = Tiny::new();
    let run = |flags: &str| simulate(&tiny, &format!("--generate 30 {flags}"));
    let cached = |flags| figures(&run(flags))["cached_tokens"].as_u64().unwrap();
    assert!(cached("--agents 100%") > cached("--agents 0"));
    assert_eq!(cached(""), cached("--agents 0.2"));
    for share in ["20", "-0.1", "nan"] {
        let error = String::from_utf8(run(&format!("--agents {share}")).stderr).unwrap();
        assert!(error.contains("it must be from 0% to 100%"), "{error}");
    }
}

#[test]
fn a_server_records_that_a_chat_went_on() {
    let tiny = Tiny::new();
    let server = Server::start(&tiny, &format!("--record {}", tiny.file("chat.jsonl").display()));
    let mut prompt = "A question. ".repeat(8);
    for _ in 0..3 {
        // Bias the answer to a letter, so that its text gives the same tokens when it is sent back.
        let body = json!({"prompt": prompt, "max_tokens": 20, "logit_bias": {"97": 100}});
        let (status, reply) = server.complete("", body);
        assert_eq!(status, 200, "{reply}");
        prompt += &format!("{} And then?", "a".repeat(20));
    }
    server.signal(Signal::TERM);
    assert_eq!(server.ends().0, Some(0));
    let text = fs::read_to_string(tiny.file("chat.jsonl")).unwrap();
    let lines = text.lines().map(|line| line.parse::<Value>().unwrap());
    let follows = lines.filter(|line| line["name"].is_u64()).map(|line| line["follows"].clone());
    assert_eq!(Value::from_iter(follows), json!([null, 0, 1]), "{text}");
    assert_eq!(figures(&simulate(&tiny, "--trace chat.jsonl"))["finished"], 3);
}
