//! `laneway calibrate`: writes a profile with which the simulator can imitate a model on a device.
//! It times the model's steps, or takes their times from a recording.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use laneway_testkit::sim::Profile;
use laneway_testkit::trace::Trace;

use crate::backend::BackendArgs;
use crate::numbers::positive;
use crate::{bars, output, program};

#[derive(clap::Args)]
#[command(after_help = "Let nothing else use the device meanwhile.

Examples:
  laneway calibrate --output mine.toml
  laneway calibrate --recording monday.jsonl --output mine.toml
  laneway simulate --profile mine.toml --trace monday.csv")]
pub struct Args {
    /// Where to write the profile [default: standard output]
    #[arg(long, short, value_name = "FILE", alias = "out")]
    output: Option<PathBuf>,
    /// Run no model, and fit the profile to the steps in a recording that `serve --record` made
    #[arg(long, value_name = "FILE", alias = "trace")]
    #[arg(conflicts_with = "longest_read", conflicts_with_all = model_flags())]
    recording: Option<PathBuf>,
    /// Keep doubling the test prompts' length until one takes this long to read. The whole
    /// calibration takes ten to twenty times as long
    #[arg(long, value_name = "SECONDS", default_value_t = 8.0, value_parser = positive)]
    longest_read: f64,
    #[command(flatten)]
    backend: BackendArgs,
}

/// The flags that choose a model and a device, which a fit to a recording would ignore.
fn model_flags() -> Vec<clap::Id> {
    let command = <BackendArgs as clap::Args>::augment_args(clap::Command::new(""));
    command.get_arguments().map(|flag| flag.get_id().clone()).collect()
}

pub fn run(args: Args) -> Result<()> {
    if let Some(path) = &args.output {
        args.recording.iter().try_for_each(|input| output::check_spares(path, input))?;
        output::check_path(path)?;
    }
    let profile = args.recording.as_deref().map_or_else(|| measure(&args), fit)?.to_string();
    match &args.output {
        Some(path) => output::replace(path, |mut file| file.write_all(profile.as_bytes())),
        None => Ok(io::stdout().write_all(profile.as_bytes())?),
    }
}

fn measure(args: &Args) -> Result<Profile> {
    let weights = args.backend.weights()?;
    let backend = weights.backend(args.backend.model.given_limits())?;
    let (model, caveat) = (args.backend.model.model.display(), args.backend.caveat());
    let about = format!("Calibrated for {model}{caveat} on {}", weights.device_name());
    let longest = Duration::try_from_secs_f64(args.longest_read).unwrap_or(Duration::MAX);
    let _bar = bars::spinner("Timing steps of many shapes");
    Ok(smol::block_on(Profile::calibrate(backend, &about, longest))?)
}

fn fit(path: &Path) -> Result<Profile> {
    let trace = Trace::open(path).with_context(|| format!("can't read {}", path.display()))?;
    trace.notes().iter().for_each(|note| bars::note(format_args!("note: {note}")));
    let measurements = trace.measurements().with_context(|| {
        format!(
            "{} describes no machine. The first request's line of a recording does, if this \
             version of `{} serve --record` wrote it",
            path.display(),
            program::name()
        )
    })?;
    let (steps, name) = (measurements.steps(), path.file_name().unwrap_or_default().display());
    Ok(measurements.fit(&format!("Fitted to {steps} steps of the recording {name}"))?)
}
