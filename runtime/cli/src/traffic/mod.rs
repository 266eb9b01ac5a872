//! What `simulate` and `replay` have in common: the traffic, the policies, and what is written.

mod generated;
mod report;
mod timelines;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::value_parser;
use laneway::policies::Source;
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
    policies: Vec<String>,
    /// Azure or BurstGPT CSV, Mooncake JSONL, or a recording
    #[arg(long, value_name = "FILE", group = "traffic")]
    trace: Option<PathBuf>,
    /// In place of a trace, make up this many requests, five a second
    #[arg(long, value_name = "N", group = "traffic", value_parser = value_parser!(u32).range(1..=10_000_000))]
    generate: Option<u32>,
    /// Seeds the generator, and the prompts' token ids
    #[arg(long, value_name = "S", default_value_t = 0)]
    seed: u64,
    /// Have requests come this many times as fast
    #[arg(long, value_name = "X", default_value_t = 1.0, value_parser = positive)]
    #[arg(allow_negative_numbers = true)]
    rate_scale: f64,
    /// Let tenants reuse each other's cached prompts, as `serve --share-cache` does
    #[arg(long)]
    share_cache: bool,
    /// Print an object with times in seconds, or for several policies a list of them
    #[arg(long)]
    json: bool,
    /// Draw each request's life: FILE.svg as a picture, FILE.json for Perfetto. Both may be given
    #[arg(long = "timeline", value_name = "FILE", value_parser = TimelineFile::parse)]
    timelines: Vec<TimelineFile>,
    /// How long a pause the timeline shows as a stall
    #[arg(long, value_name = "MS", default_value_t = 500)]
    stall_ms: u64,
}

/// Traffic and policies that have been read and found sound.
pub struct Traffic<'a> {
    args: &'a TrafficArgs,
    trace: Trace,
    policies: Vec<Source>,
}

impl TrafficArgs {
    /// Meets every mistake in the arguments before any time is spent on a run.
    pub fn open(&self) -> Result<Traffic<'_>> {
        let policies = self.policies.iter().map(Source::open).collect::<Result<Vec<_>, _>>()?;
        policies.iter().try_for_each(|policy| policy.build().map(drop))?;
        self.timelines.iter().try_for_each(|timeline| self.check_output(timeline.path()))?;
        let trace = match &self.trace {
            Some(path) => {
                let _bar = bars::spinner(format!("Reading {}", path.display()));
                Trace::open(path).with_context(|| format!("can't read {}", path.display()))?
            }
            None => generated::trace(self.generate.unwrap_or_default(), self.seed, &policies)?,
        };
        trace.notes().iter().for_each(|note| bars::note(format_args!("note: {note}")));
        Ok(Traffic { args: self, trace, policies })
    }

    /// Refuses a file that can't be written, or that is one of the inputs.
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
    pub fn has_one_policy(&self) -> bool {
        self.policies.len() == 1
    }

    /// Has `run` replay it under each policy in turn, on what `machine` names, and reports.
    pub fn compare(
        &self,
        machine: &str,
        mut run: impl FnMut(Replay<'_>) -> Result<Figures>,
    ) -> Result<()> {
        let (args, mut columns, mut timelines) = (self.args, Vec::new(), Vec::new());
        let requests = self.trace.requests().len() as u64;
        for (policy, name) in self.policies.iter().zip(&args.policies) {
            let mut replay =
                self.trace.replay(policy.build()?).rate_scale(args.rate_scale).seed(args.seed);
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
        // Neither a full disk nor a closed pipe may cost the other output.
        let drawn = args.timelines.iter().try_for_each(|file| file.write(&timelines));
        let report = Report { machine, rate_scale: args.rate_scale, columns };
        let text = if args.json { report.json()? + "\n" } else { report.to_string() };
        output::conclude(text, drawn.and(report.verdict()))
    }
}
