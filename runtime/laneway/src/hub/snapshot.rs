//! Which files a model needs, and what state they are in within one snapshot of the cache.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use laneway_models::{Checkpoint, ModelError};
use laneway_text::Tokenizer;

use super::cache::{Cache, Commit};
use super::checked::Checked;
use super::digest::Digest;
use crate::locate::Files;

const CONFIG: &str = "config.json";
const GENERATION_CONFIG: &str = "generation_config.json";

/// A file that a load reads.
#[derive(Clone, Copy)]
pub(super) struct Wanted {
    pub file: &'static str,
    /// If not, a model may be published without it.
    pub is_required: bool,
}

/// The files that describe the model. Here and below the required file comes last, so that a tool
/// that looks only for that one does not take an interrupted download for a finished one.
pub(super) fn config_files() -> impl Iterator<Item = Wanted> {
    wanted(&[GENERATION_CONFIG], CONFIG)
}

pub(super) fn tokenizer_files() -> impl Iterator<Item = Wanted> {
    wanted(&Tokenizer::FILES[1..], Tokenizer::FILES[0])
}

fn wanted(optional: &[&'static str], required: &'static str) -> impl Iterator<Item = Wanted> {
    let optional = optional.iter().map(|&file| Wanted { file, is_required: false });
    optional.chain([Wanted { file: required, is_required: true }])
}

/// Whether the weights are in shards that an index names, for a model that `has` some files.
pub(super) fn is_sharded(has: impl Fn(&str) -> bool) -> bool {
    !has(Checkpoint::SINGLE) && has(Checkpoint::INDEX)
}

pub(super) fn shards(folder: &Path) -> Result<BTreeSet<String>, ModelError> {
    Ok(Checkpoint::index(folder)?.into_values().collect())
}

/// The state of one file of a snapshot.
#[derive(PartialEq, Eq)]
pub(super) enum State {
    /// It matches its hash, or it is not a link, which leaves no hash to compare with.
    Good,
    /// It links to a blob that another tool named by something other than a hash.
    Unhashed,
    /// There is no trace of it.
    Absent,
    /// It is there but can't be used, for this reason.
    Damaged(String),
}

pub(super) struct Snapshot<'a> {
    cache: &'a Cache,
    checked: &'a Checked<'a>,
    commit: Commit,
    pub folder: PathBuf,
}

impl<'a> Snapshot<'a> {
    pub fn new(cache: &'a Cache, checked: &'a Checked, commit: Commit) -> Self {
        Self { cache, checked, folder: cache.snapshot(&commit), commit }
    }

    pub fn state(&self, file: &str) -> State {
        let path = self.folder.join(file);
        let Ok(blob) = fs::read_link(&path) else {
            return if path.is_file() { State::Good } else { State::Absent };
        };
        let matches = match blob.file_name().and_then(|name| Digest::parse(name.to_str()?)) {
            Some(digest) => self.checked.matches(file, &path, &digest),
            None if path.is_file() => return State::Unhashed,
            None => Ok(false),
        };
        match matches {
            Ok(true) => State::Good,
            Ok(false) => State::Damaged("does not match its hash".to_owned()),
            Err(error) => State::Damaged(format!("can't be read: {error}")),
        }
    }

    pub fn survey(self, files: Files) -> Survey {
        let listing = self.cache.listing(&self.commit);
        let mut survey = Survey {
            commit: self.commit.clone(),
            folder: self.folder.clone(),
            flaw: None,
            doubtful: Vec::new(),
        };
        let tokenizer = tokenizer_files().filter(|_| files == Files::All);
        for Wanted { file, is_required } in config_files().chain(tokenizer) {
            let is_listed = listing.as_ref().map(|listing| listing.contains(file));
            match self.state(file) {
                State::Absent if !is_required && is_listed != Some(true) => {
                    if is_listed.is_none() && !self.cache.is_noted_absent(&self.commit, file) {
                        survey.doubtful.push(file);
                    }
                }
                state => survey.flaw = survey.flaw.or(flaw(file, state)),
            }
        }
        if files == Files::All && survey.flaw.is_none() {
            survey.flaw = self.flaw_in_weights();
        }
        survey
    }

    fn flaw_in_weights(&self) -> Option<String> {
        let flaw_in = |file: &str| flaw(file, self.state(file));
        if !is_sharded(|file| {
            self.folder.join(file).is_symlink() || self.folder.join(file).exists()
        }) {
            return flaw_in(Checkpoint::SINGLE);
        }
        flaw_in(Checkpoint::INDEX).or_else(|| match shards(&self.folder) {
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

/// How fit a snapshot is for loading.
pub(super) struct Survey {
    commit: Commit,
    folder: PathBuf,
    flaw: Option<String>,
    /// Optional files that the snapshot lacks, where only the hub can say if the model has them.
    doubtful: Vec<&'static str>,
}

impl Survey {
    pub fn commit(&self) -> &str {
        &self.commit
    }

    pub fn folder(&self) -> PathBuf {
        self.folder.clone()
    }

    /// The first thing that rules out loading it.
    pub fn flaw(&self) -> Option<&str> {
        self.flaw.as_deref()
    }

    /// Whether the hub could add nothing to it.
    pub fn is_whole(&self) -> bool {
        self.flaw.is_none() && self.doubtful.is_empty()
    }

    /// Whether to load this one in place of `other`: either `other` can't be loaded, or this one
    /// has a file that `other` seems to be missing, and misses none that `other` has.
    pub fn can_replace(&self, other: &Self) -> bool {
        let adds_to = |a: &Self, b: &Self| b.doubtful.iter().any(|it| a.folder.join(it).exists());
        self.flaw.is_none()
            && (other.flaw.is_some() || adds_to(self, other) && !adds_to(other, self))
    }
}
