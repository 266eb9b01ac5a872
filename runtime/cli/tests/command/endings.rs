//! Every subcommand shows progress on a terminal, and ends cleanly on Ctrl-C or a closed pipe.
//!
//! The terminal comes from util-linux's `script`.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::process::{Child, Command, Stdio};

use crate::tiny::Tiny;

const LANEWAY: &str = env!("CARGO_BIN_EXE_laneway");
const TINY: &str = "--model . --device cpu --threads 1";

/// The exit status that a shell reports for a process ended by SIGINT.
const INTERRUPTED: i32 = 130;

/// Commands that would take many seconds, and the progress that each shows.
const LONG: [(&str, &str); 11] = [
    ("run hi --policy slow.lane --slots 2 TINY", "Reading the prompt"),
    ("chat --policy slow.lane --slots 2 TINY <slow.csv", "Reading the prompt"),
    ("demo --prompt-tokens 20 --policy slow.lane TINY", "Reading the prompt alone"),
    ("bench --parts read --read-tokens 8 --repeat 100000000 TINY", "of 100000000"),
    ("perplexity long.txt --window 4 TINY", " windows"),
    ("check default --cases 100000000", "/100,000,000 cases"),
    ("simulate --generate 50000 --timeline kept.svg", "/50,000 requests"),
    ("capacity --generate 50000 --first-token-target 1s --plot kept.svg", "Searching"),
    ("calibrate --random-weights -m big.json --device cpu --threads 1 -o kept.toml", "Timing"),
    ("replay --trace slow.csv --timeline kept.svg TINY", "1/2 requests"),
    ("devices --test --device cpu", "Testing cpu"),
];

/// Commands that print a result at once. `serve` is left out, because it prints no result.
const SHORT: [&str; 14] = [
    "run hi --max-tokens 2 TINY",
    "chat --max-tokens 8 TINY",
    "demo --prompt-tokens 20 TINY",
    "bench --parts read --read-tokens 8 --repeat 1 TINY",
    "perplexity slow.csv --window 4 --windows 1 TINY",
    "show default",
    "plan --tokens 9",
    "check default --cases 1",
    "simulate --generate 1",
    "capacity --generate 20 --first-token-target 20ms --attainment 80%",
    "profile --model . --device-rates flops=9T,bandwidth=1TB/s,memory=8GB",
    "calibrate --longest-read 0.001 --slots 2 TINY",
    "replay --trace slow.csv --rate-scale 1000000 TINY",
    "devices",
];

/// A tiny model, with the files that the commands above name.
fn folder() -> Tiny {
    let tiny = Tiny::new();
    tiny.write("slow.lane", "gather(10s)");
    tiny.write("slow.csv", "Timestamp,Request tokens,Response tokens\n0,20,3\n1000,20,3\n");
    tiny.write("long.txt", "a b ".repeat(20_000));
    tiny.write("kept.svg", "old");
    tiny.write("kept.toml", "old");
    tiny.write(
        "big.json",
        r#"{"model_type": "llama", "vocab_size": 99, "num_hidden_layers": 4, "hidden_size": 256,
        "intermediate_size": 256, "num_attention_heads": 4, "max_position_embeddings": 65536}"#,
    );
    tiny
}

fn files(tiny: &Tiny) -> BTreeSet<std::ffi::OsString> {
    fs::read_dir(tiny.path()).unwrap().map(|entry| entry.unwrap().file_name()).collect()
}

/// A command whose standard error is a terminal, and whose standard output is the file `out`.
struct Terminal {
    script: Child,
    screen: Vec<u8>,
}

impl Terminal {
    fn run(tiny: &Tiny, words: &str) -> Self {
        // Reset SIGINT to its default, because tests run in the background inherit it as ignored.
        let words = words.replace("TINY", TINY);
        let line = format!("exec env --default-signal=INT \"$LANEWAY\" {words} >out");
        let mut script = Command::new("script");
        script.args(["--quiet", "--return", "--command", &line, "/dev/null"]);
        script.envs([
            ("LANEWAY", LANEWAY),
            ("TERM", "xterm"),
            ("SHELL", "/bin/sh"),
            ("NO_COLOR", "1"),
        ]);
        script.current_dir(tiny.path()).stdin(Stdio::piped()).stdout(Stdio::piped());
        Self { script: script.spawn().unwrap(), screen: Vec::new() }
    }

    #[track_caller]
    fn shows(mut self, text: &str) -> Self {
        while !String::from_utf8_lossy(&self.screen).contains(text) {
            let mut bytes = [0; 4096];
            let count = self.script.stdout.as_mut().unwrap().read(&mut bytes).unwrap();
            assert!(count > 0, "no {text:?} in {}", String::from_utf8_lossy(&self.screen));
            self.screen.extend(&bytes[..count]);
        }
        self
    }

