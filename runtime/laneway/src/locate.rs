//! Finds the folder or file that a model's name stands for.

use std::fmt;
use std::path::{Path, PathBuf};

use laneway_gguf::Gguf;

use crate::watcher::Watcher;
use crate::{LoadError, LoadProgress};

/// Which of a model's files are wanted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Files {
    Config,
    All,
}

/// Returns the path of `model`: `model` itself if it is a folder or a GGUF file, or else its folder
/// in the Hugging Face cache.
///
/// A name on the hub, `owner/name` or `owner/name@revision`, needs the `hub` feature. Its config,
/// tokenizer and safetensors weights are downloaded if they are missing from the cache or damaged
/// there. A cached model stays at the revision that was downloaded. This blocks.
pub fn locate(
    model: impl AsRef<Path>,
    on_progress: impl Fn(LoadProgress) + Send + Sync + 'static,
) -> Result<PathBuf, LoadError> {
    find(model.as_ref(), Files::All, &Watcher::new(on_progress))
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
    let why_not_hub = match model.to_str().and_then(Name::parse) {
        #[cfg(feature = "hub")]
        Some(name) => return crate::hub::fetch(name, files, watcher),
        #[cfg(not(feature = "hub"))]
        Some(_) => {
            let _ = watcher;
            "this build lacks the `hub` feature that downloads models"
        }
        None => "a name on the hub looks like owner/name or owner/name@revision",
    };
    Err(LoadError::NoFolder { path: model.to_owned(), why_not_hub })
}

/// A model's name on the hub.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Name<'a> {
    pub owner: &'a str,
    pub model: &'a str,
    /// The branch, tag or commit that the user pinned.
    pub revision: Option<&'a str>,
}

impl<'a> Name<'a> {
    /// Parses `owner/name` or `owner/name@revision`. Characters that the hub doesn't allow are
    /// rejected, because the parts go into URLs and into paths in the cache.
    fn parse(text: &'a str) -> Option<Self> {
        let is_allowed = |part: &str| {
            part.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
                && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        };
        let (name, revision) = text.split_once('@').map_or((text, None), |(a, b)| (a, Some(b)));
        let (owner, model) = name.split_once('/')?;
        let mut parts = revision.into_iter().flat_map(|it| it.split('/')).chain([owner, model]);
        parts.all(is_allowed).then_some(Self { owner, model, revision })
    }

    /// The pinned revision, or else the default branch.
    #[cfg(feature = "hub")]
    pub fn revision(&self) -> &'a str {
        self.revision.unwrap_or("main")
    }
}

impl fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.owner, self.model)?;
        self.revision.map_or(Ok(()), |revision| write!(f, "@{revision}"))
    }
}

#[cfg(test)]
mod tests {
    use super::Name;

    #[test]
    fn paths_are_not_taken_for_names_on_the_hub() {
        let name = Name { owner: "ibm", model: "granite-3.1_a", revision: None };
        assert_eq!(Name::parse("ibm/granite-3.1_a"), Some(name));
        for path in ["", "granite", "./a", "../a", "/a", "a/", "a/..", "a/b/c", "~/a", "a/b?c"] {
            assert_eq!(Name::parse(path), None, "{path}");
        }
    }

    #[test]
    fn a_revision_can_have_slashes_but_not_leave_its_folder() {
        assert_eq!(Name::parse("a/b@refs/pr/1").unwrap().revision, Some("refs/pr/1"));
        for name in ["a/b@", "a/b@..", "a/b@c/../..", "a/b@/c", "a/b@c@d", "a@c/b", "a/b@c\\d"] {
            assert_eq!(Name::parse(name), None, "{name}");
        }
    }
}
