//! Joins a GGUF model with its `mmproj` file, in which llama.cpp's converter puts the encoder of
//! pictures.

use std::fs;
use std::path::{Path, PathBuf};

use laneway_gguf::{Gguf, Header};

use super::{GgufFile, entries, refuse_unused};
use crate::checkpoint::{Checkpoint, Source};
use crate::config::Fields;
use crate::error::{ModelError, Result};
use crate::vision::{self, Vision};

impl Checkpoint {
    /// Takes the encoder of pictures from the `mmproj` file at `path`, in place of any that
    /// [`open`](Self::open) found. The checkpoint must be a GGUF file of a model that takes pictures.
    pub fn with_mmproj(mut self, path: impl AsRef<Path>) -> Result<Self, ModelError> {
        let path = path.as_ref();
        let unfit = |cause| ModelError::UnfitMmproj { file: path.into(), cause };
        if !matches!(self.source, Source::Files { gguf: Some(_), .. }) {
            return Err(unfit("only a model in a GGUF file takes one".into()));
        }
        if !self.config.takes_mmproj() {
            return Err(unfit(format!("{} takes no pictures", self.config.architecture())));
        }
        self.add_encoder(Gguf::open(path)?).map_err(|cause| unfit(cause.to_string()))?;
        Ok(self)
    }

    /// Adds the encoder from the first `mmproj` file beside the model that has the model's
    /// `general.name` and fits it. A folder may hold several models' files, and another model's
    /// encoder of the same size would give wrong answers.
    pub(super) fn find_mmproj(&mut self) {
        const NAME: &str = "general.name";
        let Source::Files { gguf: Some(GgufFile { path, metadata }), .. } = &self.source else {
            return;
        };
        let Some(name) = metadata.get(NAME).filter(|_| self.config.takes_mmproj()).cloned() else {
            return;
        };
        let _ = beside(path)
            .into_iter()
            .filter_map(|path| Gguf::open(path).ok())
            .filter(|file| file.header.metadata.get(NAME) == Some(&name))
            .any(|file| self.add_encoder(file).is_ok());
    }

    /// Changes nothing unless it succeeds.
    fn add_encoder(&mut self, file: Gguf) -> Result<()> {
        let vision = Vision::of_mmproj(Fields::new(&file.header.metadata), self.config.spec.width)?;
        let (own, weights) = (entries(file.header.tensors, file.shards)?, vision::tensors(vision));
        weights.iter().try_for_each(|weight| own.check(weight))?;
        refuse_unused(&own, weights.iter(), "Qwen's encoder")?;
        if let Source::Files { tensors, .. } = &mut self.source {
            tensors.entries.extend(own.entries);
        }
        (self.config.vision, self.manifest.encoder) = (Some(vision), weights);
        Ok(())
    }
}

/// Fails if the file at `path`, which was named as a model, is an `mmproj` file.
pub(super) fn refuse_as_model(header: &Header, path: &Path) -> Result<()> {
    let is_encoder = header.metadata.get("general.architecture").is_some_and(|name| name == "clip");
    if is_encoder { Err(ModelError::MmprojAsModel { file: path.into() }) } else { Ok(()) }
}

/// Whether a file is named as `mmproj` files are.
pub(in crate::checkpoint) fn is_mmproj(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.to_string_lossy().to_lowercase().contains("mmproj"))
}

/// The `mmproj` files in the folder of `model`, in order of name.
fn beside(model: &Path) -> Vec<PathBuf> {
    let folder = model.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let files = fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path());
    let mut paths = Vec::from_iter(files.filter(|path| is_mmproj(path) && Gguf::is_at(path)));
    paths.sort();
    paths
}
