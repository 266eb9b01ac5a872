//! `laneway simulate`: replays traffic through the real engine, on a simulated machine.

use std::path::PathBuf;

use anyhow::Result;
use laneway::policies::Registry;
use laneway_testkit::sim::Profile;

use crate::traffic::TrafficArgs;

#[derive(clap::Args)]
#[command(after_help = "The status is 1 if there are violations.

Examples:
  laneway simulate --policy blocking --policy default --generate 2000 --timeline run.svg
  laneway simulate --policy mine.lane --trace monday.csv --profile mine.toml --rate-scale 2 --json")]
pub struct Args {
    #[command(flatten)]
    traffic: TrafficArgs,
    /// The machine to simulate: default, streamed-experts, quarter-resident, two-cards, hybrid, or
    /// a file written by `calibrate`
    #[arg(long, value_name = "NAME|FILE", default_value = "default")]
    profile: PathBuf,
}

pub fn run(args: Args, registry: &Registry) -> Result<()> {
    let profile = Profile::load(&args.profile)?;
    let name = args.profile.file_name().unwrap_or_default().display();
    let machine = format!("simulated on profile {name}");
    args.traffic.open(registry)?.compare(&machine, |replay| Ok(replay.simulate(&profile)?))
}
