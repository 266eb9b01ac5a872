//! Runs an experiment on a real machine: calibrates a model, and then replays the traffic on it.
//!
//! ```sh
//! cargo run --release -p laneway-calibration --example measure -- EXPERIMENT MODEL TRACES FOLDER
//! ```
//!
//! `TRACES` is the folder of the traces' files. `FOLDER` gets the calibration's measurements, the
//! profile, a recording of each replay, and the experiment with its new figures. A run that stopped
//! goes on from what `FOLDER` has. Nothing else may use the device meanwhile.

use std::cell::LazyCell;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::executor::block_on;
use laneway::{Bytes, Limits, Loader, Tokens};
use laneway_calibration::{Experiment, Outcome, Result};
use laneway_testkit::sim::Measurements;
use laneway_testkit::trace::Recorder;

fn main() -> Result<()> {
    let paths = Vec::from_iter(std::env::args_os().skip(1).map(PathBuf::from));
    let [plan, model, traces, folder] = &paths[..] else {
        return Err("usage: measure EXPERIMENT MODEL TRACES FOLDER".into());
    };
    fs::create_dir_all(folder)?;
    let (results, measured) = (folder.join("experiment.json"), folder.join("measurements.json"));
    let mut experiment = if results.exists() { Experiment::open(&results)? } else { blank(plan)? };

    let memory = experiment.expert_memory.map(|mebibytes| Bytes(mebibytes << 20));
    let weights = LazyCell::new(|| Loader::new(model).expert_memory(memory).load_weights());
    let mut limits = Limits::default().slots(experiment.slots);
    limits.pool = experiment.kv_tokens.map(Tokens);
    let backend = || Result::Ok(weights.as_ref().map_err(ToString::to_string)?.backend(limits)?);
    if !measured.exists() {
        let longest = Duration::from_secs_f64(experiment.longest_read);
        let measurements = block_on(Measurements::take(backend()?, longest))?;
        fs::write(&measured, serde_json::to_vec(&measurements)?)?;
    }
    let profile = serde_json::from_slice::<Measurements>(&fs::read(measured)?)?.fit("")?;
    fs::write(folder.join("profile.toml"), profile.to_string())?;

    for index in 0..experiment.slices.len() {
        let traffic = experiment.traffic(&experiment.slices[index], traces)?;
        for number in 0..experiment.slices[index].runs.len() {
            let run = &mut experiment.slices[index].runs[number];
            if run.real.is_none() {
                let scale = run.load * traffic.capacity(&profile, &run.of)?;
                let recording = File::create(folder.join(format!("{index}-{number}.jsonl")))?;
                let replay = traffic.replay(&run.policy)?.observer(Recorder::new(recording));
                let figures = block_on(replay.rate_scale(scale).run(backend()?))?;
                run.real = Some(Outcome::of(scale, &[figures])?);
            }
            if let Some(real) = run.real {
                let predicted = traffic.predict(&profile, &run.policy, real.rate_scale)?;
                println!("{index} {} at {}\n  {real:.4?}\n  {predicted:.4?}", run.policy, run.load);
            }
            fs::write(&results, serde_json::to_string_pretty(&experiment)? + "\n")?;
        }
    }
    Ok(())
}

/// The experiment in the file at `path`, without the figures that it has.
fn blank(path: &Path) -> Result<Experiment> {
    let mut experiment = Experiment::open(path)?;
    experiment.slices.iter_mut().flat_map(|slice| &mut slice.runs).for_each(|run| run.real = None);
    Ok(experiment)
}
