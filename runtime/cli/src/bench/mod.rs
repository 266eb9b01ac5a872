//! `laneway bench`: measures reading, decoding, stalls and the caches, on prompts of random token ids.

mod counters;
mod experts;
mod pictures;
mod report;

use std::io::{self, Write};

use anyhow::{Result, ensure};
use clap::builder::{ArgPredicate, RangedI64ValueParser};
use clap::{ValueEnum, value_parser};
use indicatif::ProgressBar;
use laneway::{Engine, Request, Tokens, policies};
use pictures::Subject;
use report::{Decode, Read, Report};

use crate::measure::{self, Order, Stall, Turns};
use crate::model::{ModelArgs, drive};
use crate::pictures::PictureArgs;
use crate::{bars, warnings};

/// The length of each stream's prompt in the stall part.
const STREAM_PROMPT: u32 = 32;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  laneway bench --parts read,decode --json
  laneway bench --model config.json --random-weights --parts stall --stall-tokens 49152
  laneway bench --parts experts --expert-memory 600MiB --expert-tokens 2000
  laneway bench --picture screenshot.png --repeat 1")]
pub struct Args {
    /// What to measure. With --picture, the default is pictures,turns
    #[arg(long, value_delimiter = ',', default_value = "read,decode,stall")]
    #[arg(default_value_if("picture", ArgPredicate::IsPresent, "pictures,turns"))]
    parts: Vec<Part>,
    #[command(flatten)]
    pictures: PictureArgs,
    /// Draw the weights at random. --model may then be a config.json
    #[arg(long, conflicts_with = "picture")]
    random_weights: bool,
    /// Make the random routers favour some experts, by Zipf's law
    #[arg(long, requires = "random_weights")]
    zipf_routing: bool,
    /// Seeds the prompts, and the weights if they are random
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Report the median of this many runs
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = positive())]
    repeat: u32,
    /// The policy for every part but stall: a preset's name, or a file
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
    /// The length of each of those streams' prompts: one for all, or one for each number of streams
    #[arg(long, value_name = "N,..", default_value = "32")]
    #[arg(value_delimiter = ',', value_parser = positive())]
    decode_context: Vec<u32>,
    /// How many tokens of each of those streams are timed
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = positive())]
    decode_tokens: u32,
    /// The length of the prompt that is read beside streams
    #[arg(long, value_name = "N", default_value_t = 4096, value_parser = positive())]
    stall_tokens: u32,
    /// In the stall part, so many of its first rows are a picture's, which any model takes
    #[arg(long, value_name = "N", value_parser = positive())]
    stall_picture_rows: Option<u32>,
    /// How many streams decode beside it
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = streams())]
    stall_streams: u32,
    /// The policies to compare there
    #[arg(long, value_name = "P,..", value_delimiter = ',', default_value = "blocking,default")]
    stall_policies: Vec<String>,
    /// How many tiles of random pixels stand for a picture, without --picture
    #[arg(long, value_name = "N", default_value_t = 9, value_parser = positive())]
    #[arg(conflicts_with = "picture")]
    picture_tiles: u32,
    /// The length of a conversation's first turn
    #[arg(long, value_name = "N", default_value_t = 4000, value_parser = positive())]
    turn_tokens: u32,
    #[command(flatten)]
    experts: experts::ExpertSizes,
}

