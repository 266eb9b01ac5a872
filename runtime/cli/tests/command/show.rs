//! `laneway show`.

use std::fs;
use std::path::Path;
use std::process::Command;

use laneway::policies::PRESETS;
use laneway_testkit::sim::Profile;

/// Runs `laneway` with `words`. Returns its standard output, or its standard error if it fails.
fn laneway(words: &str) -> Result<String, String> {
    let output = Command::new(env!("CARGO_BIN_EXE_laneway")).args(words.split(' ')).output();
    let (output, text) = (output.unwrap(), |bytes| String::from_utf8(bytes).unwrap());
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

fn file(path: &str) -> Result<String, String> {
    Ok(fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)).unwrap())
}

#[test]
fn each_profile_is_printed_as_its_file_is_written() {
    for name in Profile::names() {
        let written = file(&format!("backends/sim/profiles/{name}.toml"));
        assert_eq!(laneway(&format!("show --profile {name}")), written);
        assert_eq!(laneway(&format!("show {name}")) == written, name != "default");
    }
    assert_eq!(laneway("show default"), file("policies/presets/default.lane"));
}

#[test]
fn with_no_name_both_kinds_are_listed() {
    let list = laneway("show").unwrap();
    let (presets, profiles) = list.split_once("\n\n").unwrap();
    let about = |list: &str, name| {
        let line = list.lines().find_map(|line| line.strip_prefix(&format!("  {name} ")));
        line.expect(name).trim().to_owned()
    };
    assert!(PRESETS.iter().all(|name| about(presets, *name).len() > 20), "{presets}");
    for name in Profile::names() {
        assert_eq!(about(profiles, name), Profile::load(name).unwrap().about());
    }
}

#[test]
fn help_and_errors_name_every_profile() {
    let helps = ["show", "check", "simulate"].map(|it| laneway(&format!("{it} --help")).unwrap());
    let errors = ["show nothing", "show --profile fair"].map(|words| laneway(words).unwrap_err());
    for text in helps.iter().chain(&errors) {
        // The help may break a line at any hyphen.
        let text = String::from_iter(text.split_whitespace());
        assert!(Profile::names().all(|name| text.contains(name)), "{text}");
    }
}
