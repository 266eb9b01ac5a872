//! The flags of `laneway bench`, and their validation.

use anyhow::{Result, ensure};
use clap::builder::{ArgPredicate, RangedI64ValueParser};
use clap::{ValueEnum, value_parser};
use laneway::{Engine, Tokens};

use super::experts;
use super::pictures::Subject;
use crate::measure::{Stall, Turns};
use crate::model::ModelArgs;
use crate::pictures::PictureArgs;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  laneway bench --parts read,decode --json
  laneway bench --model config.json --random-weights --parts stall --stall-tokens 49152
  laneway bench --parts experts --expert-memory 600MiB --expert-tokens 2000
  laneway bench --picture screenshot.png --repeat 1")]
pub struct Args {
    /// Which benchmarks to run. With --picture, the default is pictures,turns
    #[arg(long, value_delimiter = ',', default_value = "read,decode,stall")]
    #[arg(default_value_if("picture", ArgPredicate::IsPresent, "pictures,turns"))]
    pub(super) parts: Vec<Benchmark>,
    #[command(flatten)]
    pub(super) pictures: PictureArgs,
    /// Use random weights. --model may then be just a config.json
    #[arg(long, conflicts_with = "picture")]
    pub(super) random_weights: bool,
    /// With random weights, make the routers favour some experts, following Zipf's law
    #[arg(long, requires = "random_weights")]
    pub(super) zipf_routing: bool,
    /// The seed for the prompts, the streams' sampling, and random weights
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub(super) seed: u64,
    /// Report the median of this many runs
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = positive())]
    pub(super) repeat: u32,
    /// The policy to use, except where policies are compared: a preset's name, or a file
    #[arg(long, value_name = "P", default_value = "default")]
    pub(super) policy: String,
    /// The streams' sampling temperature. At 0 they may repeat themselves, which uses unusually few
    /// experts
    #[arg(long, value_name = "T", default_value_t = 1.0)]
    pub(super) temperature: f32,
    /// Have the streams sample from only this many of the likeliest tokens
    #[arg(long, value_name = "K", value_parser = positive())]
    pub(super) top_k: Option<u32>,
    /// Print one JSON object, with times in seconds
    #[arg(long)]
    pub(super) json: bool,
    #[command(flatten)]
    pub(super) sizes: Sizes,
    #[command(flatten)]
    pub(super) model: ModelArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Sizes")]
pub(super) struct Sizes {
    /// The prompt lengths for the read part
    #[arg(long, value_name = "N,..", default_value = "512,4096")]
    #[arg(value_delimiter = ',', value_parser = positive())]
    pub(super) read_tokens: Vec<u32>,
    /// The batch sizes for the decode part: how many streams decode together
    #[arg(long, value_name = "N,..", default_value = "1,4,16")]
    #[arg(value_delimiter = ',', value_parser = streams())]
    pub(super) decode_streams: Vec<u32>,
    /// Each stream's prompt length in the decode part: one value, or one for each of
    /// --decode-streams
    #[arg(long, value_name = "N,..", default_value = "32")]
    #[arg(value_delimiter = ',', value_parser = positive())]
    pub(super) decode_context: Vec<u32>,
    /// How many tokens of each stream are timed in the decode part
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = positive())]
    pub(super) decode_tokens: u32,
    /// The length of the long prompt in the stall part
    #[arg(long, value_name = "N", default_value_t = 4096, value_parser = positive())]
    pub(super) stall_tokens: u32,
    /// In the stall part, start the prompt with this many rows of random picture embeddings. Any
    /// model takes these
    #[arg(long, value_name = "N", value_parser = positive())]
    pub(super) stall_picture_rows: Option<u32>,
    /// How many streams decode while the long prompt is read
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = streams())]
    pub(super) stall_streams: u32,
    /// The policies to compare in the stall part
    #[arg(long, value_name = "P,..", value_delimiter = ',', default_value = "blocking,default")]
    pub(super) stall_policies: Vec<String>,
    /// Without --picture, how many tiles of random pixels make up the picture. A model that takes
    /// whole pictures gets one with the area of this many squares of 512 pixels
    #[arg(long, value_name = "N", default_value_t = 9, value_parser = positive())]
    #[arg(conflicts_with = "picture")]
    pub(super) picture_tiles: u32,
    /// The length of the first turn in the turns part
    #[arg(long, value_name = "N", default_value_t = 4000, value_parser = positive())]
    pub(super) turn_tokens: u32,
    #[command(flatten)]
    pub(super) experts: experts::ExpertSizes,
}

