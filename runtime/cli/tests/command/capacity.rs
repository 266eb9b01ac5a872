//! Targets in `simulate` and `replay`, and `capacity`.

use std::fs;
use std::process::{Command, Output};

use serde_json::Value;

use crate::tiny::Tiny;

const TRAFFIC: &str = "--trace trace.csv --profile machine.toml";

/// A folder with a trace of 40 requests from two tenants, and a machine that reads one of their
/// prompts in 100 ms.
fn folder() -> Tiny {
    let tiny = Tiny::new();
    let rows = (0..40).map(|row| format!("{},100,3,{}\n", row * 1001, ["a", "b"][row % 2]));
    let header = "timestamp,input_length,output_length,tenant";
    tiny.write("trace.csv", format!("{header}\n{}", String::from_iter(rows)));
    tiny.write("machine.toml", "version = 1\nseconds.row = 1e-3\n[device]\nlayers = [1]");
    tiny
}

fn laneway(tiny: &Tiny, words: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_laneway"));
    command.args(words.split_whitespace()).current_dir(tiny.path());
    command.env_remove("CLICOLOR_FORCE").output().unwrap()
}

fn stdout(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn json(tiny: &Tiny, words: &str) -> Value {
    serde_json::from_str(&stdout(laneway(tiny, &format!("{words} --json")))).unwrap()
}

/// The text after `label` in its row of `table`.
fn cells<'a>(table: &'a str, label: &str) -> &'a str {
    table.lines().find_map(|line| line.strip_prefix(label)).expect(table).trim()
}

#[test]
fn simulate_gives_attainment_in_all_and_by_tenant() {
    let tiny = folder();
    let words = format!(r#"simulate {TRAFFIC} --first-token-target if(tenant=="a",1s,50ms)"#);
    let run = json(&tiny, &words);
    assert_eq!((&run["attainment"], &run["missed"]["first_token"]), (&0.5.into(), &20.into()));
    assert_eq!(run["goodput"], 20.0 / run["seconds"].as_f64().unwrap());
    let [a, b] = ["a", "b"].map(|name| &run["tenants"][name]);
    assert_eq!((&a["attainment"], &a["goodput"]), (&1.0.into(), &run["goodput"]));
    assert_eq!((&b["attainment"], &b["goodput"]), (&0.0.into(), &0.0.into()));

    let table = stdout(laneway(&tiny, &words));
    let rows = ["attainment", "goodput", "missed on the first token", "b: attainment"];
    assert_eq!(rows.map(|row| cells(&table, row)), ["50.00%", "0.511 req/s", "20", "0.00%"]);
    assert!(!stdout(laneway(&tiny, &format!("simulate {TRAFFIC}"))).contains("attainment"));
}

#[test]
fn rows_without_a_target_bring_a_warning_if_others_have_one() {
    let tiny = folder();
    let header = "timestamp,input_length,output_length,per_token_target_ms";
    tiny.write("trace.csv", format!("{header}\n0,9,2,50\n7,9,2,"));
    let run = json(&tiny, &format!("simulate {TRAFFIC}"));
    assert!(run["warnings"][0].as_str().unwrap().starts_with("1 of 2 requests have no target"));
}

#[test]
fn a_real_replay_takes_targets() {
    let tiny = folder();
    tiny.write("two.csv", "timestamp,input_length,output_length\n0,9,1\n7,9,3");
    let replay = tiny.laneway("replay --first-token-target 1h --per-token-target 1ns");
    let run = replay.arg("--trace").arg(tiny.file("two.csv").to_str().unwrap()).json();
    assert_eq!((&run["attainment"], &run["missed"]["gap"]), (&0.5.into(), &1.into()));
}

#[test]
fn simulate_attains_at_the_rate_scale_that_capacity_prints() {
    let (tiny, flags) = (folder(), format!("{TRAFFIC} --first-token-target 150ms --seed 3"));
    let found = json(&tiny, &format!("capacity {flags} --attainment 90%"));
    let table = stdout(laneway(&tiny, &format!("capacity {flags} --attainment 0.9 --plot a.svg")));
    let scale = cells(&table, "rate scale");
    assert_eq!(found["rate_scale"], scale.parse::<f64>().unwrap());
    let rate = found["requests_per_second"].as_f64().unwrap();
    assert!((rate - scale.parse::<f64>().unwrap() * 40.0 / 39.039).abs() < 1e-9, "{found}");

    let run = json(&tiny, &format!("simulate {flags} --rate-scale {scale}"));
    assert!(run["attainment"].as_f64().unwrap() >= 0.9, "{run}");
    assert_eq!(run["first_token"], found["figures"]["first_token"]);
    assert!(table.contains("┤") && table.contains("default: 40 requests are too few"), "{table}");
    assert!(fs::read_to_string(tiny.file("a.svg")).unwrap().contains("goal 90%"));
}

#[test]
fn several_policies_give_a_list_even_if_one_never_attains() {
    let (tiny, flags) = (folder(), format!("capacity {TRAFFIC} --first-token-target 150ms"));
    tiny.write("slow.lane", "gather(1s)");
    let both = json(&tiny, &format!("{flags} --policy slow.lane --policy blocking"));
    assert_eq!(both[1], json(&tiny, &format!("{flags} --policy blocking")));
    assert_eq!(
        (&both[0]["outcome"], &both[1]["outcome"]),
        (&"no_rate_attains".into(), &"found".into())
    );
    assert!(both[0]["requests_per_second"].is_null() && both[0]["probes"][0]["attains"] == false);
}

#[test]
fn the_status_is_one_after_the_report_if_there_is_no_rate_or_a_violation() {
    let tiny = folder();
    tiny.write("rash.lane", "default\nexpect first_token <= 1ns");
    let cases = [
        ("1ms", "no rate attains: even on", "no rate attains"),
        ("1h", "every rate attains, even", "every rate attains"),
        ("150ms --policy rash.lane", "first_token <= 1ns", "violations under rash.lane"),
    ];
    for (words, report, error) in cases {
        let output = laneway(&tiny, &format!("capacity {TRAFFIC} --first-token-target {words}"));
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        assert_eq!(output.status.code(), Some(1));
        assert!(stdout.contains(report) && stderr.contains(error), "{stdout}{stderr}");
    }
}

#[test]
fn a_mistake_is_named_before_any_run() {
    let tiny = folder();
    tiny.write("machine.svg", "version = 1\nseconds.row = 1e-3");
    let cases = [
        ("capacity --generate 9", "pass --first-token-target"),
        ("capacity --generate 1 --per-token-target 1s", "all arrive at one time"),
        ("capacity --generate 9 --attainment 99", "written as 99% or 0.99"),
        ("capacity --generate 9 --plot a.png", "must end in .svg"),
        ("capacity --generate 9 --plot none/a.svg", "no such folder"),
        ("capacity --generate 9 --plot machine.svg --profile machine.svg", "would be overwritten"),
        (
            "simulate --generate 9 --timeline machine.svg --profile machine.svg",
            "would be overwritten",
        ),
        ("simulate --generate 9 --per-token-target 50", "--per-token-target:1:1: expected a time"),
        ("simulate --generate 9 --first-token-target waited", "can't read `waited`"),
    ];
    for (words, cause) in cases {
        let output = laneway(&tiny, words);
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && output.stdout.is_empty(), "{words}");
        assert!(stderr.contains(cause), "{stderr}");
    }
}
