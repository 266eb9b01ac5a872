//! `laneway plan`, which needs no model.

use std::fs;
use std::process::{Command, Output};

use serde_json::{Value, json};

/// Runs `laneway plan` in a folder where `my.lane` holds `policy`.
fn plan(policy: &str, words: &str) -> Output {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("my.lane"), policy).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_laneway"));
    command.current_dir(&folder).args(["plan", "--policy", "my.lane"]).args(words.split(' '));
    command.output().unwrap()
}

fn chunks(policy: &str, words: &str) -> Value {
    let output = plan(policy, &format!("--json {words}"));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice::<Value>(&output.stdout).unwrap()["chunks"].take()
}

#[test]
fn it_gives_the_chunks_that_the_engine_would_read() {
    assert_eq!(chunks("strata", "--tokens 20036"), json!([6912, 6912, 6212]));
    assert_eq!(chunks("strata", "--tokens 16402"), json!([8192, 8192, 18]));
    assert_eq!(chunks("strata", "--tokens 1"), json!([1]));
    assert_eq!(chunks("sliced", "--tokens 1100"), json!([512, 512, 76]));
    assert_eq!(chunks("gather(1s)", "--tokens 7"), json!([7]));
    assert_eq!(chunks("honor_yield", "--tokens 250 --lendable-tokens 100"), json!([100, 100, 50]));
    assert_eq!(
        chunks("chunk_limit(auto: 16384)\nequal_chunks", "--tokens 65426 --lendable-tokens 13312"),
        json!([13312, 13312, 13312, 13312, 12178])
    );
}

#[test]
fn it_says_who_decided_and_who_was_overruled() {
    let policy = "chunk_limit(8192)\nchunk_limit(6000)\nequal_chunks(100) when read_tokens == 0";
    let output = plan(policy, "--tokens 14000 --lendable-tokens 7000");
    let expected = "\
14,000 = 4,700 + 6,000 + 3,300

4,700
  decided    a chunk of 4700 rows  equal_chunks(100) at my.lane:3
  followed   at most 6000 rows     chunk_limit(6000) at my.lane:2
  followed   at most 7000 rows     the lend cap
  overruled  at most 8192 rows     chunk_limit(8192) at my.lane:1

6,000
  decided    at most 6000 rows     chunk_limit(6000) at my.lane:2
  followed   at most 7000 rows     the lend cap
  overruled  at most 8192 rows     chunk_limit(8192) at my.lane:1

3,300
  decided    3300 rows left        the prompt
  followed   at most 6000 rows     chunk_limit(6000) at my.lane:2
  followed   at most 7000 rows     the lend cap
  overruled  at most 8192 rows     chunk_limit(8192) at my.lane:1
";
    assert_eq!(String::from_utf8_lossy(&output.stdout), expected);
}

#[test]
fn a_hybrid_plan_has_the_same_chunks_and_says_where_snapshots_go() {
    let words = "--tokens 20036 --hybrid";
    assert_eq!(chunks("strata", words), json!([6912, 6912, 6212]));
    let text = |policy| String::from_utf8(plan(policy, words).stdout).unwrap();
    let expected = "
Snapshots
  after      8,192 tokens  snapshot_every(8192) at my.lane:1
  after     16,384 tokens  snapshot_every(8192) at my.lane:1
  after     19,968 tokens  the default
  after     20,032 tokens  the default
";
    assert!(text("snapshot_every(8192)").ends_with(expected), "{}", text("snapshot_every(8192)"));
    assert!(text("no_snapshots").ends_with("\nNo snapshots\n"));
    let json: Value =
        serde_json::from_slice(&plan("honor_yield", "--tokens 70 --hybrid --json").stdout).unwrap();
    assert_eq!(json["snapshots"], json!([{"tokens": 64, "rule": null}]));
}

#[test]
fn each_opinion_is_shown_once() {
    let stdout = String::from_utf8(plan("strata", "--tokens 100").stdout).unwrap();
    assert_eq!(stdout.matches("read_beside").count(), 1, "{stdout}");
}

#[test]
fn what_cannot_be_planned_is_refused_with_the_cause() {
    for (policy, words, cause) in [
        ("chunk_limt(8)", "--tokens 9", "my.lane:1:1: there is no rule called `chunk_limt`"),
        ("strata", "--tokens 0", "1..=16777216"),
        ("strata", "--tokens 99999999999", "1..=16777216"),
        ("strata", "--tokens 9 --lendable-tokens 0", "--lendable-tokens"),
        ("chunk_limit(1)", "--tokens 70000", "more than 65536 chunks"),
        ("gather(2s)\nwait_limit(1s)", "--tokens 9", "could not start within 1s"),
    ] {
        let output = plan(policy, words);
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && stderr.contains(cause), "{stderr}");
    }
}

#[test]
fn a_presets_limit_is_loosened_in_the_copy_that_show_prints() {
    let folder = tempfile::tempdir().unwrap();
    let laneway = |words: &str| {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_laneway"));
        let output = command.args(words.split(' ')).current_dir(&folder).output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    };
    let plan = |policy: String| {
        std::fs::write(folder.path().join("mine.lane"), policy).unwrap();
        laneway("plan --policy mine.lane --tokens 32768").lines().next().unwrap().to_owned()
    };
    let copy = laneway("show default");
    assert!(copy.starts_with("# "), "{copy}");
    assert_eq!(plan("default\nchunk_limit(32768)".into()), "32,768 = 2 × 16,384");
    assert_eq!(plan(copy.replace("auto: 16_384", "32768")), "32,768 = 32,768");
}
