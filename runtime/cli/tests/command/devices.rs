//! `laneway devices`, and the errors for asking for a device that the machine doesn't have.

use std::process::Command;

use serde_json::Value;

use crate::tiny::Tiny;

/// The status, standard output and standard error of `laneway devices` with these words.
fn devices(words: &str) -> (Option<i32>, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_laneway"));
    let output = command.arg("devices").args(words.split_whitespace()).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code(), text(output.stdout), text(output.stderr))
}

#[test]
fn every_kind_is_found_or_says_why_not() {
    let (status, stdout, _) = devices("--json");
    assert_eq!(status, Some(0));
    let report: Value = serde_json::from_str(&stdout).unwrap();
    let built_in = [
        ("cpu", true),
        ("cuda", cfg!(feature = "cuda")),
        ("hip", cfg!(feature = "hip")),
        ("sycl", cfg!(feature = "sycl")),
    ];
    let (text, kinds) = (devices("").1, report["kinds"].as_array().unwrap());
    assert_eq!(kinds.len(), built_in.len());
    for (kind, (name, built_in)) in kinds.iter().zip(built_in) {
        assert_eq!((&kind["kind"], &kind["built_in"]), (&name.into(), &built_in.into()));
        let said = kind["found"][0]["name"].as_str().or(kind["faults"][0].as_str()).unwrap();
        assert!(built_in || said.contains(&format!("lacks the `{name}` feature")), "{said}");
        assert!(text.lines().any(|line| line.starts_with(name) && line.contains(said)), "{text}");
    }
    assert_eq!(kinds[0]["found"][0]["device"], "cpu");
    assert_eq!(kinds[0]["found"][0]["checks"], Value::Null);
}

#[test]
fn the_cpu_passes_its_test() {
    let (status, stdout, stderr) = devices("--test --device cpu --json");
    assert_eq!(status, Some(0), "{stdout}{stderr}");
    let report: Value = serde_json::from_str(&stdout).unwrap();
    let checks = report["kinds"][0]["found"][0]["checks"].as_array().unwrap();
    assert!(checks.iter().any(|check| check["name"] == "guard bytes"), "{stdout}");
    // The CPU has no sampler of its own: the engine samples from its logits.
    for check in checks {
        let outcome = if check["name"] == "sample" { "skipped" } else { "passed" };
        assert_eq!(check["outcome"], outcome, "{stdout}");
    }
}

#[test]
fn an_absent_device_is_neither_tested_nor_replaced() {
    let tiny = Tiny::new();
    for (device, kind) in [("cuda:99", "CUDA"), ("hip:99", "HIP"), ("sycl:99", "SYCL")] {
        let (status, stdout, stderr) = devices(&format!("--test --device {device}"));
        assert_eq!((status, &*stdout), (Some(1), ""));
        assert!(stderr.contains(&format!("there is no {device} to test")), "{stderr}");
        tiny.laneway(&format!("run hi --device {device}")).fails_with(&[kind, "not available"]);
    }
}

#[test]
fn a_misspelt_device_is_a_misused_flag() {
    for name in ["gpu", "cpu:0", "auto:1", "cuda:", "hip:-1", "sycl:x"] {
        let (status, _, stderr) = devices(&format!("--test --device {name}"));
        assert_eq!(status, Some(2), "{name}");
        assert!(stderr.contains("a device is auto, cpu, cuda, hip or sycl"), "{stderr}");
    }
}

#[test]
fn too_little_expert_memory_is_refused_with_a_size_that_gives_the_same_answer() {
    let tiny = Tiny::new();
    let causes = ["given 1024 bytes", "needs at least", "--expert-memory"];
    let refused = || tiny.laneway("run hi --expert-memory 1KiB");
    refused().fails_with(&causes);
    let refusal = String::from_utf8(refused().0.output().unwrap().stderr).unwrap();
    let least = refusal.split("at least ").nth(1).unwrap().split(' ').next().unwrap();
    let answer = |flags: &str| tiny.laneway(&format!("run hi --max-tokens 8 {flags}")).succeeds().0;
    let cached = format!("--expert-memory {least} --stream-all-from 1 --expert-matmul one-by-one");
    assert_eq!([answer(&cached), answer("--expert-matmul sorted")], [answer(""), answer("")]);
}

#[test]
fn misses_on_the_host_are_asked_for_and_rule_out_exact() {
    let tiny = Tiny::new();
    tiny.laneway("run hi --max-tokens 1 --host-misses").succeeds();
    let output = tiny.laneway("run hi --host-misses --exact").output();
    let log = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.code() == Some(2) && log.contains("cannot be used with"), "{log}");
}
