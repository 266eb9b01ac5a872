//! The name of the running program. It is not `laneway` when a user's own `main` runs the commands.

use std::env;
use std::path::Path;

use clap::Command;

/// The name that the help is written with.
const USUAL: &str = "laneway";

/// The file name that the program was started by, for messages that suggest a command.
pub fn name() -> String {
    let path = env::args_os().next().unwrap_or_default();
    let name = Path::new(&path).file_name().map_or(USUAL.into(), |name| name.to_string_lossy());
    name.strip_suffix(env::consts::EXE_SUFFIX).unwrap_or(&name).to_owned()
}

/// Puts `name` in the examples of `command` and its subcommands. Clap does so for the usage lines.
pub fn rename(mut command: Command, name: &str) -> Command {
    if let Some(examples) = command.get_after_help().map(ToString::to_string) {
        command = command.after_help(examples.replace(&format!(" {USUAL} "), &format!(" {name} ")));
    }
    command.mut_subcommands(|subcommand| rename(subcommand, name))
}
