//! `simulate`, `calibrate` and `replay`, and the files that pass between them.

use std::fs;
use std::process::{Command, Output};

use serde_json::Value;

use crate::tiny::Tiny;

const TRACE: &str = "Timestamp;Request tokens;Response tokens\n0;20;9\n0,01;90;3\n0,02;0;0\n";

/// Runs `simulate` in the tiny model's folder, where `trace.csv` is.
fn simulate(tiny: &Tiny, words: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_laneway"));
    command.arg("simulate").args(words.split_whitespace()).current_dir(tiny.path());
    command.env_remove("CLICOLOR_FORCE").output().unwrap()
}

fn folder() -> Tiny {
    let tiny = Tiny::new();
    tiny.write("trace.csv", TRACE);
    tiny
}

fn json(output: Output) -> Value {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn counts(run: &Value) -> [u64; 6] {
    let keys = ["requests", "finished", "refused", "cancelled", "failed", "violations"];
    keys.map(|key| run[key].as_u64().unwrap())
}

#[test]
fn one_policy_gives_an_object_and_several_give_a_list() {
    let tiny = folder();
    let output = simulate(&tiny, "--policy blocking --trace trace.csv --json");
    assert!(output.stderr.starts_with(b"note: line 4: the prompt or the answer has no tokens"));
    let one = json(output);
    assert_eq!((counts(&one), &one["simulated"]), ([3, 2, 1, 0, 0, 0], &Value::Bool(true)));
    assert_eq!((&one["first_token"]["count"], &one["pause"]["count"]), (&2.into(), &10.into()));

    let two = json(simulate(&tiny, "--policy fair --policy blocking --trace trace.csv --json"));
    assert_eq!((&two[0]["policy"], &two[1]), (&"fair".into(), &one));
}

#[test]
fn the_table_has_a_column_for_each_policy_and_says_that_it_is_simulated() {
    let output = simulate(&folder(), "--policy blocking --policy default --trace trace.csv");
    let text = String::from_utf8(output.stdout).unwrap();
    let heading = text.lines().next().unwrap().split_whitespace().collect::<Vec<_>>().join(" ");
    assert_eq!(heading, "simulated on profile default blocking default");
    assert!(text.contains("default: 1 not answered, the first because the prompt is empty"));
}

#[test]
fn snapshots_are_counted_only_for_a_hybrid_model() {
    let (tiny, words) = (folder(), "--trace trace.csv --profile hybrid");
    // Only the prompt of 90 tokens fills a page.
    assert_eq!(json(simulate(&tiny, &format!("{words} --json")))["snapshots"], 1);
    let has_row =
        |words| String::from_utf8(simulate(&tiny, words).stdout).unwrap().contains("snapshots");
    assert!(has_row(words) && !has_row("--trace trace.csv"));
}

/// A folder with a profile of one slot, and a trace in which a more urgent request takes that slot
/// from a stream for 30 seconds.
fn parked() -> Tiny {
    let tiny = folder();
    tiny.write("one-slot.toml", "version = 1\n[device]\nslots = 1\n[seconds]\nstep = 0.01");
    let trace = r#"{"timestamp": 0, "input_length": 100, "output_length": 200}
        {"timestamp": 500, "input_length": 100, "output_length": 3000, "priority": 1}"#;
    tiny.write("parked.jsonl", trace);
    tiny
}

#[test]
fn a_parked_stream_has_a_long_gap_and_no_long_pause() {
    let (tiny, words) = (parked(), "--trace parked.jsonl --profile one-slot.toml");
    let run = json(simulate(&tiny, &format!("{words} --json")));
    let longest = |figure: &str| run[figure]["max"].as_f64().unwrap();
    assert_eq!((longest("pause"), longest("gap").round()), (0.01, 30.0));
    assert_eq!(run["gap"]["count"], 199 + 2999);

    tiny.write("gap.lane", "default\nexpect longest_pause <= 50ms\nexpect longest_gap <= 50ms");
    let output = simulate(&tiny, &format!("{words} --policy gap.lane"));
    let table = String::from_utf8(output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(
        table.lines().any(|it| it.starts_with("gap, longest") && it.ends_with("30.0 s")),
        "{table}"
    );
    assert!(
        table.contains("longest_gap <= 50ms at 30.510s: request 0 went 30.0s")
            && !table.contains("longest_pause"),
        "{table}"
    );
}

#[test]
fn refusals_stand_beside_the_times_that_leave_them_out() {
    let tiny = parked();
    tiny.write("refusing.lane", "wait_limit(1ms)");
    let words = "--trace parked.jsonl --profile one-slot.toml --policy refusing.lane --policy fair";
    let table = String::from_utf8(simulate(&tiny, words).stdout).unwrap();
    let above = table.lines().take_while(|it| !it.starts_with("first token")).last().unwrap();
    assert!(above.starts_with("refused, and left out") && above.contains("50.0%"), "{table}");
    assert!(table.contains("refusing.lane: 1 of 2 requests (50.0%) were refused"), "{table}");

    let runs = json(simulate(&tiny, &format!("{words} --json")));
    assert_eq!((&runs[0]["refused_share"], &runs[1]["refused_share"]), (&0.5.into(), &0.0.into()));
    assert!(runs[0]["warnings"][0].as_str().unwrap().starts_with("1 of 2 requests"), "{runs}");
    assert_eq!(runs[1]["warnings"], serde_json::json!([]));
}

#[test]
fn violations_fail_the_command_after_the_figures() {
    let tiny = folder();
    tiny.write("rash.lane", "default\nexpect first_token <= 1ns");
    let output = simulate(&tiny, "--policy rash.lane --policy fair --trace trace.csv --json");
    let runs: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!((output.status.code(), counts(&runs[0])[5], counts(&runs[1])[5]), (Some(1), 2, 0));
    assert!(output.stderr.ends_with(b"error: there were violations under rash.lane\n"));
}

#[test]
fn each_tenant_has_figures_and_generated_ones_play_the_parts_that_a_policy_names() {
    let tiny = folder();
    tiny.write("one-slot.toml", "version = 1\n[device]\nslots = 1\n[seconds]\nstep = 0.01");
    tiny.write("paying.lane", "order_by(if(tenant == \"acme\", 0, 1))");
    let words = "--policy blocking --policy paying.lane --generate 20 --profile one-slot.toml";
    let output = simulate(&tiny, &format!("{words} --json"));
    assert!(output.stderr.starts_with(b"note: the requests of tenant 1 have tenant == \"acme\""));
    let runs = json(output);
    let wait = |run: usize, tenant: &str| {
        runs[run]["tenants"][tenant]["first_token"]["mean"].as_f64().unwrap()
    };
    assert!(
        wait(1, "acme") < wait(0, "acme") && wait(1, "tenant 0") > wait(0, "tenant 0"),
        "{runs}"
    );
    let tenants = runs[0]["tenants"].as_object().unwrap().values();
    let tokens: u64 = tenants.map(|it| it["output_tokens"].as_u64().unwrap()).sum();
    assert_eq!(runs[0]["output_tokens"], tokens);
    let table = String::from_utf8(simulate(&tiny, words).stdout).unwrap();
    assert!(table.contains("\nacme: first token, longest "), "{table}");
}

#[test]
fn the_same_seed_gives_the_same_bytes() {
    let tiny = folder();
    let bytes = |seed: u32| {
        let words =
            format!("--generate 12 --seed {seed} --json --timeline a.svg --timeline a.json");
        let stdout = simulate(&tiny, &words).stdout;
        [stdout, fs::read(tiny.file("a.svg")).unwrap(), fs::read(tiny.file("a.json")).unwrap()]
    };
    let [first, again, other] = [1, 1, 2].map(bytes);
    assert!(first == again && first.iter().zip(other).all(|(one, other)| *one != other));
}

#[test]
fn the_picture_in_the_docs_is_what_its_command_draws() {
    let (tiny, docs) = (folder(), concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs"));
    tiny.write("six.jsonl", fs::read(format!("{docs}/timeline.jsonl")).unwrap());
    let policies = "--policy blocking --policy default";
    simulate(&tiny, &format!("{policies} --profile two-cards --trace six.jsonl --timeline a.svg"));
    let [drawn, kept] = [tiny.file("a.svg"), format!("{docs}/timeline.svg").into()]
        .map(|path| fs::read_to_string(path).unwrap());
    assert!(drawn.lines().eq(kept.lines()), "draw it again, as docs/simulating.md says");
}

#[test]
fn a_mistake_is_named_and_no_file_is_harmed() {
    let tiny = folder();
    tiny.write("bad.csv", format!("{TRACE}1;many;1\n"));
    tiny.write("trace.json", TRACE);
    let cases = [
        ("--trace bad.csv", "bad.csv: line 5: Request tokens is \"many\""),
        ("--trace none.csv", "can't read none.csv"),
        ("--trace trace.csv --profile h100", "The built-in profiles are default,"),
        ("--trace trace.csv --policy defualt", "defualt"),
        ("--trace trace.csv --rate-scale -2", "above 0"),
        ("--trace trace.csv --rate-scale 1e-300", "the rate scale is 1e-300: it must"),
        ("--trace trace.csv --timeline a.png", "must end in .svg"),
        ("--trace trace.csv --timeline none/a.svg", "no such folder"),
        ("--trace trace.json --timeline ./trace.json", "would be overwritten"),
        ("--policy default", "--trace"),
    ];
    for (words, cause) in cases {
        let output = simulate(&tiny, words);
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && output.stdout.is_empty(), "{words}");
        assert!(stderr.contains(cause), "{stderr}");
    }
    assert_eq!(fs::read_to_string(tiny.file("trace.json")).unwrap(), TRACE);
}

#[test]
fn a_real_run_is_recorded_drawn_and_simulated_on_its_own_profile() {
    let tiny = folder();
    let path = |name| tiny.file(name).to_str().unwrap().to_owned();
    tiny.laneway("calibrate --longest-read 0.001 --slots 2")
        .arg("--output")
        .arg(&path("cpu.toml"))
        .succeeds();

    let replay = tiny.laneway("replay").arg("--trace").arg(&path("trace.csv"));
    let real = replay
        .arg("--record")
        .arg(&path("real.jsonl"))
        .arg("--timeline")
        .arg(&path("a.svg"))
        .json();
    assert_eq!((counts(&real), &real["simulated"]), ([3, 2, 1, 0, 0, 0], &Value::Bool(false)));
    assert!(fs::read_to_string(tiny.file("a.svg")).unwrap().contains("default, measured on"));

    let again = json(simulate(&tiny, "--trace real.jsonl --profile cpu.toml --json"));
    assert_eq!((counts(&again), &again["output_tokens"]), ([2, 2, 0, 0, 0, 0], &12.into()));
}

#[test]
fn tenants_in_a_trace_share_no_pages_unless_the_flag_lets_them() {
    let tiny = Tiny::new();
    let row = |ms, tenant| {
        let lengths = r#""input_length": 600, "output_length": 1, "hash_ids": [7]"#;
        format!("{{\"timestamp\": {ms}, \"tenant\": \"{tenant}\", {lengths}}}\n")
    };
    tiny.write("trace.jsonl", row(0, "a") + &row(5000, "b") + &row(9000, "a"));
    for (flag, cached) in [("", 512), ("--share-cache", 1024)] {
        let run = json(simulate(&tiny, &format!("--trace trace.jsonl --json {flag}")));
        assert_eq!(run["cached_tokens"], cached, "{run}");
    }
}
