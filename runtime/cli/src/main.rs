//! The `laneway` command. Each subcommand is a module with its `Args` and its `run`.
//!
//! Results go to standard output, and everything else to standard error.

mod backend;
mod bars;
mod bench;
mod calibrate;
mod cast;
mod check;
mod demo;
mod devices;
#[cfg(test)]
mod examples;
mod experts;
mod measure;
mod model;
mod numbers;
mod output;
mod perplexity;
mod pictures;
mod plan;
mod prompt;
mod remedy;
mod replay;
mod run;
#[cfg(unix)]
mod serve;
mod show;
mod simulate;
mod table;
mod traffic;
mod warnings;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

/// Runs language models with a scheduler that you program.
#[derive(Parser)]
#[command(name = "laneway", version)]
#[command(after_help = "Examples:
  laneway demo
  laneway run 'Why is the sky blue?'
  laneway check mine.lane")]
enum Command {
    /// Stream a model's answer to one prompt
    Run(run::Args),
    /// Serve a model behind OpenAI's API
    #[cfg(unix)]
    Serve(serve::Args),
    /// Watch a long prompt arrive beside four live streams, under one policy after another
    Demo(demo::Args),
    /// Measure reading, decoding, how long a read stalls other streams, and a cached second turn
    Bench(bench::Args),
    /// Measure how well a model predicts a text, as llama-perplexity does
    Perplexity(perplexity::Args),
    /// Print a preset, to start a policy of your own from
    Show(show::Args),
    /// Show how a policy would cut a prompt, and which rules had a say
    Plan(plan::Args),
    /// Try a policy on generated devices and workloads, and show the smallest that it fails
    Check(check::Args),
    /// Replay traffic under some policies on a simulated machine, and compare them
    Simulate(simulate::Args),
    /// Measure a model on a device, and write a profile for `simulate`
    Calibrate(calibrate::Args),
    /// Replay traffic on a real model, and report as `simulate` does
    Replay(replay::Args),
    /// List the devices that this build can run on, and test them
    Devices(devices::Args),
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Run(args) => run::run(args),
        #[cfg(unix)]
        Command::Serve(args) => serve::run(args),
        Command::Demo(args) => demo::run(args),
        Command::Bench(args) => bench::run(args),
        Command::Perplexity(args) => perplexity::run(args),
        Command::Show(args) => show::run(args),
        Command::Plan(args) => plan::run(args),
        Command::Check(args) => check::run(args),
        Command::Simulate(args) => simulate::run(args),
        Command::Calibrate(args) => calibrate::run(args),
        Command::Replay(args) => replay::run(args),
        Command::Devices(args) => devices::run(args),
    };
    match result {
        Err(error) if !is_closed_pipe(&error) => {
            // If standard error is closed too, the status is all that is left to say.
            let _ = writeln!(io::stderr(), "error: {}{}", explain(&error), remedy::of(&error));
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
