//! `laneway replay`: replays traffic on a real model, to measure what `simulate` predicts.

use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use laneway::policies::Registry;
use laneway_testkit::trace::Recorder;

use crate::backend::BackendArgs;
use crate::output::unwritten;
use crate::traffic::{Runs, TrafficArgs};

#[derive(clap::Args)]
#[command(after_help = "Prompts are random token ids, and the run takes as long as the trace does.
The status is 1 if there are violations.

Example:
  laneway replay --policy default --trace short.csv --timeline real.svg --record short.jsonl")]
pub struct Args {
    #[command(flatten)]
    traffic: TrafficArgs,
    /// Record the engine's traffic to this file, as a trace
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    #[command(flatten)]
    backend: BackendArgs,
}

pub fn run(args: Args, registry: &Registry) -> Result<()> {
    let traffic = args.traffic.open(registry)?;
    if let Some(path) = &args.record {
        ensure!(
            args.traffic.workload.policies.len() == 1,
            "--record takes one run, so give one --policy"
        );
        args.traffic.check_output(path)?;
    }
    let weights = args.backend.weights()?;
    let machine = format!("measured on {}{}", weights.device_name(), args.backend.caveat());
    traffic.compare(&machine, Runs::Once, |replay| {
        // Build a new back end for each policy, so that each starts with nothing cached.
        let backend = weights.backend(args.backend.model.given_limits())?;
        let Some(path) = &args.record else { return Ok(smol::block_on(replay.run(backend))?) };
        // Write straight to the file, not atomically, because a recording that is cut short still
        // replays.
        let recorder = Recorder::new(File::create(path).with_context(|| unwritten(path))?);
        let figures = smol::block_on(replay.observer(recorder.clone()).run(backend))?;
        recorder.finish().with_context(|| unwritten(path))?;
        Ok(figures)
    })
}
