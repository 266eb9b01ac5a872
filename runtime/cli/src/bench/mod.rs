//! `laneway bench`: measures reading (prefill), decoding, stalls and the caches, on prompts of
//! random token ids.

mod args;
mod counters;
mod experts;
mod pictures;
mod report;

use std::io::{self, Write};

use anyhow::{Result, ensure};
pub use args::Args;
use args::{Benchmark, positive};
use futures::FutureExt;
use indicatif::ProgressBar;
use laneway::policies::Registry;
use laneway::{Engine, ModelBackend, Request, Rules, Sampling, Shutdown, Tokens};
use pictures::Subject;
use report::{Decode, Read, Report};

use crate::measure::{self, ReadOrder, Stall};
use crate::{bars, warnings};

/// The length of each stream's prompt in the stall part.
const STREAM_PROMPT: u32 = 32;

pub fn run(mut args: Args, registry: &Registry) -> Result<()> {
    let (batches, contexts) = (args.sizes.decode_streams.len(), args.sizes.decode_context.len());
    ensure!(
        contexts == 1 || contexts == batches,
        "--decode-context has {contexts} lengths: give one, or one for each of --decode-streams"
    );
    args.drop_unwanted_sizes();
    let policy = registry.load(&args.policy)?;
    let stall_policies =
        args.sizes.stall_policies.iter().map(|name| Ok((name, registry.load(name)?)));
    let stall_policies = stall_policies.collect::<Result<Vec<_>>>()?;
    let mut limits = args.model.limits(args.at_once())?;
    limits.job = args.job();
    let subject = args.subject()?;
    let backend = subject.weights().backend(limits)?;
    let meter = backend.expert_meter();
    let mut report = Report::new(&args.model.model, subject.weights(), args.seed, args.repeat);
    let mut bench = with_engine(backend, policy, async |engine| {
        args.check_sizes(engine)?;
        let (vocabulary, bar) = (engine.capabilities().vocabulary, bars::spinner("Warming up"));
        let random = fastrand::Rng::with_seed(args.seed);
        let mut bench = Bench { subject: &subject, args: &args, registry, vocabulary, random, bar };
        bench.check_pictures(engine)?;
        bench.warm_up(engine).await?;
        for &tokens in &args.sizes.read_tokens {
            report.read.push(bench.read(engine, tokens).await?);
        }
        for (streams, context) in args.sizes.decodes() {
            report.decode.push(bench.decode(engine, streams, context).await?);
        }
        for (name, policy) in stall_policies {
            engine.set_policy(policy);
            report.stall.push(bench.stall(engine, name, args.sizes.stall_picture_rows).await?);
        }
        Ok(bench)
    })?;
    report.counters = counters::Counters::new(&meter, subject.weights());
    if args.wants(Benchmark::Pictures) {
        report.pictures = bench.pictures(limits)?;
    }
    if args.wants(Benchmark::Turns) {
        report.turns = Some(bench.turns(limits)?);
    }
    if args.wants(Benchmark::Experts) {
        report.experts = Some(bench.experts(limits)?);
    }
    drop(bench);

    let text = if args.json { serde_json::to_string(&report)? + "\n" } else { report.to_string() };
    Ok(io::stdout().write_all(text.as_bytes())?)
}

/// Builds an engine, runs `work` and the driver on this thread, and then shuts the engine down. It
/// waits for any step in flight, so that the device's memory is free for the next back end.
fn with_engine<T>(
    backend: ModelBackend,
    policy: Rules,
    work: impl AsyncFnOnce(&Engine) -> Result<T>,
) -> Result<T> {
    let (engine, driver) = Engine::builder(backend).policy(policy).build()?;
    let _warnings = warnings::at_end(&engine);
    let work = work(&engine).inspect(|_| engine.shutdown(Shutdown::Abort));
    smol::block_on(smol::future::zip(work, driver)).0
}

/// Runs the chosen benchmarks, each `--repeat` times.
struct Bench<'a> {
    subject: &'a Subject,
    args: &'a Args,
    registry: &'a Registry,
    vocabulary: u32,
    random: fastrand::Rng,
    bar: ProgressBar,
}

impl Bench<'_> {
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
            let requests = bench.streams(streams, context);
            measure::decode_step(engine, &requests, tokens as usize).await
        });
        Ok(Decode::new(streams, context, runs.await?))
    }

    /// Measures how much a long prompt's read delays the streams under the engine's policy, whose
    /// name is `policy`. `rows` is how many rows of picture embeddings the long prompt starts with.
    async fn stall(&mut self, engine: &Engine, policy: &str, rows: Option<u32>) -> Result<Stall> {
        let runs = self.runs(format!("Reading beside streams, under {policy}"), async |bench| {
            let prompt = bench.stall_prompt(engine, rows)?;
            let streams = bench.streams(bench.args.sizes.stall_streams, STREAM_PROMPT);
            Stall::measure(engine, policy, &prompt, &streams, ReadOrder::AloneFirst, &drop).await
        });
        Ok(Stall::median(&runs.await?))
    }

    /// Calls `once` `--repeat` times, while the spinner shows `task`.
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

    /// A request whose prompt is this many random token ids.
    fn prompt(&mut self, tokens: u32) -> Request {
        Request::new((0..tokens).map(|_| self.random.u32(..self.vocabulary)).collect::<Vec<_>>())
    }

    fn streams(&mut self, count: u32, tokens: u32) -> Vec<Request> {
        let mut sampling = Sampling::default().temperature(self.args.temperature);
        sampling.top_k = self.args.top_k;
        let stream = |_| self.prompt(tokens).sampling(sampling.clone().seed(self.random.u64(..)));
        (0..count).map(stream).collect()
    }
}
