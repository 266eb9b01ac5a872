//! The example's rule works in each subcommand that takes a policy.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

/// A folder with the example's policy, and a trace in which one tenant sends prompts in pairs.
fn folder() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("mine.lane"), include_str!("../mine.lane")).unwrap();
    let row = |nth: u32| {
        let at = nth / 2 * 5000 + nth;
        format!(
            "{}\n",
            json!({"timestamp": at, "tenant": "a", "input_length": 6000, "output_length": 60})
        )
    };
    fs::write(folder.path().join("pairs.jsonl"), String::from_iter((0..24).map(row))).unwrap();
    folder
}

fn command(folder: &TempDir, words: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_own-command"));
    command.current_dir(folder).args(words.split_whitespace());
    command
}

/// The standard output of a command that must succeed.
fn output(words: &str) -> String {
    let output = command(&folder(), words).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// What a subcommand reports under `default`, and under the example's policy.
fn compare(words: &str) -> [Value; 2] {
    let words = format!("{words} --policy default --policy mine.lane --trace pairs.jsonl --json");
    serde_json::from_str(&output(&words)).unwrap()
}

#[test]
fn the_help_names_the_program() {
    for words in ["--help", "check --help", "help simulate"] {
        let help = output(words);
        assert!(help.contains("Usage: own-command") && help.contains("\n  own-command "), "{help}");
        assert!(!help.contains("laneway "), "{help}");
    }
}

#[test]
fn check_counts_the_rules_decisions() {
    let report = output("check mine.lane --cases 40 --profile two-cards");
    let row = report.lines().find(|line| line.contains("mine.lane:2")).expect(&report);
    assert!(row.rsplit(' ').next().unwrap().parse::<u64>().expect(row) > 0);
}

#[test]
fn plan_takes_the_policy() {
    assert!(output("plan --policy mine.lane --tokens 20036").starts_with("20,036 = "));
}

#[test]
fn simulate_shows_the_second_of_each_pair_waiting() {
    let [usual, mine] = compare("simulate").map(|it| it["first_token"]["mean"].as_f64().unwrap());
    assert!(mine > 3.0 * usual, "{mine} and {usual}");
}

#[test]
fn capacity_is_lower_for_a_tenant_that_the_rule_holds_back() {
    let found = compare("capacity --first-token-target 800ms");
    let [usual, mine] = found.each_ref().map(|it| it["requests_per_second"].as_f64());
    assert!(usual.zip(mine).is_some_and(|(usual, mine)| mine < usual / 2.0), "{found:?}");
}

#[cfg(unix)]
#[test]
fn serve_loads_the_rule_and_reloads_it() {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpStream;
    use std::process::Stdio;

    use rustix::process::{Pid, Signal, kill_process};

    let folder = folder();
    laneway_suite::tiny::save_chat_model(folder.path());
    let mut serve =
        command(&folder, "serve . --port 0 --device cpu --threads 1 --policy mine.lane");
    let mut server = scopeguard::guard(serve.stderr(Stdio::piped()).spawn().unwrap(), |mut it| {
        it.kill().and_then(|()| it.wait()).unwrap();
    });
    let mut log = BufReader::new(server.stderr.take().unwrap()).lines().map(Result::unwrap);
    let mut logged = |words: &str| log.find(|line| line.contains(words)).expect(words);
    let address = logged("Listening on http://").rsplit('/').next().unwrap().to_owned();

    for (text, words) in [
        ("tenant_tokens(most: 5)\nfair", "Reloaded the policy"),
        ("tenant_tokens(most: 5s)", "the old policy stays"),
    ] {
        fs::write(folder.path().join("mine.lane"), text).unwrap();
        kill_process(Pid::from_child(&server), Signal::HUP).unwrap();
        let line = logged(" policy ");
        assert!(line.contains(words), "{line}");
    }
    let body = json!({"prompt": "a", "max_tokens": 3, "ignore_eos": true}).to_string();
    let (mut stream, length) = (TcpStream::connect(address).unwrap(), body.len());
    write!(stream, "POST /v1/completions HTTP/1.0\r\ncontent-length: {length}\r\n\r\n{body}")
        .unwrap();
    let reply = std::io::read_to_string(stream).unwrap();
    assert!(reply.contains(r#""completion_tokens":3"#), "{reply}");
}
