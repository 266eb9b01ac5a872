//! What `simulate`, `replay` and `capacity` all take: policies, traffic and targets.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::value_parser;
use laneway::policies::{LoadError, Registry, Source, Target};
use laneway_testkit::trace::{Generator, Replay, Trace};

use super::generated;
use crate::numbers::fraction;
use crate::{bars, output};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("traffic").required(true))]
pub struct WorkloadArgs {
    /// A preset's name, or a file. Give several to compare them
    #[arg(long = "policy", value_name = "P", default_value = "default")]
    pub policies: Vec<String>,
    /// The trace to replay: an Azure or BurstGPT CSV file, Mooncake JSONL, or a recording
    #[arg(long, value_name = "FILE", group = "traffic")]
    trace: Option<PathBuf>,
    /// Instead of a trace, generate this many requests, at five a second
    #[arg(long, value_name = "N", group = "traffic", value_parser = value_parser!(u32).range(1..=10_000_000))]
    generate: Option<u32>,
    /// The share of generated requests that belong to agents' tool loops, such as 0.5 or 50%
    #[arg(long, value_name = "SHARE", conflicts_with = "trace", value_parser = fraction)]
    #[arg(default_value_t = Generator::AGENTS, allow_negative_numbers = true)]
    agents: f64,
    /// The seed for --generate, and for the prompts' token ids
    #[arg(long, value_name = "S", default_value_t = 0)]
    seed: u64,
    /// Keep the trace's times as they are written, even if they fall on a coarse tick
    #[arg(long, conflicts_with = "generate")]
    no_spread: bool,
    /// Let tenants reuse each other's cached prompts, as `serve --share-cache` does
    #[arg(long)]
    share_cache: bool,
    /// How soon a request should get its first token, if its row doesn't say: a time such as 500ms,
    /// or an expression such as 'max(1s, prompt_tokens * 250us)'
    #[arg(long, value_name = "EXPR")]
    first_token_target: Option<String>,
    /// The longest gap that a request should have between two tokens, if its row doesn't say, such
    /// as 50ms
    #[arg(long, value_name = "TIME")]
    per_token_target: Option<String>,
}

/// A trace, policies and targets that have been loaded and validated.
pub struct Workload<'a> {
    args: &'a WorkloadArgs,
    registry: &'a Registry,
    policies: Vec<Source>,
    first_token_target: Option<Target>,
    per_token_target: Option<Target>,
    pub trace: Trace,
}

impl WorkloadArgs {
    /// Loads everything, so that every mistake is reported before any run starts.
    pub fn open<'a>(&'a self, registry: &'a Registry) -> Result<Workload<'a>> {
        let policies = self.policies.iter().map(Source::open).collect::<Result<Vec<_>, _>>()?;
        policies.iter().try_for_each(|policy| registry.build(policy).map(drop))?;
        let target = |flag, text: &Option<String>| {
            text.as_ref().map(|text| Target::parse(&Source::new(flag, text))).transpose()
        };
        let first_token_target = target("--first-token-target", &self.first_token_target)?;
        let per_token_target = target("--per-token-target", &self.per_token_target)?;
        let trace = match &self.trace {
            Some(path) => {
                let _bar = bars::spinner(format!("Reading {}", path.display()));
                let trace = Trace::reader().spread(!self.no_spread).open(path);
                trace.with_context(|| format!("can't read {}", path.display()))?
            }
            None => {
                let generator = Generator::new(self.seed).agents(self.agents);
                generated::trace(generator, self.generate.unwrap_or_default(), &policies)?
            }
        };
        trace.notes().iter().for_each(|note| bars::note(format_args!("note: {note}")));
        Ok(Workload { args: self, registry, policies, first_token_target, per_token_target, trace })
    }

    /// Fails if `path` can't be written, or is the trace or a policy.
    pub fn check_output(&self, path: &Path) -> Result<()> {
        let inputs = self.trace.iter().map(PathBuf::as_path);
        let mut inputs = inputs.chain(self.policies.iter().map(Path::new));
        inputs.try_for_each(|input| output::check_spares(path, input))?;
        output::check_path(path)
    }
}

impl Workload<'_> {
    /// Each policy, with its name as the user gave it.
    pub fn policies(&self) -> impl Iterator<Item = (&str, &Source)> {
        self.args.policies.iter().map(String::as_str).zip(&self.policies)
    }

    /// A replay of the trace under a fresh copy of `policy`, at the trace's own rate.
    pub fn replay(&self, policy: &Source) -> Result<Replay<'_>, LoadError> {
        let replay = self.trace.replay(self.registry.build(policy)?);
        let replay = replay.seed(self.args.seed).share_cache(self.args.share_cache);
        let replay =
            self.first_token_target.iter().cloned().fold(replay, Replay::first_token_target);
        Ok(self.per_token_target.iter().cloned().fold(replay, Replay::per_token_target))
    }
}
