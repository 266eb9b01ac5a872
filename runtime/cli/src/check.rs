//! `laneway check`: tries a policy on generated devices and workloads.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::bail;
use laneway::policies::Source;
use laneway_testkit::{Check, CheckError};

#[derive(clap::Args)]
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

pub fn run(args: Args) -> anyhow::Result<()> {
    let source = Source::open(&args.policy)?;
    source.build()?;
    let policy = || source.build().expect("the same text builds the same policy");
    let name = source.name();
    match Check::new(policy).cases(args.cases).seed(args.seed).run() {
        Ok(summary) => Ok(writeln!(io::stdout(), "{name} {summary}")?),
        Err(CheckError::Broken(found)) => {
            // A closed pipe must not turn a failed check into a quiet success.
            let _ = writeln!(io::stdout(), "{name} {found}");
            let (broken, seed) = (found.violation.name(), found.seed);
            bail!("{name} fails {broken}; --seed {seed} --cases 1 replays that")
        }
        Err(error) => Err(error.into()),
    }
}
