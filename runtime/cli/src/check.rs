//! `laneway check`: property-tests a policy on generated workloads, and on generated devices or
//! the machine of a profile.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use laneway::policies::{Registry, Source};
use laneway_testkit::{Check, CheckError};

use crate::profile::{self, Machine};
use crate::{bars, output};

#[derive(clap::Args)]
#[command(after_help = "The status is 1 if the policy fails.

Examples:
  laneway check mine.lane
  laneway check mine.lane --profile two-cards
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
    #[arg(long, value_name = "NAME|FILE")]
    #[arg(help = profile::help("Run every case on this machine, instead of on generated devices"))]
    profile: Option<PathBuf>,
}

pub fn run(args: Args, registry: &Registry) -> Result<()> {
    let source = Source::open(&args.policy)?;
    registry.build(&source)?;
    let machine = args.profile.as_deref().map(Machine::open).transpose()?;
    let name = source.name();
    let subject = machine.as_ref().map_or(name.into(), |it| format!("{name}, {},", it.heading));
    let policy = || registry.build(&source).expect("the same text builds the same policy");
    let bar = bars::counting("Checking", args.cases, "cases");
    let check = Check::new(policy).cases(args.cases).seed(args.seed);
    let check = machine.into_iter().fold(check, |check, machine| check.profile(machine.profile));
    let outcome = check.adapt(|_| bar.inc(1)).run();
    drop(bar);
    match outcome {
        Ok(summary) => output::conclude(format_args!("{subject} {summary}\n"), Ok(())),
        Err(CheckError::Broken(found)) => {
            let flags = replay_flags(args.profile.as_deref(), found.seed);
            let failure = anyhow!("{name} fails {}; {flags} replays that", found.violation.name());
            output::conclude(format_args!("{subject} {found}\n"), Err(failure))
        }
        Err(error) => Err(error.into()),
    }
}

/// The flags that run the case of this `seed` alone, as they are typed in a shell.
fn replay_flags(profile: Option<&Path>, seed: u64) -> String {
    let flags = format!("--seed {seed} --cases 1");
    let Some(profile) = profile.map(Path::to_string_lossy) else { return flags };
    format!("--profile {} {flags}", shlex::try_quote(&profile).unwrap_or_else(|_| profile.clone()))
}
