//! `--requests`, `--explain` and `--window`.

use std::fs;
use std::process::{Command, Output};

use serde_json::Value;

use crate::tiny::Tiny;

/// A folder with a machine of one slot, and a trace whose first row is refused and whose third
/// overtakes its last under `default`.
fn folder() -> Tiny {
    let tiny = Tiny::new();
    tiny.write("one.toml", "version = 1\nseconds.row = 1e-3\n[device]\nlayers = [1]\nslots = 1");
    let rows = "timestamp,input_length,output_length\n5,0,1\n0,40,30\n62,12,2\n51,90,2\n";
    tiny.write("trace.csv", rows);
    tiny
}

fn laneway(tiny: &Tiny, words: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_laneway"));
    command.args(words.split_whitespace()).args(["--trace", "trace.csv"]).current_dir(tiny.path());
    command.env_remove("CLICOLOR_FORCE").output().unwrap()
}

fn printed(tiny: &Tiny, words: &str) -> String {
    let output = laneway(tiny, words);
    let notes = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && !notes.contains("fared differently"), "{notes}");
    String::from_utf8(output.stdout).unwrap()
}

fn read(tiny: &Tiny, name: &str) -> String {
    fs::read_to_string(tiny.file(name)).unwrap()
}

const BOTH: &str = "simulate --profile one.toml --policy blocking --policy default";

#[test]
fn each_policy_has_its_lines_and_its_own_worst_story_beside_the_same_figures() {
    let (tiny, words) = (folder(), format!("{BOTH} --json"));
    let plain: Value = serde_json::from_str(&printed(&tiny, &words)).unwrap();
    let told = printed(&tiny, &format!("{words} --explain worst --requests all.jsonl"));
    let mut told: Value = serde_json::from_str(&told).unwrap();
    let stories = [0, 1].map(|at| told[at].as_object_mut().unwrap().remove("story").unwrap());
    assert_eq!(told, plain);

    let lines = read(&tiny, "all.jsonl");
    let lines: Vec<Value> = lines.lines().map(|it| serde_json::from_str(it).unwrap()).collect();
    assert_eq!((lines.len(), &lines[4]["policy"]), (8, &"default".into()));
    assert_eq!((&lines[4]["id"], &lines[4]["ending"]), (&0.into(), &"refused".into()));
    assert_eq!([&stories[0]["request"], &stories[1]["request"]], [&lines[2], &lines[7]]);
    let overtaken = &stories[1]["first_token"]["parts"][1];
    assert_eq!((&overtaken["cause"], &overtaken["behind"][0]["id"]), (&"slot".into(), &2.into()));
}

#[test]
fn a_story_follows_the_table_and_sets_the_timelines_window() {
    let tiny = folder();
    let text = printed(&tiny, &format!("{BOTH} --explain 3 --requests all.CSV --timeline a.json"));
    assert_eq!(text.matches("request 3 (90 tokens) arrived at 0.0510 s").count(), 2, "{text}");
    assert!(text.contains("behind request 2 (12 tokens), which came later"), "{text}");
    assert!(text.contains("rule: shortest_first(ageing: 0.1) at default.lane:"), "{text}");
    assert!(read(&tiny, "all.CSV").starts_with("id,policy,simulated,arrival,"));

    let start = || {
        let trace: Value = serde_json::from_str(&read(&tiny, "a.json")).unwrap();
        trace["traceEvents"].as_array().unwrap().iter().filter_map(|it| it["ts"].as_u64()).min()
    };
    assert_eq!(start(), Some(51_000));
    printed(&tiny, &format!("{BOTH} --explain 3 --timeline a.json --window 20ms..30ms"));
    assert_eq!(start(), Some(20_000));
}

#[test]
fn mistakes_are_refused_before_any_run() {
    let tiny = folder();
    for (words, cause) in [
        // The model is missing, and would be the error if it were looked for first.
        ("replay --model ./none --explain 4", "no request 4 to explain: the ids run from 0 to 3"),
        ("replay --model ./none --requests a --record a", "for --requests and for another output"),
        ("simulate --explain -1", "a request's id, or worst"),
        ("simulate --requests trace.csv", "is an input"),
        ("simulate --profile one.toml --requests one.toml", "is an input"),
        ("simulate --requests none/all.csv", "there is no such folder"),
        ("simulate --requests a.json --timeline ./a.json", "for --requests and for another output"),
        ("simulate --window 1s..2s", "--timeline"),
        ("simulate --timeline a.svg --window 2s..1s", "must end after it begins"),
    ] {
        let output = laneway(&tiny, words);
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && output.stdout.is_empty(), "{words}");
        assert!(error.contains(cause), "{words}: {error}");
    }
}

#[test]
fn a_real_run_explains_its_worst_request() {
    let tiny = folder();
    let words = "replay --model . --device cpu --json --explain worst --requests real.jsonl";
    let run: Value = serde_json::from_str(&printed(&tiny, words)).unwrap();
    let (story, longest) = (&run["story"], run["first_token"]["max"].as_f64().unwrap());
    let parts = story["first_token"]["parts"].as_array().unwrap().iter();
    let told: f64 = parts.map(|part| part["seconds"].as_f64().unwrap()).sum();
    assert!((told - longest).abs() < 1e-6 && story["request"]["simulated"] == false, "{run}");
    assert_eq!(read(&tiny, "real.jsonl").lines().count(), 4);
}

#[test]
fn the_story_in_the_manual_is_what_its_command_tells() {
    let page = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/explaining.md");
    let page = fs::read_to_string(page).unwrap();
    let fence = |kind| page.split("```").find_map(|part| part.strip_prefix(kind)).unwrap();
    let tiny = Tiny::new();
    tiny.write("small.toml", fence("toml\n"));
    // A trace's format is told by its content.
    tiny.write("trace.csv", fence("jsonl\n"));
    let text = printed(&tiny, "simulate --profile small.toml --explain worst");
    assert!(text.contains(fence("text\n")), "{text}");
}
