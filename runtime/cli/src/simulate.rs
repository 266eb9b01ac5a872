//! `laneway simulate`: replays traffic through the real engine, on a simulated machine.

use anyhow::Result;
use laneway::policies::Registry;

use crate::output;
use crate::profile::ProfileArg;
use crate::traffic::{Runs, TrafficArgs};

#[derive(clap::Args)]
#[command(after_help = "The status is 1 if there are violations.

Examples:
  laneway simulate --policy blocking --policy default --generate 2000 --timeline run.svg
  laneway simulate --trace monday.csv --first-token-target 500ms --per-token-target 50ms
  laneway simulate --trace monday.csv --requests monday.jsonl --explain worst --timeline worst.svg
  laneway simulate --policy mine.lane --trace monday.csv --profile mine.toml --rate-scale 2 --json")]
pub struct Args {
    #[command(flatten)]
    traffic: TrafficArgs,
    #[command(flatten)]
    profile: ProfileArg,
}

pub fn run(args: Args, registry: &Registry) -> Result<()> {
    let machine = args.profile.open()?;
    args.traffic.outputs().try_for_each(|path| output::check_spares(path, &args.profile.path))?;
    args.traffic.open(registry)?.compare(&machine.heading, Runs::Repeatable, |replay| {
        Ok(replay.simulate(&machine.profile)?)
    })
}
