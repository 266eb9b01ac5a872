//! The benchmark of an expert cache: long reads under four policies, its hit rate, and a stall.
//!
//! The weights are loaded once. Each kind of run has a back end of its own over them.

mod report;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use laneway::device::ExpertMeter;
use laneway::{Bytes, Engine, ExpertReport, Limits, Rows, Tokens, policies};
pub use report::Experts;
use report::{Column, Hits, Pass};

use super::{Bench, STREAM_PROMPT, positive};
use crate::measure::{self, Order, Stall, median};
use crate::model::drive_out;
use crate::warnings;

/// The KV pool's room for each stream, which must outlive the longest prompt's read.
const STREAM_ROOM: u32 = 2048;

/// The tallest chunk that the cache lends room for where prompts are read by chunks, unless
/// `--lendable-rows` says. It is the case in which `auto: 16_384` can't have all that it asks for.
const LENDABLE: Rows = Rows(13_312);

/// A refill that has uploaded nothing for this long is over.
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
    /// The prompt lengths to read through an expert cache
    #[arg(long, value_name = "N,..", value_delimiter = ',', value_parser = positive())]
    #[arg(default_value = "9010,16402,20036,26700,32716,40013,65426,100117")]
    expert_tokens: Vec<u32>,
    /// Don't read them with every expert resident too, as a small device can't
    #[arg(long)]
    no_all_resident: bool,
}

impl Bench<'_> {
    pub(super) fn experts(&mut self, limits: Limits) -> Result<Experts> {
        let (args, sizes) = (self.args, &self.args.sizes.experts);
        let limits = self.expert_limits(limits)?;
        // This is the likeliest not to fit, so it goes first.
        let resident = (!sizes.no_all_resident).then(|| {
            let column = async |bench: &mut Self, rig: Rig<'_>| {
                bench.read_each(rig, "all resident", AUTO).await
            };
            let column = self.with_cache(limits.expert_memory(Bytes::MAX), column);
            column.context("with every expert resident (see --no-all-resident)")
        });
        let (resident, mut reads) = (resident.transpose()?, Vec::new());
        self.with_cache(
            limits.lendable_rows(limits.lendable_rows.unwrap_or(LENDABLE)),
            async |bench, rig| {
                for (name, policy) in BY_CHUNKS {
                    reads.push(bench.read_each(rig, name, policy).await?);
                }
                Ok(())
            },
        )?;
        let (cache, hits, stall) = self.with_cache(limits, async |bench, rig| {
            reads.push(bench.read_each(rig, "by layers", BY_LAYERS).await?);
            rig.engine.set_policy(policies::load(&args.policy)?);
            let hits = bench.hits(rig).await?;
            Ok((rig.report(), hits, bench.stall_in_cache(rig).await?))
        })?;
        reads.extend(resident);
        Ok(Experts::new(&cache, reads, hits, stall))
    }

    /// Makes room for the longest prompt and the streams, and leaves the rest to the experts.
    fn expert_limits(&self, limits: Limits) -> Result<Limits> {
        let sizes = &self.args.sizes;
        let longest = sizes.experts.expert_tokens.iter().fold(sizes.stall_tokens, |a, &b| a.max(b));
        let context = self.subject.weights().config().context();
        ensure!(
            longest < context.0,
            "--expert-tokens or --stall-tokens has {longest}, past the model's context of {context}"
        );
        let streams = (sizes.stall_streams + 1) * STREAM_ROOM;
        let pool = limits.pool.unwrap_or(Tokens(longest.saturating_add(streams)));
        Ok(limits.pool(pool))
    }

    /// Does `work` on a new engine within `limits`.
    fn with_cache<T>(
        &mut self,
        limits: Limits,
        work: impl AsyncFnOnce(&mut Self, Rig<'_>) -> Result<T>,
    ) -> Result<T> {
        let backend = self.subject.weights().backend(limits)?;
        let meter = backend.expert_meter();
        ensure!(
            meter.read().len() == 1,
            "the part experts needs one device, and an --expert-memory too small for every expert"
        );
        let (engine, driver) = Engine::builder(backend).build()?;
        let _warnings = warnings::AtEnd(&engine);
        drive_out(&engine, driver, work(self, Rig { engine: &engine, meter: &meter }))
    }

    /// Reads each length alone, under the policy that `text` spells.
    async fn read_each(&mut self, rig: Rig<'_>, name: &'static str, text: &str) -> Result<Column> {
        rig.engine.set_policy(policies::parse(text)?);
        let mut passes = Vec::new();
        for &tokens in &self.args.sizes.experts.expert_tokens {
            let runs = self.runs(format!("Reading {}, {name}", Tokens(tokens)), async |bench| {
                rig.settle().await;
                let (prompt, before) = (bench.prompt(tokens).into(), rig.report());
                let wait = measure::first_token(rig.engine, &prompt, &drop).await?;
                let moved = rig.report().read_uploads - before.read_uploads;
                Ok([measure::seconds(&wait), moved as f64 * before.slot_size.0 as f64])
            });
            let runs = runs.await?;
            let [seconds, bytes_moved] = [0, 1].map(|at| median(runs.iter().map(|run| run[at])));
            passes.push(Pass { tokens, seconds, bytes_moved });
        }
        Ok(Column { policy: name, passes })
    }

    /// Lets the cache learn from some streams, and counts its hits on others.
    async fn hits(&mut self, rig: Rig<'_>) -> Result<Hits> {
        let (streams, tokens) = (self.args.sizes.stall_streams, self.args.sizes.decode_tokens);
        self.bar.set_message("Counting the cache's hits");
        let mut decode = async || {
            let requests = self.streams(streams, STREAM_PROMPT);
            let step = measure::decode_step(rig.engine, &requests, tokens as usize).await?;
            anyhow::Ok((step, rig.report()))
        };
        let ((_, before), (step, after)) = (decode().await?, decode().await?);
        Ok(Hits::new(streams, step, &before, &after))
    }

    async fn stall_in_cache(&mut self, rig: Rig<'_>) -> Result<Stall> {
        let runs = self.runs("Reading beside streams".into(), async |bench| {
            let prompt = bench.prompt(bench.args.sizes.stall_tokens);
            let streams = bench.streams(bench.args.sizes.stall_streams, STREAM_PROMPT);
            let (policy, order) = (&bench.args.policy, Order::AloneFirst);
            Stall::measure(rig.engine, policy, &prompt.into(), &streams, order, &drop).await
        });
        Ok(Stall::median(&runs.await?))
    }
}

/// An engine, and the cache of its back end.
#[derive(Clone, Copy)]
struct Rig<'a> {
    engine: &'a Engine,
    meter: &'a ExpertMeter,
}

impl Rig<'_> {
    fn report(self) -> ExpertReport {
        self.meter.read().swap_remove(0)
    }

    /// Waits for the cache to refill the slots that the last read gave back.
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
