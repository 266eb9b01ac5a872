//! `laneway profile`: estimates a profile for a card that the user doesn't have, from its data sheet.

mod flag;
mod rates;

use std::io::{self, Write};
use std::num::NonZeroU32;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use laneway::device::{DataSheet, Estimate};
use laneway::error::ModelError;
use laneway::{Bytes, Limits, LoadError, Loader, Tokens, Work};
use laneway_testkit::sim::Profile;

pub use self::flag::{Machine, ProfileArg, help};
use crate::numbers::size;
use crate::{bars, output, program};

#[derive(clap::Args)]
#[command(
    after_help = "No weight is read or downloaded. On a card that you have, `calibrate` is more exact.

Examples:
  laneway profile --model config.json --device-rates flops=990T,bandwidth=3.35TB/s,memory=80GB -o h100.toml
  laneway profile --model Qwen/Qwen3-30B-A3B --weight-bits 4.5 --device-rates flops=121T,bandwidth=300GB/s,memory=24GB,link=32GB/s"
)]
pub struct Args {
    /// A model's config.json, its folder, a GGUF file, or a name on the Hugging Face hub
    #[arg(long, short, value_name = "CONFIG")]
    model: PathBuf,
    /// The card's peak figures: flops (dense bf16, without sparsity), bandwidth (of its memory),
    /// memory, and link (from the host, one way; needed only if the experts don't fit)
    #[arg(long, value_name = "NAME=VALUE,...", value_parser = rates::parse)]
    device_rates: DataSheet,
    /// The bits in each weight, scales included: 8.5 for Q8_0, 4.5 for Q4_K [default: a GGUF
    /// file's own, or else 16]
    #[arg(long, value_name = "BITS", value_parser = bits)]
    weight_bits: Option<f64>,
    /// How many requests can run at once [default: 64]
    #[arg(long, value_name = "N")]
    slots: Option<NonZeroU32>,
    /// How many tokens the KV cache holds, for all requests together [default: as for `serve`]
    #[arg(long, value_name = "N")]
    kv_tokens: Option<NonZeroU32>,
    /// The most tokens in one request [default: the model's context, which is also the most allowed]
    #[arg(long, value_name = "N")]
    context: Option<NonZeroU32>,
    /// The most device memory to use for experts, as in 12GiB [default: what is free]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    expert_memory: Option<Bytes>,
    /// For a model with recurrent state, the memory for snapshots of it [default: as for `serve`]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    snapshot_memory: Option<Bytes>,
    /// Leave out the model's encoder of pictures
    #[arg(long)]
    text_only: bool,
    /// Where to write the profile [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    if let Some(path) = &args.output {
        output::check_path(path)?;
        output::check_spares(path, &args.model)?;
        output::check_spares(path, &args.model.join("config.json"))?;
    }
    let estimate = args.estimate()?;
    let text = args.describe(&estimate)?;
    bars::note(format_args!("Estimated memory on {}", estimate.memory));
    match &args.output {
        Some(path) => output::replace(path, |mut file| file.write_all(text.as_bytes())),
        None => Ok(io::stdout().write_all(text.as_bytes())?),
    }
}

impl Args {
    fn estimate(&self) -> Result<Estimate> {
        let tokens = |count: Option<NonZeroU32>| count.map(|count| Tokens(count.get()));
        let mut limits = Limits::default();
        (limits.pool, limits.context) = (tokens(self.kv_tokens), tokens(self.context));
        (limits.expert_memory, limits.snapshot_memory) = (self.expert_memory, self.snapshot_memory);
        limits.slots = self.slots.map(NonZeroU32::get);
        let loader =
            Loader::new(&self.model).text_only(self.text_only).on_progress(bars::loading());
        let estimate = match loader.estimate(self.device_rates, self.weight_bits, limits) {
            // The usual hint for this error names flags that choose a real device.
            Err(LoadError::Model(error @ ModelError::TooLarge { .. })) => {
                bail!("{error}: give --device-rates more memory, or give fewer --weight-bits")
            }
            estimate => estimate?,
        };
        ensure!(
            estimate.experts_per_row.is_none() || self.device_rates.link.is_some(),
            "the card holds only some of the experts, so their uploads need a rate: add the link to \
             --device-rates, as in {}",
            rates::EXAMPLE
        );
        Ok(estimate)
    }

    /// The text of the profile, under a comment that says how it was made.
    fn describe(&self, estimate: &Estimate) -> Result<String> {
        let (model, card) = (self.model.display(), rates::describe(&self.device_rates));
        let bits = (estimate.weight_bits * 10.0).round() / 10.0;
        let subject = format!("{model} in {bits} bits on a card of {card}");
        let Estimate { capabilities, costs, link, memory, experts_per_row, .. } = estimate;
        let predict = |work: &Work| costs.predict(work);
        let profile = Profile::estimated(&subject, capabilities, &predict, *experts_per_row, *link)
            .context("the estimate is outside what a profile can hold")?;
        Ok(format!(
            "# This profile is an estimate from a data sheet, and nothing in it was measured on that card.\n\
             # Kernels are taken to reach the shares of the peak rates that they reach on an H100. To\n\
             # measure a card that you have, run `{} calibrate`.\n\
             #\n\
             # Memory on {memory}.\n\n{profile}",
            program::name().escape_debug()
        ))
    }
}

fn bits(text: &str) -> Result<f64, &'static str> {
    let bits = text.parse().ok().filter(|bits| (1.0..=16.0).contains(bits));
    bits.ok_or("it must be a number from 1 to 16, such as 4.5")
}
