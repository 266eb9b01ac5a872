//! The code that `simulate` and `replay` share: running each policy on the workload, and writing
//! the results.

mod generated;
pub mod report;
mod requests;
mod timelines;
mod workload;

use std::path::Path;

use anyhow::{Context, Result};
use laneway::policies::{Registry, Source};
use laneway::{Event, View};
use laneway_testkit::figures::Figures;
use laneway_testkit::trace::Replay;

use self::report::Report;
use self::requests::RequestArgs;
pub use self::requests::Runs;
use self::timelines::TimelineArgs;
pub use self::workload::{Workload, WorkloadArgs};
use crate::numbers::positive;
use crate::{bars, output, warnings};

#[derive(clap::Args)]
pub struct TrafficArgs {
    #[command(flatten)]
    pub workload: WorkloadArgs,
    /// Make requests arrive this many times as fast
    #[arg(long, value_name = "X", default_value_t = 1.0, value_parser = positive)]
    #[arg(allow_negative_numbers = true)]
    rate_scale: f64,
    /// Print a JSON object with times in seconds, or a list of them for several policies
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    requests: RequestArgs,
    #[command(flatten)]
    timelines: TimelineArgs,
}

/// A trace and policies that have been loaded and validated.
pub struct Traffic<'a> {
    args: &'a TrafficArgs,
    workload: Workload<'a>,
}

impl TrafficArgs {
    /// Loads the trace and the policies and checks the output paths, so that every mistake is
    /// reported before any run starts.
    pub fn open<'a>(&'a self, registry: &'a Registry) -> Result<Traffic<'a>> {
        self.timelines.outputs().try_for_each(|path| self.check_output(path))?;
        self.requests.output().into_iter().try_for_each(|path| self.workload.check_output(path))?;
        let workload = self.workload.open(registry)?;
        self.requests.check(&workload.trace)?;
        Ok(Traffic { args: self, workload })
    }

    /// The files that the run will write.
    pub fn outputs(&self) -> impl Iterator<Item = &Path> {
        self.timelines.outputs().chain(self.requests.output())
    }

    /// Fails if `path` can't be written, or is one of the input files or the file of `--requests`.
    pub fn check_output(&self, path: &Path) -> Result<()> {
        self.requests.check_spared_by(path)?;
        self.workload.check_output(path)
    }
}

impl Traffic<'_> {
    /// Replays the trace under each policy by calling `run`, and prints the comparison. `machine`
    /// describes where the runs happen.
    pub fn compare(
        &self,
        machine: &str,
        runs: Runs,
        mut run: impl FnMut(Replay<'_>) -> Result<Figures>,
    ) -> Result<()> {
        let (args, mut columns, mut stories) = (self.args, Vec::new(), Vec::new());
        let (mut logs, mut timelines) = (Vec::new(), Vec::new());
        for (name, policy) in self.workload.policies() {
            let log = args.requests.log(name, runs);
            let timeline = args.timelines.timeline(format!("{name}, {machine}"));
            let replay = self.replay(policy, format!("Under {name}"))?;
            let replay = log.iter().cloned().fold(replay, Replay::log);
            let replay = timeline.iter().cloned().fold(replay, Replay::timeline);
            columns.push((name, run(replay).with_context(|| format!("under {name}"))?));

            let repeat = |log| {
                let replay = self.replay(policy, format!("Explaining under {name}"))?;
                run(replay.judged(false).log(log)).map(drop)
            };
            let story = log.as_ref().map_or(Ok(None), |log| args.requests.story(log, repeat));
            let story = story.with_context(|| format!("explaining under {name}"))?;
            timeline.iter().zip(&story).for_each(|(timeline, story)| timeline.focus(story));
            stories.push(story);
            logs.extend(log);
            timelines.extend(timeline);
        }
        for (name, figures) in columns.iter().filter(|(_, figures)| !figures.simulated) {
            let lines = figures.report.iter().flat_map(warnings::lines);
            lines.for_each(|line| bars::note(format_args!("warning: under {name}, {line}")));
        }
        // Attempt every output before returning an error, so that a full disk doesn't lose the
        // report, nor a closed pipe the files.
        let written = args.requests.write(&logs).and(args.timelines.write(&timelines));
        let report = Report { machine, rate_scale: args.rate_scale, columns, stories };
        let text = if args.json { report.json()? } else { report.to_string() };
        output::conclude(text, written.and(report.verdict()))
    }

    /// A replay under `policy`, whose progress a bar with this `label` shows.
    fn replay(&self, policy: &Source, label: String) -> Result<Replay<'_>> {
        let replay = self.workload.replay(policy)?.rate_scale(self.args.rate_scale);
        let bar = bars::counting(label, self.workload.trace.requests().len() as u64, "requests");
        Ok(replay.observer(move |_: &View, event: &Event<'_>| {
            if let Event::Ended { .. } = event {
                bar.inc(1);
            }
        }))
    }
}
