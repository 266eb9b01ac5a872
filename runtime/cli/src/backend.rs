//! The flags of the subcommands that need a model's weights but no tokenizer: `calibrate` and
//! `replay`.

use std::path::Path;

use anyhow::Result;
use laneway::{Limits, Weights};

use crate::model::ModelArgs;

#[derive(clap::Args)]
pub struct BackendArgs {
    /// Use random weights. --model may then be just a config.json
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

    /// The limits set by flags. The device chooses the rest, as it would for a server.
    pub fn limits(&self) -> Limits {
        self.model.given_limits()
    }
}
