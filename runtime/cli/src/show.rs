//! `laneway show`: prints a preset, as a starting point for a policy of one's own.

use std::io::{self, Write};

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use laneway::policies::{PRESETS, Source};

#[derive(clap::Args)]
#[command(after_help = "A line after a preset can tighten its limits. To loosen one, edit a copy.

Example:
  laneway show default > mine.lane")]
pub struct Args {
    /// The preset's name
    #[arg(value_parser = PossibleValuesParser::new(PRESETS))]
    preset: String,
}

pub fn run(args: Args) -> Result<()> {
    Ok(io::stdout().write_all(Source::open(&args.preset)?.text()?.as_bytes())?)
}
