//! The code that `simulate` and `replay` share: loading the traffic and the policies, running each
//! policy, and writing the results.

mod generated;
mod report;
mod timelines;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::value_parser;
use laneway::policies::{Registry, Source};
use laneway::{Event, View};
use laneway_testkit::figures::Figures;
use laneway_testkit::timeline::Timeline;
use laneway_testkit::trace::{Replay, Trace};

use self::report::Report;
use self::timelines::TimelineFile;
use crate::numbers::positive;
use crate::{bars, output, warnings};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("traffic").required(true))]
pub struct TrafficArgs {
    /// A preset's name, or a file. Give several to compare them
    #[arg(long = "policy", value_name = "P", default_value = "default")]
    pub policies: Vec<String>,
    /// The trace to replay: an Azure or BurstGPT CSV file, Mooncake JSONL, or a recording
    #[arg(long, value_name = "FILE", group = "traffic")]
    trace: Option<PathBuf>,
    /// Instead of a trace, generate this many requests, at five a second
    #[arg(long, value_name = "N", group = "traffic", value_parser = value_parser!(u32).range(1..=10_000_000))]
    generate: Option<u32>,
    /// The seed for --generate, and for the prompts' token ids
    #[arg(long, value_name = "S", default_value_t = 0)]
    seed: u64,
    /// Make requests arrive this many times as fast
    #[arg(long, value_name = "X", default_value_t = 1.0, value_parser = positive)]
    #[arg(allow_negative_numbers = true)]
    rate_scale: f64,
    /// Keep the trace's times as they are written, even if they fall on a coarse tick
    #[arg(long, conflicts_with = "generate")]
    no_spread: bool,
    /// Let tenants reuse each other's cached prompts, as `serve --share-cache` does
    #[arg(long)]
    share_cache: bool,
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
    trace: Trace,
    policies: Vec<Source>,
    registry: &'a Registry,
}

impl TrafficArgs {
    /// Loads the trace and the policies and checks the output paths, so that every mistake is
    /// reported before any run starts.
    pub fn open<'a>(&'a self, registry: &'a Registry) -> Result<Traffic<'a>> {
        let policies = self.policies.iter().map(Source::open).collect::<Result<Vec<_>, _>>()?;
        policies.iter().try_for_each(|policy| registry.build(policy).map(drop))?;
        self.timelines.iter().try_for_each(|timeline| self.check_output(&timeline.path))?;
        let trace = match &self.trace {
            Some(path) => {
                let _bar = bars::spinner(format!("Reading {}", path.display()));
                let trace = Trace::reader().spread(!self.no_spread).open(path);
                trace.with_context(|| format!("can't read {}", path.display()))?
            }
            None => generated::trace(self.generate.unwrap_or_default(), self.seed, &policies)?,
        };
        trace.notes().iter().for_each(|note| bars::note(format_args!("note: {note}")));
        Ok(Traffic { args: self, trace, policies, registry })
    }

    /// Fails if `path` can't be written, or is one of the input files.
    pub fn check_output(&self, path: &Path) -> Result<()> {
        let inputs =
            self.trace.iter().map(PathBuf::as_path).chain(self.policies.iter().map(Path::new));
        let mut inputs = inputs.filter_map(|input| input.canonicalize().ok());
        if path.canonicalize().is_ok_and(|output| inputs.any(|input| input == output)) {
            bail!("{} is an input, and would be overwritten", path.display());
        }
        output::check_path(path)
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
        let requests = self.trace.requests().len() as u64;
        for (policy, name) in self.policies.iter().zip(&args.policies) {
            let mut replay = self
                .trace
                .replay(self.registry.build(policy)?)
                .rate_scale(args.rate_scale)
                .seed(args.seed);
            replay = replay.share_cache(args.share_cache);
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
            columns.push((&name[..], run(replay).with_context(|| format!("under {name}"))?));
        }
        for (name, figures) in columns.iter().filter(|(_, figures)| !figures.simulated) {
            let lines = figures.report.iter().flat_map(warnings::lines);
            lines.for_each(|line| bars::note(format_args!("warning: under {name}, {line}")));
        }
        // Attempt both outputs before returning an error, so that a full disk doesn't lose the
        // report, nor a closed pipe the timelines.
        let drawn = args.timelines.iter().try_for_each(|file| file.write(&timelines));
        let report = Report { machine, rate_scale: args.rate_scale, columns };
        let text = if args.json { report.json()? + "\n" } else { report.to_string() };
        output::conclude(text, drawn.and(report.verdict()))
    }
}
