//! `laneway capacity`: finds the highest rate of traffic that meets its targets, on a simulated
//! machine.

mod report;

use std::panic::resume_unwind;
use std::path::PathBuf;
use std::thread;

use anyhow::{Context, Result, anyhow};
use laneway::policies::Registry;
use laneway_testkit::capacity::{Capacity, Search, SearchError};
use laneway_testkit::sim::Profile;

use self::report::Report;
use crate::numbers::share;
use crate::profile::ProfileArg;
use crate::traffic::{Workload, WorkloadArgs};
use crate::{bars, output};

#[derive(clap::Args)]
#[command(
    after_help = "A request attains if its first token and every gap between its tokens are within its targets.
The status is 1 if there are violations at the rate found, or if no policy has a highest rate.

Examples:
  laneway capacity --trace monday.csv --first-token-target 500ms --per-token-target 50ms
  laneway capacity --policy sliced --policy default --generate 2000 --attainment 95% \\
      --first-token-target 'max(1s, prompt_tokens * 250us)' --plot capacity.svg"
)]
pub struct Args {
    #[command(flatten)]
    workload: WorkloadArgs,
    #[command(flatten)]
    profile: ProfileArg,
    /// The share of the requests that must attain their targets
    #[arg(long, value_name = "SHARE", default_value = "99%", value_parser = share)]
    attainment: f64,
    /// Print a JSON object, or a list of them for several policies
    #[arg(long)]
    json: bool,
    /// Draw attainment against load in this image, as well as in the terminal
    #[arg(long, value_name = "FILE.svg", value_parser = svg_path)]
    plot: Option<PathBuf>,
}

fn svg_path(text: &str) -> Result<PathBuf, &'static str> {
    let is_svg = |path: &PathBuf| path.extension().is_some_and(|it| it.eq_ignore_ascii_case("svg"));
    Some(PathBuf::from(text)).filter(is_svg).ok_or("it must end in .svg")
}

pub fn run(args: Args, registry: &Registry) -> Result<()> {
    let machine = args.profile.open()?;
    if let Some(path) = &args.plot {
        args.workload.check_output(path)?;
        output::check_spares(path, &args.profile.path)?;
    }
    let workload = args.workload.open(registry)?;
    let columns = search(&workload, &machine.profile, Search::new(args.attainment))?;
    let report = Report { machine: &machine.heading, columns };
    // Attempt both outputs before returning an error, so that a full disk doesn't lose the report.
    let draw = |path: &PathBuf| output::replace(path, |file| report.plot().svg(file));
    let drawn = args.plot.iter().try_for_each(draw);
    let text = if args.json { report.json()? } else { report.to_string() };
    output::conclude(text, drawn.and(report.verdict()))
}

/// Runs `search` under each policy, on a thread of its own.
fn search<'a>(
    workload: &'a Workload<'_>,
    profile: &Profile,
    search: Search,
) -> Result<Vec<(&'a str, Capacity)>> {
    let _bar = bars::spinner("Searching for the highest rate");
    thread::scope(|scope| {
        let mut threads = Vec::new();
        for (name, policy) in workload.policies() {
            let work = move || search.run(profile, || workload.replay(policy));
            let thread = thread::Builder::new().spawn_scoped(scope, work);
            threads.push((name, thread.context("can't start a thread for each policy")?));
        }
        let results = threads.into_iter().map(|(name, thread)| {
            let result = thread.join().unwrap_or_else(|panic| resume_unwind(panic));
            Ok((name, result.map_err(|error| explain(error, name))?))
        });
        results.collect()
    })
}

/// Adds what to do about `error`, or else which policy it came under.
fn explain(error: SearchError, policy: &str) -> anyhow::Error {
    match error {
        SearchError::NoTargets => anyhow!(
            "{error}: pass --first-token-target, --per-token-target or both, as in \
             --first-token-target 1s --per-token-target 50ms"
        ),
        SearchError::NoSpan => anyhow!("{error}: use a trace whose times differ"),
        _ => anyhow::Error::new(error).context(format!("under {policy}")),
    }
}