    /// Presses Ctrl-C, checks that no error is printed, and returns the exit status.
    fn interrupt(mut self) -> i32 {
        self.script.stdin.as_mut().unwrap().write_all(b"\x03").unwrap();
        self.script.stdout.as_mut().unwrap().read_to_end(&mut self.screen).unwrap();
        let screen = String::from_utf8_lossy(&self.screen);
        let hides_cursor = screen.contains("\x1b[?25l");
        assert!(
            !screen.contains("error") && !screen.contains("panic") && !hides_cursor,
            "{screen}"
        );
        self.script.wait().unwrap().code().unwrap()
    }
}

#[test]
fn no_subcommand_is_left_out_here() {
    let help =
        String::from_utf8(Command::new(LANEWAY).arg("--help").output().unwrap().stdout).unwrap();
    let listed = help.split_once("Commands:\n").unwrap().1.lines().take_while(|it| !it.is_empty());
    let name = |line: &str| line.split_whitespace().next().unwrap().to_owned();
    let all: BTreeSet<_> = listed.filter(|line| !line.starts_with("   ")).map(name).collect();
    let long =
        LONG.iter().map(|(words, _)| *words).chain(["show", "plan", "profile", "serve", "help"]);
    assert_eq!(all, long.map(name).collect());
    assert_eq!(all, SHORT.into_iter().chain(["serve", "help"]).map(name).collect());
}

#[test]
fn long_work_shows_progress_and_ctrl_c_leaves_no_trace_of_it() {
    let tiny = folder();
    tiny.write("out", "");
    let before = files(&tiny);
    for (words, progress) in LONG {
        assert_eq!(Terminal::run(&tiny, words).shows(progress).interrupt(), INTERRUPTED, "{words}");
        let left =
            ["out", "kept.svg", "kept.toml"].map(|it| fs::read_to_string(tiny.file(it)).unwrap());
        assert_eq!(left, ["", "old", "old"], "{words}");
        assert_eq!(files(&tiny), before, "{words}");
    }
}

#[test]
fn ctrl_c_ends_a_plan_that_waits_for_its_policy() {
    let tiny = folder();
    assert!(Command::new("mkfifo").arg(tiny.file("pipe")).status().unwrap().success());
    let terminal = Terminal::run(&tiny, "plan --tokens 9 --policy pipe");
    let _opened_by_both = File::create(tiny.file("pipe")).unwrap();
    assert_eq!(terminal.interrupt(), INTERRUPTED);
}

#[test]
fn ctrl_c_drains_a_server() {
    let tiny = folder();
    assert_eq!(Terminal::run(&tiny, "serve --port 0 TINY").shows("Listening").interrupt(), 0);
    assert_eq!(fs::read(tiny.file("out")).unwrap(), b"");
}

#[test]
fn a_recording_that_is_cut_short_still_replays() {
    let tiny = folder();
    let terminal = Terminal::run(&tiny, "replay --trace slow.csv --record real.jsonl TINY");
    assert_eq!(terminal.shows("1/2 requests").interrupt(), INTERRUPTED);
    let again = command(&tiny, "simulate --trace real.jsonl --json").output().unwrap();
    let figures: serde_json::Value = serde_json::from_slice(&again.stdout).unwrap();
    assert_eq!((&figures["finished"], &figures["output_tokens"]), (&1.into(), &3.into()));
}

fn command(tiny: &Tiny, words: &str) -> Command {
    let mut command = Command::new(LANEWAY);
    command.args(words.replace("TINY", TINY).split_whitespace()).current_dir(tiny.path());
    // Only `chat` reads its input, and any lines will do for it.
    command.stdin(File::open(tiny.file("slow.csv")).unwrap());
    command
}

fn closed_pipe() -> io::PipeWriter {
    io::pipe().unwrap().1
}

#[test]
fn a_closed_pipe_is_no_error() {
    let tiny = folder();
    for words in SHORT {
        let output = command(&tiny, words).stdout(closed_pipe()).output().unwrap();
        let log = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && !log.contains("error"), "{words}: {log}");

        let output = command(&tiny, words).stderr(closed_pipe()).output().unwrap();
        assert!(output.status.success() && !output.stdout.is_empty(), "{words}: {output:?}");
    }
}

#[test]
fn nor_does_it_hide_a_failure() {
    let tiny = folder();
    tiny.write("rash.lane", "default\nexpect first_token <= 1ns");
    for words in ["check rash.lane", "simulate --generate 1 --policy rash.lane"] {
        let status = command(&tiny, words).stdout(closed_pipe()).stderr(closed_pipe()).status();
        assert_eq!(status.unwrap().code(), Some(1), "{words}");
    }
}
