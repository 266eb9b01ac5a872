//! The benchmark of an expert cache: long reads under four policies, the hit rate while decoding,
//! and how much a long read delays the streams.
//!
//! The weights are loaded once, and each kind of run builds its own back end over them.

mod report;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use laneway::device::ExpertMeter;
use laneway::{Bytes, Engine, ExpertReport, Limits, Rows, Rules, Tokens, policies};
pub use report::Experts;
use report::{Column, Hits, Pass};

use super::{Bench, STREAM_PROMPT, positive, with_engine};
use crate::measure::{self, median};

/// The KV pool tokens allowed for each stream, which must keep decoding throughout the longest
/// prompt's read.
const TOKENS_PER_STREAM: u32 = 2048;

/// The default for `--lendable-rows` when prompts are read in chunks. It is below 16,384, so that
/// `chunk_limit(auto: 16_384)` is measured where it has to settle for a smaller chunk.
const LENDABLE: Rows = Rows(13_312);

/// The cache is taken to have finished refilling once it has uploaded nothing for this long.
const QUIET: Duration = Duration::from_millis(30);

const AUTO: &str = "chunk_limit(auto: 16_384)\nequal_chunks(round_to: 256)";
const BY_CHUNKS: [(&str, &str); 3] = [
    ("fixed", "chunk_limit(8192)"),
    ("equal", "chunk_limit(8192)\nequal_chunks(round_to: 256)"),
    ("auto", AUTO),
];
const BY_LAYERS: &str = "chunk_limit(auto: 16_384)\nread_by_layers\nequal_chunks(round_to: 256)";

#[derive(clap::Args)]
pub struct ExpertSizes {
    /// The prompt lengths for the experts part
    #[arg(long, value_name = "N,..", value_delimiter = ',', value_parser = positive())]
    #[arg(default_value = "9010,16402,20036,26700,32716,40013,65426,100117")]
    expert_tokens: Vec<u32>,
    /// Skip the comparison with all experts in device memory, which a small device can't hold
    #[arg(long)]
    no_all_resident: bool,
}

impl Bench<'_> {
    pub(super) fn experts(&mut self, limits: Limits) -> Result<Experts> {
        let (args, sizes) = (self.args, &self.args.sizes.experts);
        let limits = self.expert_limits(limits)?;
        // Run with all experts resident first, because that is the likeliest to run out of memory.
        let resident = (!sizes.no_all_resident).then(|| {
            let column = async |bench: &mut Self, setup: Setup<'_>| {
                bench.read_each(setup, "all resident", AUTO).await
            };
            let column = self.with_cache(limits.expert_memory(Bytes::MAX), column);
            column.context("with every expert resident (see --no-all-resident)")
        });
        let (resident, mut reads) = (resident.transpose()?, Vec::new());
        let by_chunks = limits.lendable_rows(limits.lendable_rows.unwrap_or(LENDABLE));
        self.with_cache(by_chunks, async |bench, setup| {
            for (name, policy) in BY_CHUNKS {
                reads.push(bench.read_each(setup, name, policy).await?);
            }
            Ok(())
        })?;
        let (cache, hits, stall) = self.with_cache(limits, async |bench, setup| {
            reads.push(bench.read_each(setup, "by layers", BY_LAYERS).await?);
            setup.engine.set_policy(bench.registry.load(&args.policy)?);
            let hits = bench.hits(setup).await?;
            Ok((setup.report(), hits, bench.stall(setup.engine, &args.policy, None).await?))
        })?;
        reads.extend(resident);
        Ok(Experts::new(&cache, reads, hits, stall))
    }

    /// Sizes the KV pool for the longest prompt and the streams, leaving the other memory to the
    /// expert cache.
    fn expert_limits(&self, limits: Limits) -> Result<Limits> {
        let sizes = &self.args.sizes;
        let longest = sizes.experts.expert_tokens.iter().fold(sizes.stall_tokens, |a, &b| a.max(b));
        let context = self.subject.weights().config().context();
        ensure!(
            longest < context.0,
            "--expert-tokens or --stall-tokens has {longest}, past the model's context of {context}"
        );
        let streams = (sizes.stall_streams + 1) * TOKENS_PER_STREAM;
        let pool = limits.pool.unwrap_or(Tokens(longest.saturating_add(streams)));
        Ok(limits.pool(pool))
    }

    /// Builds a new engine with an expert cache within `limits`, and runs `work` on it.
    fn with_cache<T>(
        &mut self,
        limits: Limits,
        work: impl AsyncFnOnce(&mut Self, Setup<'_>) -> Result<T>,
    ) -> Result<T> {
        let backend = self.subject.weights().backend(limits)?;
        let meter = backend.expert_meter();
        ensure!(
            meter.read().len() == 1,
            "the part experts needs one device, and an --expert-memory too small for every expert"
        );
        let work = async |engine: &Engine| work(self, Setup { engine, meter: &meter }).await;
        with_engine(backend, Rules::default(), work)
    }

    /// Times a read of each prompt length on an idle engine, under the policy written in `text`.
    async fn read_each(
        &mut self,
        setup: Setup<'_>,
        name: &'static str,
        text: &str,
    ) -> Result<Column> {
        setup.engine.set_policy(policies::parse(text)?);
        let mut passes = Vec::new();
        for &tokens in &self.args.sizes.experts.expert_tokens {
            let runs = self.runs(format!("Reading {}, {name}", Tokens(tokens)), async |bench| {
                setup.settle().await;
                let (prompt, before) = (bench.prompt(tokens).into(), setup.report());
                let wait = measure::first_token(setup.engine, &prompt, &drop).await?;
                let moved = setup.report().read_uploads - before.read_uploads;
                Ok([measure::seconds(&wait), moved as f64 * before.slot_size.0 as f64])
            });
            let runs = runs.await?;
            let [seconds, bytes_moved] = [0, 1].map(|at| median(runs.iter().map(|run| run[at])));
            passes.push(Pass { tokens, seconds, bytes_moved });
        }
        Ok(Column { policy: name, passes })
    }

    /// Decodes one set of streams to warm the cache, and measures the hit rate on a second set.
    async fn hits(&mut self, setup: Setup<'_>) -> Result<Hits> {
        let (streams, tokens) = (self.args.sizes.stall_streams, self.args.sizes.decode_tokens);
        self.bar.set_message("Counting the cache's hits");
        let mut decode = async || {
            let requests = self.streams(streams, STREAM_PROMPT);
            let step = measure::decode_step(setup.engine, &requests, tokens as usize).await?;
            anyhow::Ok((step, setup.report()))
        };
        let ((_, before), (step, after)) = (decode().await?, decode().await?);
        Ok(Hits::new(streams, step, &before, &after))
    }
}

/// An engine, and the meter of its back end's expert cache.
#[derive(Clone, Copy)]
struct Setup<'a> {
    engine: &'a Engine,
    meter: &'a ExpertMeter,
}

impl Setup<'_> {
    fn report(self) -> ExpertReport {
        self.meter.read().swap_remove(0)
    }

    /// Waits until the cache has refilled the expert slots that the last read borrowed and
    /// returned.
    async fn settle(self) {
        loop {
            let before = self.report().refills;
            smol::Timer::after(QUIET).await;
            if self.report().refills == before {
                return;
            }
        }
    }
}
