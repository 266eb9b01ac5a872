//! The `laneway` command. Each subcommand is a module with its `Args` and its `run`.
//!
//! Results go to standard output, and everything else to standard error.

mod bars;
mod bench;
mod demo;
mod measure;
mod model;
mod prompt;
mod run;
mod table;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

/// Runs language models with a scheduler that you program.
#[derive(Parser)]
#[command(name = "laneway", version)]
enum Command {
    /// Stream a model's answer to one prompt
    Run(run::Args),
    /// Watch a long prompt arrive beside four live streams, under two policies
    Demo(demo::Args),
    /// Measure reading, decoding, and how long a read stalls the streams beside it
    Bench(bench::Args),
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Run(args) => run::run(args),
        Command::Demo(args) => demo::run(args),
        Command::Bench(args) => bench::run(args),
    };
    match result {
        Err(error) if !is_closed_pipe(&error) => {
            // If standard error is closed too, the status is all that is left to say.
            let _ = writeln!(io::stderr(), "error: {}", explain(&error));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

/// Whoever read our output has seen enough, as `head` does.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// The error and its causes, without those that it already quotes.
fn explain(error: &anyhow::Error) -> String {
    let causes = error.chain().skip(1).map(ToString::to_string);
    causes.fold(error.to_string(), |line, cause| {
        if line.contains(&cause) { line } else { format!("{line}: {cause}") }
    })
}
