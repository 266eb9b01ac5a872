//! The flags of `laneway bench`, and the checks on them.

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
    /// What to measure. With --picture, the default is pictures,turns
    #[arg(long, value_delimiter = ',', default_value = "read,decode,stall")]
    #[arg(default_value_if("picture", ArgPredicate::IsPresent, "pictures,turns"))]
    pub(super) parts: Vec<Part>,
    #[command(flatten)]
    pub(super) pictures: PictureArgs,
    /// Draw the weights at random. --model may then be a config.json
    #[arg(long, conflicts_with = "picture")]
    pub(super) random_weights: bool,
    /// Make the random routers favour some experts, by Zipf's law
    #[arg(long, requires = "random_weights")]
    pub(super) zipf_routing: bool,
    /// Seeds the prompts, the streams' draws, and the weights if they are random
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub(super) seed: u64,
    /// Report the median of this many runs
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = positive())]
    pub(super) repeat: u32,
    /// The policy for all but the parts that compare policies: a preset's name, or a file
    #[arg(long, value_name = "P", default_value = "default")]
    pub(super) policy: String,
    /// The streams' temperature. At 0 they may fall into loops, which need few experts
    #[arg(long, value_name = "T", default_value_t = 1.0)]
    pub(super) temperature: f32,
    /// The streams keep only this many of the likeliest tokens
    #[arg(long, value_name = "K", value_parser = positive())]
    pub(super) top_k: Option<u32>,
    /// Print one object, with times in seconds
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
    /// The prompt lengths to read
    #[arg(long, value_name = "N,..", default_value = "512,4096")]
    #[arg(value_delimiter = ',', value_parser = positive())]
    pub(super) read_tokens: Vec<u32>,
    /// The numbers of streams to decode together
    #[arg(long, value_name = "N,..", default_value = "1,4,16")]
    #[arg(value_delimiter = ',', value_parser = streams())]
    pub(super) decode_streams: Vec<u32>,
    /// The length of each of those streams' prompts: one for all, or one for each number of streams
    #[arg(long, value_name = "N,..", default_value = "32")]
    #[arg(value_delimiter = ',', value_parser = positive())]
    pub(super) decode_context: Vec<u32>,
    /// How many tokens of each of those streams are timed
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = positive())]
    pub(super) decode_tokens: u32,
    /// The length of the prompt that is read beside streams
    #[arg(long, value_name = "N", default_value_t = 4096, value_parser = positive())]
    pub(super) stall_tokens: u32,
    /// In the stall part, so many of its first rows are a picture's, which any model takes
    #[arg(long, value_name = "N", value_parser = positive())]
    pub(super) stall_picture_rows: Option<u32>,
    /// How many streams decode beside it
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = streams())]
    pub(super) stall_streams: u32,
    /// The policies to compare there
    #[arg(long, value_name = "P,..", value_delimiter = ',', default_value = "blocking,default")]
    pub(super) stall_policies: Vec<String>,
    /// How many tiles of random pixels stand for a picture, without --picture
    #[arg(long, value_name = "N", default_value_t = 9, value_parser = positive())]
    #[arg(conflicts_with = "picture")]
    pub(super) picture_tiles: u32,
    /// The length of a conversation's first turn
    #[arg(long, value_name = "N", default_value_t = 4000, value_parser = positive())]
    pub(super) turn_tokens: u32,
    #[command(flatten)]
    pub(super) experts: experts::ExpertSizes,
}

impl Sizes {
    /// Each number of streams, with the length of their prompts.
    pub(super) fn decodes(&self) -> impl Iterator<Item = (u32, u32)> {
        self.decode_streams.iter().copied().zip(self.decode_context.iter().copied().cycle())
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum Part {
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

pub(super) fn positive() -> RangedI64ValueParser<u32> {
    value_parser!(u32).range(1..)
}

fn streams() -> RangedI64ValueParser<u32> {
    value_parser!(u32).range(1..=4096)
}

impl Args {
    pub(super) fn wants(&self, part: Part) -> bool {
        self.parts.contains(&part)
    }

    pub(super) fn subject(&self) -> Result<Subject> {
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
    pub(super) fn drop_unwanted_sizes(&mut self) {
        self.sizes.read_tokens.retain(|_| self.parts.contains(&Part::Read));
        self.sizes.decode_streams.retain(|_| self.parts.contains(&Part::Decode));
        self.sizes.stall_policies.retain(|_| self.parts.contains(&Part::Stall));
    }

    fn reads_beside_streams(&self) -> bool {
        self.wants(Part::Stall) || self.wants(Part::Pictures)
    }

    pub(super) fn at_once(&self) -> u32 {
        let stall = self.reads_beside_streams() || self.wants(Part::Experts);
        let stall = stall.then_some(self.sizes.stall_streams + 1);
        self.sizes.decode_streams.iter().copied().chain(stall).max().unwrap_or(1)
    }

    /// The most positions that any part holds at once, unless that depends on pictures.
    pub(super) fn job(&self) -> Option<Tokens> {
        // The streams that start first go on while the others' prompts are read.
        const LEAD: u32 = 1024;
        let sizes = &self.sizes;
        let reads = sizes.read_tokens.iter().map(|&tokens| Tokens(tokens) + Tokens(1));
        let decodes = sizes.decodes().map(|(streams, context)| {
            let lead = LEAD.max(context.saturating_mul(streams) / 16);
            let each = Tokens(context) + Tokens(sizes.decode_tokens) + Tokens(lead);
            Tokens(each.0.saturating_mul(streams))
        });
        let stall = Stall::job(sizes.stall_tokens, sizes.stall_streams);
        let all = reads.chain(decodes).chain(self.wants(Part::Stall).then_some(stall));
        let has_pictures = self.wants(Part::Pictures) || self.wants(Part::Turns);
        (!has_pictures).then(|| all.fold(Tokens(LEAD), Tokens::max))
    }

    /// Refuses sizes that can't fit, before any time is spent on the others.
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
