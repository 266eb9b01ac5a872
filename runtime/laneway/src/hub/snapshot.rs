//! Which files a model needs, and whether one snapshot in the cache has them intact.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use laneway_models::{Checkpoint, ModelError};
use laneway_text::Tokenizer;

use super::Fetch;
use super::cache::Commit;
use super::digest::Digest;
use crate::locate::Files;

/// A group of files that loading a model reads.
pub(super) struct Wanted {
    /// The file that every model must have.
    pub required: &'static str,
    /// The files that a model may be published without.
    pub optional: &'static [&'static str],
}

pub(super) const CONFIG: Wanted =
    Wanted { required: "config.json", optional: &["generation_config.json"] };

pub(super) const TOKENIZER: Wanted =
    Wanted { required: Tokenizer::FILES[0], optional: Tokenizer::FILES.split_at(1).1 };

/// Whether the weights are split into shards that an index lists. `has` says if a file exists.
pub(super) fn is_sharded(has: impl Fn(&str) -> bool) -> bool {
    !has(Checkpoint::SINGLE) && has(Checkpoint::INDEX)
}

pub(super) fn shards(folder: &Path) -> Result<BTreeSet<String>, ModelError> {
    Ok(Checkpoint::index(folder)?.into_values().collect())
}

/// The state of one file of a snapshot.
#[derive(PartialEq, Eq)]
pub(super) enum State {
    /// The file matches its hash. A file that is not a link also counts, as it has no hash to
    /// check.
    Good,
    /// The file links to a blob that another tool has named by something other than its hash.
    Unhashed,
    /// The file doesn't exist.
    Absent,
    /// The file exists but can't be used, for the given reason.
    Damaged(String),
}

/// The result of inspecting a snapshot: whether it can be loaded, and whether it may be incomplete.
pub(super) struct Inspection {
    pub commit: Commit,
    pub folder: PathBuf,
    /// The first reason found why the snapshot can't be loaded.
    pub flaw: Option<String>,
    /// Optional files that the snapshot lacks, and that the model may or may not have on the hub.
    doubtful: Vec<&'static str>,
}

impl Inspection {
    /// Whether the snapshot is known to be complete, so that the hub need not be asked.
    pub fn is_complete(&self) -> bool {
        self.flaw.is_none() && self.doubtful.is_empty()
    }

    /// Whether to load this snapshot instead of `other`. It must be loadable, and either `other` is
    /// not, or it has an optional file that `other` may be missing while the reverse is not true.
    pub fn can_replace(&self, other: &Self) -> bool {
        let adds_to = |a: &Self, b: &Self| b.doubtful.iter().any(|it| a.folder.join(it).exists());
        self.flaw.is_none()
            && (other.flaw.is_some() || adds_to(self, other) && !adds_to(other, self))
    }
}

impl Fetch<'_> {
    /// The state of `file` in the snapshot whose folder is `folder`.
    pub(super) fn state(&self, folder: &Path, file: &str) -> State {
        let path = folder.join(file);
        let Ok(blob) = fs::read_link(&path) else {
            return if path.is_file() { State::Good } else { State::Absent };
        };
        let matches = match blob.file_name().and_then(|name| Digest::parse(name.to_str()?)) {
            Some(digest) => self.verified.matches(file, &path, &digest),
            None if path.is_file() => return State::Unhashed,
            None => Ok(false),
        };
        match matches {
            Ok(true) => State::Good,
            Ok(false) => State::Damaged("does not match its hash".to_owned()),
            Err(error) => State::Damaged(format!("can't be read: {error}")),
        }
    }

    /// Checks the wanted files in the cached snapshot of `commit`.
    pub(super) fn inspect(&self, commit: Commit) -> Inspection {
        let (folder, listing) = (self.cache.snapshot(&commit), self.cache.listing(&commit));
        let (mut first_flaw, mut doubtful) = (None, Vec::new());
        let tokenizer = (self.files == Files::All).then_some(TOKENIZER);
        for Wanted { required, optional } in [CONFIG].into_iter().chain(tokenizer) {
            for &file in optional.iter().chain([&required]) {
                let is_listed = listing.as_ref().map(|listing| listing.contains(file));
                match self.state(&folder, file) {
                    State::Absent if file != required && is_listed != Some(true) => {
                        if is_listed.is_none() && !self.cache.is_noted_absent(&commit, file) {
                            doubtful.push(file);
                        }
                    }
                    state => first_flaw = first_flaw.or(flaw(file, state)),
                }
            }
        }
        if self.files == Files::All && first_flaw.is_none() {
            first_flaw = self.flaw_in_weights(&folder);
        }
        Inspection { commit, folder, flaw: first_flaw, doubtful }
    }

    fn flaw_in_weights(&self, folder: &Path) -> Option<String> {
        let flaw_in = |file: &str| flaw(file, self.state(folder, file));
        if !is_sharded(|file| folder.join(file).is_symlink() || folder.join(file).exists()) {
            return flaw_in(Checkpoint::SINGLE);
        }
        flaw_in(Checkpoint::INDEX).or_else(|| match shards(folder) {
            Ok(shards) => shards.iter().find_map(|shard| flaw_in(shard)),
            Err(error) => Some(error.to_string()),
        })
    }
}

fn flaw(file: &str, state: State) -> Option<String> {
    let file = file.escape_debug();
    match state {
        State::Good | State::Unhashed => None,
        State::Absent => Some(format!("the cache lacks {file}")),
        State::Damaged(reason) => Some(format!("the cached {file} {reason}")),
    }
}
