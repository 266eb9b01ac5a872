//! The flags for mixture-of-experts models: the expert cache, and the experts' matmuls.

use std::num::NonZeroU32;

use laneway::device::{ExpertMatmul, Slack};
use laneway::{Bytes, Limits, Loader, Rows};

use crate::numbers::size;

#[derive(clap::Args)]
#[command(next_help_heading = "Experts")]
pub struct ExpertArgs {
    /// The most device memory to use for experts, as in 12GiB. Experts that don't fit stay in host
    /// memory [default: what is free]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    expert_memory: Option<Bytes>,
    /// In steps of at least this many tokens, upload every expert that is not on the device, and
    /// not only those that the router picks [default: 1024]
    #[arg(long, value_name = "N")]
    stream_all_from: Option<NonZeroU32>,
    /// Let a read borrow only as much of the expert cache as a chunk of this many tokens needs
    /// [default: up to the lend cap]
    #[arg(long, value_name = "N")]
    lendable_rows: Option<NonZeroU32>,
    /// Compute some of the experts that a GPU's cache lacks on the CPU, instead of uploading them.
    /// Decoding can be faster, but an answer's rounding then depends on timing
    #[arg(long, conflicts_with = "exact")]
    host_misses: bool,
    /// How the experts' matmuls are launched: auto, sorted or one-by-one. On a GPU, the last two
    /// make an answer's rounding depend on the batch
    #[arg(long, value_name = "HOW", default_value_t)]
    expert_matmul: ExpertMatmul,
    /// For --expert-matmul sorted, how many padding rows are allowed, as a percentage of the real
    /// rows
    #[arg(long, value_name = "PERCENT", default_value_t = Slack::default().0)]
    expert_slack: u32,
}

impl ExpertArgs {
    pub fn configure(&self, loader: Loader) -> Loader {
        loader
            .expert_memory(self.expert_memory)
            .host_misses(self.host_misses)
            .expert_matmul(self.expert_matmul)
            .expert_slack(Slack(self.expert_slack))
    }

    /// The limits that these flags set.
    pub fn limits(&self) -> Limits {
        let mut limits = Limits::default();
        limits.stream_all_from = self.stream_all_from.map(|rows| Rows(rows.get()));
        limits.lendable_rows = self.lendable_rows.map(|rows| Rows(rows.get()));
        limits
    }
}
