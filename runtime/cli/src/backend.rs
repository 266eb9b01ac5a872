//! The flags of the subcommands that need a model's weights but no tokenizer: `calibrate` and
//! `replay`.

use anyhow::Result;
use laneway::Weights;

use crate::model::ModelArgs;

#[derive(clap::Args)]
pub struct BackendArgs {
    /// Use random weights. --model may then be just a config.json
    #[arg(long)]
    random_weights: bool,
    #[command(flatten)]
    pub model: ModelArgs,
}

impl BackendArgs {
    pub fn weights(&self) -> Result<Weights> {
        Ok(match self.random_weights {
            true => self.model.loader().random_weights(0)?,
            false => self.model.loader().load_weights()?,
        })
    }

    /// The words to add to a run's description if its weights are random. Empty otherwise.
    pub fn caveat(&self) -> &'static str {
        if self.random_weights { " with random weights" } else { "" }
    }
}
