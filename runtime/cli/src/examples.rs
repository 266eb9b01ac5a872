//! Tests that every command line shown in the help or the manual parses.

use std::fs;
use std::path::Path;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};

use crate::Command;

/// The words of each `laneway` command in a shell script, without pipes, redirections or prefixes.
fn commands(script: &str) -> Vec<Vec<String>> {
    let is_laneway = |word: &String| word == "laneway" || word.ends_with("/laneway");
    let is_operator =
        |word: &String| word.starts_with(['|', '<', '>', '&', ';']) || word.starts_with("2>");
    let mut commands = Vec::new();
    for line in script.replace("\\\n", " ").lines().filter(|line| line.contains("laneway ")) {
        let words = shlex::split(line).unwrap_or_else(|| panic!("a quote is open in: {line}"));
        for words in words.split(is_operator) {
            // In these commands, `laneway` is the name of a crate or a folder.
            if !words.iter().any(|word| ["cargo", "git", "cd"].contains(&&**word)) {
                commands.extend(words.iter().position(is_laneway).map(|at| words[at..].to_vec()));
            }
        }
    }
    commands
}

/// The shell code in a Markdown page: its `sh` blocks, and the `$` lines of its `console` blocks.
fn scripts(page: &str) -> String {
    let fences = page.split("```").skip(1).step_by(2).filter_map(|fence| fence.split_once('\n'));
    let script = |(kind, body): (&str, &str)| match kind {
        "sh" => body.to_owned(),
        "console" => {
            let body = body.replace("\\\n", " ");
            body.split_inclusive('\n').filter_map(|line| line.strip_prefix("$ ")).collect()
        }
        _ => String::new(),
    };
    fences.map(script).collect()
}

/// The parse error of each command that doesn't parse.
fn mistakes(commands: &[Vec<String>]) -> Vec<String> {
    let mistake = |words: &Vec<String>| {
        let error = Command::try_parse_from(words).err()?;
        let is_answer = matches!(error.kind(), ErrorKind::DisplayHelp | ErrorKind::DisplayVersion);
        (!is_answer).then(|| format!("{}\n{error}", words.join(" ")))
    };
    commands.iter().filter_map(mistake).collect()
}

#[test]
fn each_subcommand_has_an_example_of_itself_in_its_help() {
    let laneway = Command::command();
    laneway.clone().debug_assert();
    for command in laneway.get_subcommands().chain([&laneway]) {
        let (name, help) = (command.get_name(), command.clone().render_long_help().to_string());
        let examples = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let examples = commands(&examples);
        let is_its_own = |words: &Vec<String>| words[..2].iter().any(|word| word == name);
        assert!(help.contains("Example") && examples.iter().any(is_its_own), "{name} has none");
        assert_eq!(mistakes(&examples), [""; 0]);
    }
}

#[test]
fn each_command_in_the_manual_parses() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let listed = |folder| fs::read_dir(root.join(folder)).unwrap().map(|it| it.unwrap().path());
    let files = [".", "docs", "docs/guides"].into_iter().flat_map(listed);
    let pages = files.filter(|file| file.extension().is_some_and(|ending| ending == "md"));
    let scripts: String = pages.map(|page| scripts(&fs::read_to_string(page).unwrap())).collect();
    let commands = commands(&scripts);
    assert!(commands.len() > 30, "only {commands:?}");
    assert_eq!(mistakes(&commands), [""; 0]);
}

#[test]
fn a_wrong_command_is_noticed_however_it_is_shown() {
    let page = "laneway's prose
```sh
KEY=1 time target/release/laneway run 'a b' \\
    --max-tokens 0 < in.txt  # a value out of range
cargo bench -p laneway --bench driver
laneway devices | head && laneway plan
```
```console
$ laneway check --frob
laneway said this
```";
    let commands = commands(&scripts(page));
    assert_eq!((commands.len(), mistakes(&commands).len()), (4, 3), "{commands:?}");
}
