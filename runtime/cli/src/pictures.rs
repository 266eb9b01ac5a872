//! The `--picture` flag, which adds pictures to a prompt.

use std::path::PathBuf;

use laneway::PictureFile;
use laneway::error::PictureError;

/// The default model when `--picture` is given.
pub const MODEL: &str = "HuggingFaceTB/SmolVLM-256M-Instruct";

#[derive(clap::Args)]
pub struct PictureArgs {
    /// A PNG, JPEG, WebP or GIF file to put before the prompt's text. May be given several times
    #[arg(long, value_name = "FILE")]
    picture: Vec<PathBuf>,
}

impl PictureArgs {
    /// Reads the files and checks their headers. Call it before loading the model, to fail early.
    pub fn read(&self) -> Result<Vec<PictureFile>, PictureError> {
        self.picture.iter().map(PictureFile::read).collect()
    }
}
