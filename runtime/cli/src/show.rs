//! `laneway show`: prints a preset or a built-in profile, as a starting point for one's own.

use std::io::{self, Write};

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use itertools::Itertools;
use laneway::policies::{PRESETS, Source};
use laneway_testkit::sim::Profile;

#[derive(clap::Args)]
#[command(after_help = "With no name, this lists the presets and the profiles.
A line after a preset can tighten its limits. To loosen one, edit a copy.

Examples:
  laneway show
  laneway show default > mine.lane
  laneway show two-cards > mine.toml
  laneway show --profile default")]
pub struct Args {
    /// A preset's name or a profile's. A name that both have means the preset
    #[arg(value_parser = PossibleValuesParser::new(names()))]
    name: Option<String>,
    /// Print this profile, even if a preset has the same name
    #[arg(long, value_name = "NAME", conflicts_with = "name")]
    #[arg(value_parser = PossibleValuesParser::new(Profile::names()))]
    profile: Option<String>,
}

fn names() -> impl Iterator<Item = &'static str> {
    PRESETS.iter().copied().chain(Profile::names()).unique()
}

pub fn run(args: Args) -> Result<()> {
    let text = match args.name {
        Some(name) if PRESETS.contains(&&*name) => Source::open(name)?.text()?.to_owned(),
        name => match name.or(args.profile).as_deref().and_then(Profile::source) {
            Some(text) => text.to_owned(),
            None => list()?,
        },
    };
    Ok(io::stdout().write_all(text.as_bytes())?)
}

/// Lists each preset and each profile, with what it says of itself.
fn list() -> Result<String> {
    let width = names().map(str::len).max().unwrap_or(0);
    let mut list = "Presets, for --policy:\n".to_owned();
    for name in PRESETS {
        list += &format!("  {name:width$}  {}\n", summary(Source::open(name)?.text()?));
    }
    list += "\nProfiles, for --profile:\n";
    for name in Profile::names() {
        list += &format!("  {name:width$}  {}\n", Profile::load(name)?.about());
    }
    Ok(list)
}

/// The first sentence of the comment that a preset begins with.
fn summary(preset: &str) -> String {
    let comment = preset.lines().map_while(|line| line.strip_prefix("# ")).join(" ");
    comment.split(". ").next().unwrap_or_default().trim_end_matches('.').to_owned()
}
