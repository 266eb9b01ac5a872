//! `laneway calibrate`: measures a model on a device, and writes a profile with which the simulator
//! can imitate it.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use laneway_testkit::sim::Profile;

use crate::backend::BackendArgs;
use crate::numbers::positive;
use crate::{bars, output};

#[derive(clap::Args)]
#[command(after_help = "Let nothing else use the device meanwhile.

Examples:
  laneway calibrate --output mine.toml
  laneway simulate --profile mine.toml --trace monday.csv")]
pub struct Args {
    /// Where to write the profile [default: standard output]
    #[arg(long, short, value_name = "FILE", alias = "out")]
    output: Option<PathBuf>,
    /// Keep doubling the test prompts' length until one takes this long to read
    #[arg(long, value_name = "SECONDS", default_value_t = 8.0, value_parser = positive)]
    longest_read: f64,
    #[command(flatten)]
    backend: BackendArgs,
}

pub fn run(args: Args) -> Result<()> {
    args.output.as_deref().map_or(Ok(()), output::check_path)?;
    let weights = args.backend.weights()?;
    let backend = weights.backend(args.backend.model.given_limits())?;
    let (model, caveat) = (args.backend.model.model.display(), args.backend.caveat());
    let about = format!("Calibrated for {model}{caveat} on {}", weights.device_name());
    let longest = Duration::try_from_secs_f64(args.longest_read).unwrap_or(Duration::MAX);

    let bar = bars::spinner("Timing steps of many shapes");
    let profile = smol::block_on(Profile::calibrate(backend, &about, longest))?.to_string();
    drop(bar);
    match &args.output {
        Some(path) => output::replace(path, |mut file| file.write_all(profile.as_bytes())),
        None => Ok(io::stdout().write_all(profile.as_bytes())?),
    }
}
