//! `laneway check`: property-tests a policy on generated devices and workloads.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use laneway::policies::{Registry, Source};
use laneway_testkit::{Check, CheckError};

use crate::{bars, output};

#[derive(clap::Args)]
#[command(after_help = "The status is 1 if the policy fails.

Examples:
  laneway check mine.lane
  laneway check default --cases 10000 --seed 7")]
pub struct Args {
    /// A preset's name, or the path of a policy's file
    policy: PathBuf,
    /// How many cases to run
    #[arg(long, value_name = "N", default_value_t = Check::CASES)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    cases: u64,
    /// The first case's seed; the others count up from it
    #[arg(long, value_name = "S", default_value_t = 0)]
    seed: u64,
}

pub fn run(args: Args, registry: &Registry) -> Result<()> {
    let source = Source::open(&args.policy)?;
    registry.build(&source)?;
    let name = source.name();
    let policy = || registry.build(&source).expect("the same text builds the same policy");
    let bar = bars::counting("Checking", args.cases, "cases");
    let check = Check::new(policy).cases(args.cases).seed(args.seed);
    let outcome = check.adapt(|_| bar.inc(1)).run();
    drop(bar);
    match outcome {
        Ok(summary) => output::conclude(format_args!("{name} {summary}\n"), Ok(())),
        Err(CheckError::Broken(found)) => {
            let (broken, seed) = (found.violation.name(), found.seed);
            let failure = anyhow!("{name} fails {broken}; --seed {seed} --cases 1 replays that");
            output::conclude(format_args!("{name} {found}\n"), Err(failure))
        }
        Err(error) => Err(error.into()),
    }
}
