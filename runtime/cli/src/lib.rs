//! The `laneway` command as a library, so that a program with rules of its own has every
//! subcommand: `check`, `simulate`, `capacity`, `serve` and the rest.
//!
//! ```no_run
//! use laneway::policies::{Registry, order_by};
//! use laneway::{Job, View};
//!
//! fn main() -> std::process::ExitCode {
//!     let registry = Registry::default().rule("longest_first", |_| {
//!         Ok(order_by(|_: &View, job: &Job| -f64::from(job.prompt.0)))
//!     });
//!     laneway_cli::main(registry)
//! }
//! ```

// Each subcommand is a module with its `Args` and its `run`. One that takes a policy builds it with
// the `Registry` that it is given, since `Source::build` knows only the built-in rules.

mod backend;
mod bars;
mod bench;
mod calibrate;
mod capacity;
mod chat;
mod check;
mod demo;
mod devices;
#[cfg(test)]
mod examples;
mod experts;
mod hint;
mod measure;
mod model;
mod numbers;
mod output;
mod perplexity;
mod pictures;
mod plan;
mod profile;
mod program;
mod prompt;
mod replay;
mod run;
mod sampling;
mod screen;
#[cfg(unix)]
mod serve;
mod show;
mod simulate;
mod spool;
mod stderr;
mod table;
mod traffic;
mod warnings;

use std::io;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};
use laneway::policies::Registry;

/// Runs language models with a scheduler that you program.
#[derive(Parser)]
#[command(name = "laneway", version)]
#[command(after_help = "Examples:
  laneway demo
  laneway chat
  laneway run 'Why is the sky blue?'
  laneway check mine.lane")]
enum Command {
    /// Run a model on one prompt, and stream its answer
    Run(run::Args),
    /// Talk with a model in the terminal
    Chat(chat::Args),
    /// Serve a model over OpenAI's and Anthropic's APIs
    #[cfg(unix)]
    Serve(serve::Args),
    /// Watch a long prompt arrive while four streams decode, once under each policy
    Demo(demo::Args),
    /// Measure prefill, decoding, how long a prompt stalls other streams, and the caches
    Bench(bench::Args),
    /// Measure how well a model predicts a text, as llama-perplexity does
    Perplexity(perplexity::Args),
    /// Print a preset policy or a built-in profile, as a starting point for your own
    Show(show::Args),
    /// Show how a policy would cut a prompt into chunks, and which rules decided that
    Plan(plan::Args),
    /// Property-test a policy on generated devices and workloads, and show a small failing case
    Check(check::Args),
    /// Replay traffic on a simulated machine under one or more policies, and compare them
    Simulate(simulate::Args),
    /// Find the highest rate of traffic that meets its targets on a simulated machine
    Capacity(capacity::Args),
    /// Measure a model on a device, and write a profile for `simulate`
    Calibrate(calibrate::Args),
    /// Estimate a profile for a card that you don't have, from its data sheet
    Profile(profile::Args),
    /// Replay traffic on a real model, and report the same figures as `simulate`
    Replay(replay::Args),
    /// List the devices that this build can run on, and test them
    Devices(devices::Args),
}

/// Runs the subcommand on the process's command line, and returns the status to exit with. Any
/// policy that the subcommand loads or reloads can use the rules in `registry`.
///
/// Results go to standard output, and everything else to standard error. The help names the program
/// as it was started. After printing the help or a mistake in the flags, this exits the process.
///
/// Call it once from a plain `fn main`, before starting any thread or async runtime: `serve` tunes
/// the allocator, handles signals and starts a runtime of its own.
pub fn main(registry: Registry) -> ExitCode {
    let matches = program::rename(Command::command(), &program::name()).get_matches();
    let result = match Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()) {
        Command::Run(args) => run::run(args, &registry),
        Command::Chat(args) => chat::run(args, &registry),
        #[cfg(unix)]
        Command::Serve(args) => serve::run(args, &registry),
        Command::Demo(args) => demo::run(args, &registry),
        Command::Bench(args) => bench::run(args, &registry),
        Command::Perplexity(args) => perplexity::run(args),
        Command::Show(args) => show::run(args),
        Command::Plan(args) => plan::run(args, &registry),
        Command::Check(args) => check::run(args, &registry),
        Command::Simulate(args) => simulate::run(args, &registry),
        Command::Capacity(args) => capacity::run(args, &registry),
        Command::Calibrate(args) => calibrate::run(args),
        Command::Profile(args) => profile::run(args),
        Command::Replay(args) => replay::run(args, &registry),
        Command::Devices(args) => devices::run(args),
    };
    let status = match result {
        Err(error) if !is_closed_pipe(&error) => {
            bars::note(format_args!("error: {}{}", explain(&error), hint::of(&error)));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    };
    stderr::Stderr::finish();
    status
}

/// Whether the reader of our output has closed it, as `head` does. That is not a failure.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Joins the error and its causes into one line, skipping causes that it already quotes.
fn explain(error: &anyhow::Error) -> String {
    let causes = error.chain().skip(1).map(ToString::to_string);
    causes.fold(error.to_string(), |line, cause| {
        if line.contains(&cause) { line } else { format!("{line}: {cause}") }
    })
}