impl Sizes {
    /// Each number of streams, with the length of their prompts.
    fn decodes(&self) -> impl Iterator<Item = (u32, u32)> {
        self.decode_streams.iter().copied().zip(self.decode_context.iter().copied().cycle())
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Part {
    /// The time to the first token of a prompt alone
    Read,
    /// The pace of streams that decode together
    Decode,
    /// What a long prompt does to the streams beside it
    Stall,
    /// The same for a prompt with a picture, on a fresh engine
    Pictures,
    /// How much sooner a conversation's second turn is answered
    Turns,
    /// Reads, hits and a stall with an expert cache, which --expert-memory sizes
    Experts,
}

fn positive() -> RangedI64ValueParser<u32> {
    value_parser!(u32).range(1..)
}

fn streams() -> RangedI64ValueParser<u32> {
    value_parser!(u32).range(1..=4096)
}

pub fn run(mut args: Args) -> Result<()> {
    let (batches, contexts) = (args.sizes.decode_streams.len(), args.sizes.decode_context.len());
    ensure!(
        contexts == 1 || contexts == batches,
        "--decode-context has {contexts} lengths: give one, or one for each of --decode-streams"
    );
    args.drop_unwanted_sizes();
    let policy = policies::load(&args.policy)?;
    let stall_policies =
        args.sizes.stall_policies.iter().map(|name| Ok((name, policies::load(name)?)));
    let stall_policies = stall_policies.collect::<Result<Vec<_>>>()?;
    let limits = args.model.limits(args.at_once())?;
    let subject = args.subject()?;
    let backend = subject.weights().backend(limits)?;
    let meter = backend.expert_meter();
    let (engine, driver) = Engine::builder(backend).policy(policy).build()?;
    let warnings = warnings::AtEnd(&engine);
    args.check_sizes(&engine)?;

    let mut report = Report::new(&args.model.model, subject.weights(), args.seed, args.repeat);
    let mut bench = Bench::new(&subject, &args, engine.capabilities().vocabulary);
    bench.check_pictures(&engine)?;
    drive(driver, async {
        bench.warm_up(&engine).await?;
        for &tokens in &args.sizes.read_tokens {
            report.read.push(bench.read(&engine, tokens).await?);
        }
        for (streams, context) in args.sizes.decodes() {
            report.decode.push(bench.decode(&engine, streams, context).await?);
        }
        for (name, policy) in stall_policies {
            engine.set_policy(policy);
            report.stall.push(bench.stall(&engine, name).await?);
        }
        Ok(())
    })?;
    drop(warnings);
    report.counters = counters::Counters::new(&meter, subject.weights());
    if args.wants(Part::Pictures) {
        report.pictures = bench.pictures(limits)?;
    }
    if args.wants(Part::Turns) {
        report.turns = Some(bench.turns(limits)?);
    }
    if args.wants(Part::Experts) {
        report.experts = Some(bench.experts(limits)?);
    }
    drop(bench);

    let text = if args.json { serde_json::to_string(&report)? + "\n" } else { report.to_string() };
    Ok(io::stdout().write_all(text.as_bytes())?)
}

impl Args {
    fn wants(&self, part: Part) -> bool {
        self.parts.contains(&part)
    }

    fn subject(&self) -> Result<Subject> {
        let (files, loader) = (self.pictures.read()?, self.model.loader());
        if files.is_empty() {
            return Ok(Subject::Weights(match self.random_weights {
                true if self.zipf_routing => loader.zipf_weights(self.seed)?,
                true => loader.random_weights(self.seed)?,
                false => loader.load_weights()?,
            }));
        }
        let is_used = self.wants(Part::Pictures) || self.wants(Part::Turns);
        ensure!(is_used, "--picture is for the parts pictures and turns: add one to --parts");
        Ok(Subject::Files(loader.load()?, files))
    }

    /// A part that is not wanted is one with nothing to measure.
    fn drop_unwanted_sizes(&mut self) {
        self.sizes.read_tokens.retain(|_| self.parts.contains(&Part::Read));
        self.sizes.decode_streams.retain(|_| self.parts.contains(&Part::Decode));
        self.sizes.stall_policies.retain(|_| self.parts.contains(&Part::Stall));
    }

    fn reads_beside_streams(&self) -> bool {
        self.wants(Part::Stall) || self.wants(Part::Pictures)
    }

    fn at_once(&self) -> u32 {
        let stall = self.reads_beside_streams() || self.wants(Part::Experts);
        let stall = stall.then_some(self.sizes.stall_streams + 1);
        self.sizes.decode_streams.iter().copied().chain(stall).max().unwrap_or(1)
    }

    /// Refuses sizes that can't fit, before any time is spent on the others.
    fn check_sizes(&self, engine: &Engine) -> Result<()> {
        let sizes = &self.sizes;
        let (context, pool) = (engine.capabilities().context, engine.capabilities().pool());
        let stream = |context| u64::from(context) + u64::from(sizes.decode_tokens) + 3;
        let reads =
            sizes.read_tokens.iter().map(|&tokens| ("--read-tokens", 1, u64::from(tokens) + 1));
        let decodes =
            sizes.decodes().map(|(streams, context)| ("the decode part", streams, stream(context)));
        let stall = ("--stall-tokens", 1, u64::from(sizes.stall_tokens) + 1);
        let stall = self.reads_beside_streams().then_some(stall);
        let turns = u64::from(sizes.turn_tokens) + u64::from(2 * Turns::REMARK) + 1;
        let turns = self.wants(Part::Turns).then_some(("--turn-tokens", 1, turns));
        for (part, requests, each) in reads.chain(decodes).chain(stall).chain(turns) {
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
    subject: &'a Subject,
    args: &'a Args,
    vocabulary: u32,
    random: fastrand::Rng,
    bar: ProgressBar,
}

impl<'a> Bench<'a> {
    fn new(subject: &'a Subject, args: &'a Args, vocabulary: u32) -> Self {
        let bar = bars::spinner("Warming up");
        let random = fastrand::Rng::with_seed(args.seed);
        Self { subject, args, vocabulary, random, bar }
    }

    async fn warm_up(&mut self, engine: &Engine) -> Result<()> {
        let prompt = self.prompt(STREAM_PROMPT.min(engine.capabilities().pool().0 / 2)).into();
        measure::first_token(engine, &prompt, &drop).await.map(drop)
    }

    async fn read(&mut self, engine: &Engine, tokens: u32) -> Result<Read> {
        let runs = self.runs(format!("Reading {}", Tokens(tokens)), async |bench| {
            let prompt = bench.prompt(tokens).into();
            Ok(measure::seconds(&measure::first_token(engine, &prompt, &drop).await?))
        });
        Ok(Read::new(tokens, runs.await?))
    }

    async fn decode(&mut self, engine: &Engine, streams: u32, context: u32) -> Result<Decode> {
        let tokens = self.args.sizes.decode_tokens;
        let runs = self.runs(format!("Decoding {streams} at once"), async |bench| {
            let requests = bench.prompts(streams, context);
            measure::decode_step(engine, &requests, tokens as usize).await
        });
        Ok(Decode::new(streams, context, runs.await?))
    }

    async fn stall(&mut self, engine: &Engine, policy: &str) -> Result<Stall> {
        let runs = self.runs(format!("Reading beside streams, under {policy}"), async |bench| {
            let prompt = bench.stall_prompt(engine)?;
            let streams = bench.prompts(bench.args.sizes.stall_streams, STREAM_PROMPT);
            Stall::measure(engine, policy, &prompt, &streams, Order::AloneFirst, &drop).await
        });
        Ok(Stall::median(&runs.await?))
    }

    async fn runs<T>(
        &mut self,
        task: String,
        once: impl AsyncFn(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut results = Vec::new();
        for run in 1..=self.args.repeat {
            self.announce(&task, run);
            results.push(once(self).await?);
        }
        Ok(results)
    }

    fn announce(&self, task: &str, run: u32) {
        self.bar.set_message(format!("{task}: run {run} of {}", self.args.repeat));
    }

    fn prompt(&mut self, tokens: u32) -> Request {
        Request::new((0..tokens).map(|_| self.random.u32(..self.vocabulary)).collect::<Vec<_>>())
    }

    fn prompts(&mut self, count: u32, tokens: u32) -> Vec<Request> {
        (0..count).map(|_| self.prompt(tokens)).collect()
    }
}