impl Sizes {
    /// Each batch size of the decode benchmark, paired with its streams' prompt length.
    pub(super) fn decodes(&self) -> impl Iterator<Item = (u32, u32)> {
        self.decode_streams.iter().copied().zip(self.decode_context.iter().copied().cycle())
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum Benchmark {
    /// Prefill: the time to first token of one prompt on an idle engine
    Read,
    /// The speed of several streams that decode together
    Decode,
    /// How much reading a long prompt delays the streams that are decoding
    Stall,
    /// As stall, but the prompt has a picture, and each run uses a new engine
    Pictures,
    /// How much sooner the prefix cache lets a conversation's second turn be answered
    Turns,
    /// Read times, hit rate and stalls with an expert cache, which --expert-memory sizes
    Experts,
}

pub(super) fn positive() -> RangedI64ValueParser<u32> {
    value_parser!(u32).range(1..)
}

fn streams() -> RangedI64ValueParser<u32> {
    value_parser!(u32).range(1..=4096)
}

impl Args {
    pub(super) fn wants(&self, part: Benchmark) -> bool {
        self.parts.contains(&part)
    }

    /// Loads the model: only its weights, unless there are picture files to decode.
    pub(super) fn subject(&self) -> Result<Subject> {
        let (files, loader) = (self.pictures.read()?, self.model.loader());
        if files.is_empty() {
            return Ok(Subject::Weights(match self.random_weights {
                true if self.zipf_routing => loader.zipf_weights(self.seed)?,
                true => loader.random_weights(self.seed)?,
                false => loader.load_weights()?,
            }));
        }
        let is_used = self.reads_beside_streams() || self.wants(Benchmark::Turns);
        ensure!(
            is_used,
            "--picture is for the parts stall, pictures and turns: add one to --parts"
        );
        Ok(Subject::Files(loader.load()?, files))
    }

    /// Clears the sizes of the parts that were not asked for, so that their loops run zero times.
    pub(super) fn drop_unwanted_sizes(&mut self) {
        self.sizes.read_tokens.retain(|_| self.parts.contains(&Benchmark::Read));
        self.sizes.decode_streams.retain(|_| self.parts.contains(&Benchmark::Decode));
        self.sizes.stall_policies.retain(|_| self.parts.contains(&Benchmark::Stall));
    }

    fn reads_beside_streams(&self) -> bool {
        self.wants(Benchmark::Stall) || self.wants(Benchmark::Pictures)
    }

    /// The most requests that any of the chosen benchmarks runs together.
    pub(super) fn at_once(&self) -> u32 {
        let stall = self.reads_beside_streams() || self.wants(Benchmark::Experts);
        let stall = stall.then_some(self.sizes.stall_streams + 1);
        self.sizes.decode_streams.iter().copied().chain(stall).max().unwrap_or(1)
    }

    /// The KV pool size that the most demanding part of the benchmark needs, in tokens. `None` if
    /// pictures make that unknown.
    pub(super) fn job(&self) -> Option<Tokens> {
        // Extra tokens per stream, because the first streams decode while the others' prompts are
        // read.
        const HEAD_START: u32 = 1024;
        let sizes = &self.sizes;
        let reads = sizes.read_tokens.iter().map(|&tokens| Tokens(tokens) + Tokens(1));
        let decodes = sizes.decodes().map(|(streams, context)| {
            let head_start = HEAD_START.max(context.saturating_mul(streams) / 16);
            let each = Tokens(context) + Tokens(sizes.decode_tokens) + Tokens(head_start);
            Tokens(each.0.saturating_mul(streams))
        });
        let stall = Stall::job(sizes.stall_tokens, sizes.stall_streams);
        let all = reads.chain(decodes).chain(self.wants(Benchmark::Stall).then_some(stall));
        let has_pictures = self.wants(Benchmark::Pictures) || self.wants(Benchmark::Turns);
        (!has_pictures).then(|| all.fold(Tokens(HEAD_START), Tokens::max))
    }

    /// Fails if any part's sizes don't fit the context or the KV pool, before time is spent on the
    /// other parts.
    pub(super) fn check_sizes(&self, engine: &Engine) -> Result<()> {
        let sizes = &self.sizes;
        let (context, pool) = (engine.capabilities().context, engine.capabilities().pool());
        let stream = |context| u64::from(context) + u64::from(sizes.decode_tokens) + 3;
        let reads =
            sizes.read_tokens.iter().map(|&tokens| ("--read-tokens", 1, u64::from(tokens) + 1));
        let decodes =
            sizes.decodes().map(|(streams, context)| ("the decode part", streams, stream(context)));
        let stall = ("--stall-tokens", 1, u64::from(sizes.stall_tokens) + 1);
        let stall = self.reads_beside_streams().then_some(stall);
        let turns = u64::from(sizes.turn_tokens) + u64::from(2 * Turns::REPLY_TOKENS) + 1;
        let turns = self.wants(Benchmark::Turns).then_some(("--turn-tokens", 1, turns));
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
