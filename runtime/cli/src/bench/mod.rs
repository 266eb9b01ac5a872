//! `laneway bench`: measures reading, decoding and stalls, on prompts of random token ids.

mod report;

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::RangedI64ValueParser;
use clap::{ValueEnum, value_parser};
use indicatif::ProgressBar;
use laneway::{Engine, Request, Tokens, policies};
use report::{Decode, Read, Report};

use crate::measure::{self, Stall, median};
use crate::model::{ModelArgs, drive};
use crate::{bars, warnings};

/// The length of each stream's prompt in the stall part.
const STREAM_PROMPT: u32 = 32;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  laneway bench --parts read,decode --json
  laneway bench --model config.json --random-weights --parts stall --stall-tokens 49152")]
pub struct Args {
    /// What to measure
    #[arg(long, value_delimiter = ',', default_value = "read,decode,stall")]
    parts: Vec<Part>,
    /// Draw the weights at random. --model may then be a config.json
    #[arg(long)]
    random_weights: bool,
    /// Seeds the prompts, and the weights if they are random
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Report the median of this many runs
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = positive())]
    repeat: u32,
    /// The policy for the read and decode parts: a preset's name, or a file
    #[arg(long, value_name = "P", default_value = "default")]
    policy: String,
    /// Print one object, with times in seconds
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    sizes: Sizes,
    #[command(flatten)]
    model: ModelArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Sizes")]
struct Sizes {
    /// The prompt lengths to read
    #[arg(long, value_name = "N,..", default_value = "512,4096")]
    #[arg(value_delimiter = ',', value_parser = positive())]
    read_tokens: Vec<u32>,
    /// The numbers of streams to decode together
    #[arg(long, value_name = "N,..", default_value = "1,4,16")]
    #[arg(value_delimiter = ',', value_parser = streams())]
    decode_streams: Vec<u32>,
    /// The length of each of those streams' prompts
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = positive())]
    decode_context: u32,
    /// How many tokens of each of those streams are timed
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = positive())]
    decode_tokens: u32,
    /// The length of the prompt that is read beside streams
    #[arg(long, value_name = "N", default_value_t = 4096, value_parser = positive())]
    stall_tokens: u32,
    /// How many streams decode beside it
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = streams())]
    stall_streams: u32,
    /// The policies to compare there
    #[arg(long, value_name = "P,..", value_delimiter = ',', default_value = "blocking,default")]
    stall_policies: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Part {
    /// The time to the first token of a prompt alone
    Read,
    /// The pace of streams that decode together
    Decode,
    /// What a long prompt does to the streams beside it
    Stall,
}

fn positive() -> RangedI64ValueParser<u32> {
    value_parser!(u32).range(1..)
}

fn streams() -> RangedI64ValueParser<u32> {
    value_parser!(u32).range(1..=4096)
}

pub fn run(mut args: Args) -> Result<()> {
    args.drop_unwanted_sizes();
    let policy = policies::load(&args.policy)?;
    let stall_policies =
        args.sizes.stall_policies.iter().map(|name| Ok((name, policies::load(name)?)));
    let stall_policies = stall_policies.collect::<Result<Vec<_>>>()?;
    let limits = args.model.limits(args.sizes.at_once())?;
    let weights = match args.random_weights {
        true => args.model.loader().random_weights(args.seed)?,
        false => args.model.loader().load_weights()?,
    };
    let (engine, driver) = Engine::builder(weights.backend(limits)?).policy(policy).build()?;
    let _warnings = warnings::AtEnd(&engine);
    args.sizes.check(&engine)?;

    let mut report = Report::new(&args.model.model, &weights, args.seed, args.repeat);
    let mut bench = Bench::new(&engine, &args);
    drive(driver, async {
        bench.warm_up().await?;
        for &tokens in &args.sizes.read_tokens {
            report.read.push(bench.read(tokens).await?);
        }
        for &streams in &args.sizes.decode_streams {
            report.decode.push(bench.decode(streams).await?);
        }
        for (name, policy) in stall_policies {
            engine.set_policy(policy);
            report.stall.push(bench.stall(name).await?);
        }
        Ok(())
    })?;
    drop(bench);

    let text = if args.json { serde_json::to_string(&report)? + "\n" } else { report.to_string() };
    Ok(io::stdout().write_all(text.as_bytes())?)
}

