//! The code that `simulate` and `replay` share: running each policy on the workload, and writing
//! the results.

mod generated;
mod report;
mod timelines;
mod workload;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use laneway::policies::Registry;
use laneway::{Event, View};
use laneway_testkit::figures::Figures;
use laneway_testkit::timeline::Timeline;
use laneway_testkit::trace::Replay;

use self::report::Report;
use self::timelines::TimelineFile;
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
    /// Write a timeline of the requests: FILE.svg for an image, FILE.json for Perfetto. May be
    /// given twice, for both
    #[arg(long = "timeline", value_name = "FILE", value_parser = TimelineFile::parse)]
    timelines: Vec<TimelineFile>,
    /// Show pauses longer than this as stalls in the timeline
    #[arg(long, value_name = "MS", default_value_t = 500)]
    stall_ms: u64,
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
        self.outputs().try_for_each(|path| self.check_output(path))?;
        Ok(Traffic { args: self, workload: self.workload.open(registry)? })
    }

    /// The files that the run will write.
    pub fn outputs(&self) -> impl Iterator<Item = &Path> {
        self.timelines.iter().map(|timeline| &*timeline.path)
    }

    /// Fails if `path` can't be written, or is one of the input files.
    pub fn check_output(&self, path: &Path) -> Result<()> {
        self.workload.check_output(path)
    }
}

impl Traffic<'_> {
    /// Replays the trace under each policy by calling `run`, and prints the comparison. `machine`
    /// describes where the runs happen.
    pub fn compare(
        &self,
        machine: &str,
        mut run: impl FnMut(Replay<'_>) -> Result<Figures>,
    ) -> Result<()> {
        let (args, mut columns, mut timelines) = (self.args, Vec::new(), Vec::new());
        let requests = self.workload.trace.requests().len() as u64;
        for (name, policy) in self.workload.policies() {
            let mut replay = self.workload.replay(policy)?.rate_scale(args.rate_scale);
            if !args.timelines.is_empty() {
                let timeline = Timeline::new(format!("{name}, {machine}"));
                let timeline = timeline.stall(Duration::from_millis(args.stall_ms));
                replay = replay.observer(timeline.clone());
                timelines.push(timeline);
            }
            let bar = bars::counting(format!("Under {name}"), requests, "requests");
            let replay = replay.observer(move |_: &View, event: &Event<'_>| {
                if let Event::Ended { .. } = event {
                    bar.inc(1);
                }
            });
            columns.push((name, run(replay).with_context(|| format!("under {name}"))?));
        }
        for (name, figures) in columns.iter().filter(|(_, figures)| !figures.simulated) {
            let lines = figures.report.iter().flat_map(warnings::lines);
            lines.for_each(|line| bars::note(format_args!("warning: under {name}, {line}")));
        }
        // Attempt both outputs before returning an error, so that a full disk doesn't lose the
        // report, nor a closed pipe the timelines.
        let drawn = args.timelines.iter().try_for_each(|file| file.write(&timelines));
        let report = Report { machine, rate_scale: args.rate_scale, columns };
        let text = if args.json { report.json()? } else { report.to_string() };
        output::conclude(text, drawn.and(report.verdict()))
    }
}
