//! The flag that gives a prompt its pictures.

use std::path::PathBuf;

use laneway::PictureFile;
use laneway::error::PictureError;

/// The model that `--picture` makes the default.
pub const MODEL: &str = "HuggingFaceTB/SmolVLM-256M-Instruct";

#[derive(clap::Args)]
pub struct PictureArgs {
    /// A PNG, JPEG, WebP or GIF file to put before the prompt's text. May be given several times
    #[arg(long, value_name = "FILE")]
    picture: Vec<PathBuf>,
}

impl PictureArgs {
    /// Reads the files and checks their headers, which is worth doing before a model is loaded.
    pub fn read(&self) -> Result<Vec<PictureFile>, PictureError> {
        self.picture.iter().map(PictureFile::read).collect()
    }
}
