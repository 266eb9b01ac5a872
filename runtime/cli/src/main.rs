//! The `laneway` command, with the built-in rules.

use std::process::ExitCode;

use laneway::policies::Registry;

fn main() -> ExitCode {
    laneway_cli::main(Registry::default())
}
