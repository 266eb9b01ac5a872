//! Finds the folder or file that a model's name stands for.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use laneway_gguf::Gguf;

use crate::progress::Watcher;
use crate::{LoadError, LoadProgress};

/// Which of a model's files are wanted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Files {
    Config,
    All,
}

/// Where `model` is: itself if it is a folder or a GGUF file, or else in the Hugging Face cache.
///
/// A name on the hub, `owner/name`, needs the `hub` feature. Its config, tokenizer and safetensors
/// weights are downloaded if the cache lacks any of them. Otherwise the network is not used, so a
/// cached model stays at the revision that was downloaded. This blocks.
pub fn locate(
    model: impl AsRef<Path>,
    on_progress: impl Fn(LoadProgress) + Send + Sync + 'static,
) -> Result<PathBuf, LoadError> {
    find(model.as_ref(), Files::All, &(Arc::new(on_progress) as Watcher))
}

pub(crate) fn find(model: &Path, files: Files, watcher: &Watcher) -> Result<PathBuf, LoadError> {
    if model.is_file() && files == Files::All && !Gguf::is_at(model) {
        return Err(LoadError::NotAFolder(model.to_owned()));
    }
    if model.exists() {
        return Ok(model.to_owned());
    }
    if model.extension().is_some_and(|name| name.eq_ignore_ascii_case("gguf")) {
        return Err(LoadError::NoFile(model.to_owned()));
    }
    let why_not_hub = match model.to_str().and_then(owner_and_name) {
        #[cfg(feature = "hub")]
        Some((owner, name)) => return crate::hub::fetch(owner, name, files, watcher),
        #[cfg(not(feature = "hub"))]
        Some(_) => {
            let _ = watcher;
            "this build lacks the `hub` feature that downloads models"
        }
        None => "a name on the hub looks like owner/name",
    };
    Err(LoadError::NoFolder { path: model.to_owned(), why_not_hub })
}

/// Only what the hub allows in a name is ever sent to it, or made part of a path in the cache.
fn owner_and_name(model: &str) -> Option<(&str, &str)> {
    let is_allowed = |part: &str| {
        part.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
            && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
    };
    model.split_once('/').filter(|(owner, name)| is_allowed(owner) && is_allowed(name))
}

#[cfg(test)]
mod tests {
    use super::owner_and_name;

    #[test]
    fn paths_are_not_taken_for_names_on_the_hub() {
        assert_eq!(owner_and_name("ibm/granite-3.1_a"), Some(("ibm", "granite-3.1_a")));
        for path in ["", "granite", "./a", "../a", "/a", "a/", "a/..", "a/b/c", "~/a", "a/b?c"] {
            assert_eq!(owner_and_name(path), None, "{path}");
        }
    }
}
