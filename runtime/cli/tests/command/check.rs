//! `laneway check`.

use std::fs;
use std::process::Command;

/// Runs `laneway check` on `policy`. Returns the exit status, standard output and standard error.
fn check(policy: &str, flags: &str) -> (Option<i32>, String, String) {
    let folder = tempfile::tempdir().unwrap();
    let blind = "read_beside(pause: 150ms)\nreserve_uploads(pictures: false)\n";
    fs::write(folder.path().join("blind.lane"), blind).unwrap();
    fs::write(folder.path().join("typo.lane"), "equal_chunks\nread_besides(pause: 1s)\n").unwrap();
    let promises = "default
        expect longest_pause <= 1ms when prompt_tokens > 4_000_000_000
        expect longest_pause <= 100s when tenant == \"acme\"
        expect first_token <= 1000s
        expect preemptions <= 1000
        expect passed_over <= 1000";
    fs::write(folder.path().join("promises.lane"), promises).unwrap();
    let strict = "default\nexpect first_token <= 1ns when label(\"plan\") == \"paid\"";
    fs::write(folder.path().join("strict.lane"), strict).unwrap();
    let refusing = "wait_limit(1ms)\ndefault\nexpect first_token <= 10s";
    fs::write(folder.path().join("refusing.lane"), refusing).unwrap();
    fs::write(folder.path().join("pause.lane"), "sliced\nexpect longest_pause <= 100ms").unwrap();
    for (name, row) in [("quick.toml", 1e-5), ("slow one.toml", 1e-3)] {
        let device = "[device]\nlayers = [1]\nslots = 7\ncontext = 8192\npool = 32768";
        let profile = format!("version = 1\n{device}\n[seconds]\nlayer = 5e-3\nrow = {row}");
        fs::write(folder.path().join(name), profile).unwrap();
    }
    let mut command = Command::new(env!("CARGO_BIN_EXE_laneway"));
    command.current_dir(&folder).args(["check", policy]).args(shlex::split(flags).unwrap());
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code(), text(output.stdout), text(output.stderr))
}

#[test]
fn a_sound_policy_passes_with_each_rules_count_of_decisions() {
    let (status, out, _) = check("strata", "--cases 20 --seed 7");
    assert_eq!(status, Some(0));
    assert!(out.contains("passed 20 cases") && out.contains("give_way"), "{out}");
    assert!(out.contains("decisions changed"), "{out}");
    assert_eq!(check("strata", "--cases 20 --seed 7").1, out);
    assert_ne!(check("strata", "--cases 20 --seed 8").1, out);
}

#[test]
fn refusals_are_counted_right_under_the_verdict() {
    let by_the_policy = |policy| {
        let (_, out, _) = check(policy, "--cases 20");
        let (_, rest) =
            out.lines().nth(1).and_then(|it| it.split_once("were refused, ")).expect(&out);
        rest.split(' ').next().unwrap().parse::<u64>().unwrap()
    };
    assert!(by_the_policy("refusing.lane") > 10 && by_the_policy("blocking") == 0);
}

#[test]
fn a_promise_that_never_applied_is_marked() {
    let (status, out, _) = check("promises.lane", "--cases 20");
    assert_eq!(status, Some(0), "{out}");
    let table = out.split("\n\n").find(|table| table.starts_with("promise ")).expect(&out);
    let marks: Vec<_> = table.lines().skip(1).map(|row| row.ends_with(" 0  not tested")).collect();
    assert_eq!(marks, [true, false, false, false, false], "{out}");
}

#[test]
fn an_unsound_one_fails_with_the_invariant_and_the_flags_that_replay_it() {
    let (status, out, error) = check("blind.lane", "");
    assert_eq!(status, Some(1));
    assert!(out.contains("upload_fits_ring") && error.contains("upload_fits_ring"), "{out}{error}");
    let flags = error.split_once("; ").unwrap().1.split_once(" replays").unwrap().0;
    assert_eq!(check("blind.lane", flags), (status, out, error));
}

#[test]
fn cases_have_the_labels_that_a_policy_names() {
    let (status, out, error) = check("strict.lane", "");
    assert_eq!(status, Some(1), "{out}");
    assert!(out.contains("plan=paid"), "{out}");
    let flags = error.split_once("; ").unwrap().1.split_once(" replays").unwrap().0;
    assert_eq!(check("strict.lane", flags), (status, out, error));
}

#[test]
fn a_promise_is_judged_at_the_speed_of_the_profile() {
    let (status, out, _) = check("pause.lane", "--profile quick.toml --cases 32");
    assert!(status == Some(0) && out.contains("on profile quick.toml, passed 32"), "{out}");
    let applied = out.lines().find(|line| line.contains("longest_pause")).expect(&out);
    assert!(!applied.ends_with("not tested"), "{out}");

    let (status, out, error) = check("pause.lane", "--profile 'slow one.toml' --cases 32");
    assert!(status == Some(1) && out.contains("paused for") && out.contains("slots 7"), "{out}");
    let flags = error.split_once("; ").unwrap().1.split_once(" replays").unwrap().0;
    assert!(flags.starts_with("--profile 'slow one.toml' --seed"), "{flags}");
    assert_eq!(check("pause.lane", flags), (status, out, error));
}

#[test]
fn nothing_passes_without_being_checked() {
    let refusals = [
        ("typo.lane", "", "typo.lane:2:1"),
        ("missing.lane", "", "missing.lane"),
        ("default", "--cases 0", "--cases"),
        ("default", "--profile missing.toml", "missing.toml"),
    ];
    for (policy, flags, cause) in refusals {
        let (status, out, error) = check(policy, flags);
        assert!(status != Some(0) && out.is_empty() && error.contains(cause), "{out}{error}");
    }
}
