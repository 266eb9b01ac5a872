//! The warnings that the commands that run a model print about a faulty policy.

use crate::tiny::Tiny;

/// Runs a command under `policy`, and returns its warnings. Asserts that the command succeeds,
/// except that `replay` must fail if it has warnings.
fn warnings(words: &str, policy: &str) -> Vec<String> {
    let tiny = Tiny::new();
    let path = |name| tiny.file(name).to_str().unwrap().to_owned();
    tiny.write("mine.lane", policy);
    tiny.write("trace.csv", "Timestamp,Request tokens,Response tokens\n0,20,3\n");
    let mut command = tiny.laneway(words).arg("--policy").arg(&path("mine.lane"));
    if words.starts_with("replay") {
        command = command.arg("--trace").arg(&path("trace.csv"));
    }
    let output = command.output();
    let [out, log] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(!out.is_empty() && !out.contains("warning: "), "{out}");
    let lines = log.lines().filter(|line| line.starts_with("warning: "));
    let lines: Vec<_> = lines.map(str::to_owned).collect();
    assert_eq!(output.status.success(), lines.is_empty() || !words.starts_with("replay"), "{log}");
    lines
}

#[test]
fn a_broken_promise_is_a_warning() {
    for words in [
        "run hi --max-tokens 2",
        "demo --prompt-tokens 20",
        "bench --parts read --read-tokens 8 --repeat 1",
        "replay --json",
    ] {
        let lines = warnings(words, "default\nexpect first_token <= 0.001ms");
        let is_right = |line: &str| line.contains("the policy broke its promise first_token <=");
        assert!(matches!(&lines[..], [line] if is_right(line)), "{words}: {lines:?}");
        assert_eq!(warnings(words, "default\nexpect first_token <= 1000s"), [""; 0], "{words}");
    }
}

#[test]
fn so_is_a_correction() {
    let tiny = Tiny::new();
    let path = |name| tiny.file(name).to_str().unwrap().to_owned();
    // All the requests arrive at once, and the second has a lower priority, so it would be
    // overtaken more often than the guard allows.
    let line = |at| {
        let priority = u8::from(at != 1);
        let lengths = r#""input_length": 1, "output_length": 1"#;
        format!("{{\"timestamp\": 0, \"arrival\": {at}, \"priority\": {priority}, {lengths}}}\n")
    };
    tiny.write("trace.jsonl", (0..1040).map(line).collect::<String>());
    tiny.write("strict.lane", "priority");
    let replay = tiny.laneway("replay --slots 1").arg("--trace").arg(&path("trace.jsonl"));
    let output = replay.arg("--policy").arg(&path("strict.lane")).output();
    let log = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1), "{log}");
    assert!(log.contains("the guard overruled priority"), "{log}");
    assert!(log.contains("once, to keep no_starvation\n"), "{log}");
}