impl Args {
    /// A part that is not wanted is one with nothing to measure.
    fn drop_unwanted_sizes(&mut self) {
        self.sizes.read_tokens.retain(|_| self.parts.contains(&Part::Read));
        self.sizes.decode_streams.retain(|_| self.parts.contains(&Part::Decode));
        self.sizes.stall_policies.retain(|_| self.parts.contains(&Part::Stall));
    }
}

impl Sizes {
    fn at_once(&self) -> u32 {
        let stall = self.stall_policies.first().map(|_| self.stall_streams + 1);
        self.decode_streams.iter().copied().chain(stall).max().unwrap_or(1)
    }

    /// Refuses sizes that can't fit, before any time is spent on the others.
    fn check(&self, engine: &Engine) -> Result<()> {
        let (context, pool) = (engine.capabilities().context, engine.capabilities().pool());
        let stream = u64::from(self.decode_context) + u64::from(self.decode_tokens) + 3;
        let reads =
            self.read_tokens.iter().map(|&tokens| ("--read-tokens", 1, u64::from(tokens) + 1));
        let decodes =
            self.decode_streams.iter().map(|&streams| ("the decode part", streams, stream));
        let stall = self
            .stall_policies
            .first()
            .map(|_| ("--stall-tokens", 1, u64::from(self.stall_tokens) + 1));
        for (part, requests, each) in reads.chain(decodes).chain(stall) {
            let all = each * u64::from(requests);
            ensure!(
                each <= context.0.into(),
                "{part} needs {each} tokens, past the model's context of {context}"
            );
            ensure!(
                all <= pool.0.into(),
                "{part} needs {all} tokens, past the KV pool of {pool}: raise --kv-tokens"
            );
        }
        Ok(())
    }
}

/// Runs the parts, each as often as asked.
struct Bench<'a> {
    engine: &'a Engine,
    sizes: &'a Sizes,
    repeat: u32,
    random: fastrand::Rng,
    bar: ProgressBar,
}

impl<'a> Bench<'a> {
    fn new(engine: &'a Engine, args: &'a Args) -> Self {
        let bar = bars::bar("{spinner} {msg} {elapsed:.dim}");
        bar.enable_steady_tick(Duration::from_millis(250));
        let random = fastrand::Rng::with_seed(args.seed);
        Self { engine, sizes: &args.sizes, repeat: args.repeat, random, bar }
    }

    async fn warm_up(&mut self) -> Result<()> {
        let prompt = self.prompt(STREAM_PROMPT.min(self.engine.capabilities().pool().0 / 2));
        measure::first_token(self.engine, &prompt, &drop).await.map(drop)
    }

    async fn read(&mut self, tokens: u32) -> Result<Read> {
        let runs = self.runs(format!("Reading {}", Tokens(tokens)), async |bench| {
            let prompt = bench.prompt(tokens);
            Ok(measure::seconds(&measure::first_token(bench.engine, &prompt, &drop).await?))
        });
        Ok(Read::new(tokens, median(runs.await?)))
    }

    async fn decode(&mut self, streams: u32) -> Result<Decode> {
        let Sizes { decode_context: context, decode_tokens: tokens, .. } = *self.sizes;
        let runs = self.runs(format!("Decoding {streams} at once"), async |bench| {
            let requests = bench.prompts(streams, context);
            measure::decode_step(bench.engine, &requests, tokens as usize).await
        });
        Ok(Decode::new(streams, context, median(runs.await?)))
    }

    async fn stall(&mut self, policy: &str) -> Result<Stall> {
        let runs = self.runs(format!("Reading beside streams, under {policy}"), async |bench| {
            let prompt = bench.prompt(bench.sizes.stall_tokens);
            let streams = bench.prompts(bench.sizes.stall_streams, STREAM_PROMPT);
            Stall::measure(bench.engine, policy, &prompt, &streams, &drop).await
        });
        Ok(Stall::median(&runs.await?))
    }

    async fn runs<T>(
        &mut self,
        task: String,
        once: impl AsyncFn(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut results = Vec::new();
        for run in 1..=self.repeat {
            self.bar.set_message(format!("{task}: run {run} of {}", self.repeat));
            results.push(once(self).await?);
        }
        Ok(results)
    }

    fn prompt(&mut self, tokens: u32) -> Request {
        let vocabulary = self.engine.capabilities().vocabulary;
        Request::new((0..tokens).map(|_| self.random.u32(..vocabulary)).collect::<Vec<_>>())
    }

    fn prompts(&mut self, count: u32, tokens: u32) -> Vec<Request> {
        (0..count).map(|_| self.prompt(tokens)).collect()
    }
}
