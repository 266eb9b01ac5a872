//! Why a model could not be loaded.

use std::path::PathBuf;

use laneway_device::DeviceError;
use laneway_models::ModelError;
use laneway_text::TextError;

/// Why a model could not be loaded or started.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LoadError {
    /// There is nothing at this path, and it was not looked for on the hub.
    #[error("there is no folder {}, and {why_not_hub}", path.display())]
    #[non_exhaustive]
    NoFolder {
        /// The model as it was named.
        path: PathBuf,
        /// Why the path was not treated as a model's name on the hub.
        why_not_hub: &'static str,
    },
    /// There is no GGUF file at this path.
    #[error("there is no file {}, and GGUF files are not fetched from the hub", .0.display())]
    NoFile(PathBuf),
    /// The path is a file, and not a GGUF file.
    #[error(
        "{} is a file, but not GGUF: name the folder that holds config.json and the weights",
        .0.display()
    )]
    NotAFolder(PathBuf),
    /// Neither this machine nor the hub has a model of this name.
    #[error(
        "{0} is neither a folder here nor a model on the hub: check the spelling, and set \
         HF_TOKEN if it is private"
    )]
    NoModel(String),
    /// The model is not wholly in the cache, and the rest could not be downloaded.
    #[error("can't download {model}: {cause}")]
    #[non_exhaustive]
    Download {
        /// The model's name on the hub.
        model: String,
        /// What went wrong.
        cause: String,
    },
    /// The file given to [`Loader::chat_template_file`](crate::Loader::chat_template_file) can't be
    /// read, or holds no working template.
    #[error("can't use {} as the chat template: {cause}", path.display())]
    #[non_exhaustive]
    ChatTemplate {
        /// The path of the file.
        path: PathBuf,
        /// What is wrong with the file.
        cause: String,
    },
    /// The device is absent, or failed.
    #[error(transparent)]
    Device(#[from] DeviceError),
    /// The checkpoint is damaged, or describes a model that we can't run.
    #[error(transparent)]
    Model(#[from] ModelError),
    /// The tokenizer is missing or damaged.
    #[error(transparent)]
    Text(#[from] TextError),
    /// The engine could not be built.
    #[error(transparent)]
    Engine(#[from] laneway_core::ZeroCapacity),
}
