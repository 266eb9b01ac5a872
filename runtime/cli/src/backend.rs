//! The flags for a back end as a server would have it, for the subcommands that need no tokenizer.

use std::path::Path;

use anyhow::Result;
use laneway::{Limits, Weights};

use crate::model::ModelArgs;

#[derive(clap::Args)]
pub struct BackendArgs {
    /// Draw the weights at random. --model may then be a config.json
    #[arg(long)]
    random_weights: bool,
    #[command(flatten)]
    model: ModelArgs,
}

impl BackendArgs {
    pub fn model(&self) -> &Path {
        &self.model.model
    }

    pub fn weights(&self) -> Result<Weights> {
        Ok(match self.random_weights {
            true => self.model.loader().random_weights(0)?,
            false => self.model.loader().load_weights()?,
        })
    }

    /// The device's own limits, but for those that flags set.
    pub fn limits(&self) -> Limits {
        self.model.given_limits()
    }
}
