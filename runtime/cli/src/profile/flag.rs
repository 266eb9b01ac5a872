//! The `--profile` flag, which chooses the machine that a subcommand simulates.

use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;
use laneway_testkit::sim::Profile;

#[derive(clap::Args)]
pub struct ProfileArg {
    #[arg(long = "profile", value_name = "NAME|FILE", default_value = "default")]
    #[arg(id = "profile", help = help("The machine to simulate"))]
    pub path: PathBuf,
}

impl ProfileArg {
    pub fn open(&self) -> Result<Machine> {
        Machine::open(&self.path)
    }
}

/// The help for a `--profile` flag: its `purpose`, and then what it can be given.
pub fn help(purpose: &str) -> String {
    let names = Profile::names().format(", ");
    format!("{purpose}: {names}, or a file written by `calibrate` or `profile`")
}

/// A profile that has been loaded.
pub struct Machine {
    pub profile: Profile,
    /// The words that say in a report where its figures come from. They say so if the profile is
    /// an estimate.
    pub heading: String,
}

impl Machine {
    pub fn open(name_or_path: &Path) -> Result<Self> {
        let profile = Profile::load(name_or_path)?;
        let name = name_or_path.file_name().unwrap_or_default().display();
        let caveat = if profile.is_estimate() { " (an estimate)" } else { "" };
        Ok(Self { heading: format!("simulated on profile {name}{caveat}"), profile })
    }
}
