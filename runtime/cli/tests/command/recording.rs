//! `laneway serve --record` writes a trace that `laneway simulate` replays, however the server ends.

use std::fs;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::served::{Server, endless, eventually};
use crate::tiny::Tiny;

const FILE: &str = "traffic.jsonl";

fn record(tiny: &Tiny) -> String {
    format!("--record {}", tiny.file(FILE).display())
}

/// A server that has answered the same long prompt twice.
fn after_two_requests(tiny: &Tiny) -> Server {
    let server = Server::start(tiny, &record(tiny));
    let body = json!({"prompt": "secret".repeat(100), "max_tokens": 4, "ignore_eos": true});
    (0..2).for_each(|_| assert_eq!(server.complete("", body.clone()).0, 200));
    server
}

fn simulate(trace: &Path) -> Value {
    let mut command = Command::new(env!("CARGO_BIN_EXE_laneway"));
    command.args(["simulate", "--policy", "default", "--json", "--trace"]).arg(trace);
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice::<Value>(&output.stdout).unwrap()
}

#[test]
fn after_a_drain_it_replays_with_its_shared_prefixes_and_without_its_text() {
    let tiny = Tiny::new();
    let server = after_two_requests(&tiny);
    server.signal(Signal::TERM);
    assert_eq!(server.ends().0, Some(0));
    let figures = simulate(&tiny.file(FILE));
    assert_eq!([&figures["finished"], &figures["output_tokens"]], [2, 8], "{figures}");
    assert!(figures["cached_tokens"].as_u64() >= Some(512), "{figures}");
    let text = fs::read_to_string(tiny.file(FILE)).unwrap();
    assert!(!text.contains("secret") && !text.contains("115,101,99"), "{text}");
    assert_eq!(fs::metadata(tiny.file(FILE)).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_profile_is_fitted_to_it_with_no_model() {
    let tiny = Tiny::new();
    let server = after_two_requests(&tiny);
    server.signal(Signal::TERM);
    assert_eq!(server.ends().0, Some(0));
    tiny.write("plain.jsonl", r#"{"timestamp": 0, "input_length": 1, "output_length": 1}"#);
    let laneway = |words: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_laneway"));
        let output = command.args(words.split(' ')).current_dir(tiny.path()).output().unwrap();
        (output.status.success(), String::from_utf8(output.stderr).unwrap())
    };
    assert_eq!(laneway("calibrate --recording traffic.jsonl -o live.toml"), (true, String::new()));
    let profile = fs::read_to_string(tiny.file("live.toml")).unwrap();
    assert!(profile.contains("steps of the recording traffic.jsonl"), "{profile}");
    assert!(profile.contains("lanes = \"shared\""), "{profile}");
    assert!(laneway("simulate --trace traffic.jsonl --profile live.toml").0);
    for (flags, cause) in [
        ("traffic.jsonl -o traffic.jsonl", "would be overwritten"),
        ("traffic.jsonl --slots 2", "cannot be used with"),
        ("plain.jsonl", "plain.jsonl describes no machine"),
    ] {
        let (succeeded, errors) = laneway(&format!("calibrate --recording {flags}"));
        assert!(!succeeded && errors.contains(cause), "{errors}");
    }
}

#[test]
fn after_a_kill_it_has_the_requests_that_had_ended() {
    let tiny = Tiny::new();
    let server = after_two_requests(&tiny);
    eventually(|| fs::read_to_string(tiny.file(FILE)).unwrap().lines().count() == 3);
    drop(server);
    assert_eq!(simulate(&tiny.file(FILE))["finished"], 2);
}

#[test]
fn after_an_abort_it_also_has_the_requests_that_were_live() {
    let tiny = Tiny::with_long_context();
    let server = after_two_requests(&tiny);
    let mut body = endless(true);
    body["max_tokens"] = 30_000.into();
    let mut live = server.post("", &body, "");
    // A stream's status comes with its first token, so the request is then in the engine.
    live.read_exact(&mut [0]).unwrap();
    server.signal(Signal::TERM);
    server.logs("Draining");
    server.signal(Signal::TERM);
    assert_eq!(server.ends().0, Some(1));
    assert_eq!(simulate(&tiny.file(FILE))["finished"], 3);
}

#[test]
fn a_file_is_never_overwritten_or_shared_and_a_failed_start_leaves_it_usable() {
    let tiny = Tiny::new();
    let serve = |flags: &str| tiny.laneway(&format!("serve --port 0 {} {flags}", record(&tiny)));
    tiny.write(FILE, "last week");
    serve("").fails_with(&[FILE, "already exists"]);
    assert_eq!(fs::read(tiny.file(FILE)).unwrap(), b"last week");

    fs::remove_file(tiny.file(FILE)).unwrap();
    serve("--context 5000").fails_with(&["--context"]);
    let _first = Server::start(&tiny, &record(&tiny));
    serve("").fails_with(&[FILE, "another server"]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_reported_at_once_and_stops_no_request() {
    let server = Server::start(&Tiny::new(), "--record /dev/full");
    server.logs("the recording ends here: No space left");
    assert_eq!(server.complete("", json!({"prompt": "a", "max_tokens": 1})).0, 200);
    server.signal(Signal::TERM);
    let (status, log) = server.ends();
    assert!(status == Some(1) && log.last().unwrap().contains("cut short"), "{log:#?}");
}
