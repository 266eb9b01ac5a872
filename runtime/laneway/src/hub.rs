//! Downloads a model into the Hugging Face cache, which Python's tools share.
//!
//! The cache's place, the endpoint and the token are the hub client's own settings: `HF_HOME`,
//! `HF_HUB_CACHE`, `HF_ENDPOINT` and `HF_TOKEN`.

use std::collections::BTreeSet;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, iter};

use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClientSync, HFError, HFRepositorySync, RepoTypeModel};
use laneway_engine::Bytes;
use laneway_models::{Checkpoint, Config, ModelError};
use laneway_text::Tokenizer;

use crate::locate::Files;
use crate::progress::Watcher;
use crate::{LoadError, LoadProgress};

const CONFIG: &str = "config.json";
const GENERATION_CONFIG: &str = "generation_config.json";
const TOKENIZER: &str = Tokenizer::FILES[0];
const WEIGHTS: &str = Checkpoint::SINGLE;
const INDEX: &str = Checkpoint::INDEX;

/// The model's folder in the cache, with `files` in it.
pub(crate) fn fetch(
    owner: &str,
    name: &str,
    files: Files,
    watcher: &Watcher,
) -> Result<PathBuf, LoadError> {
    match cached(owner, name) {
        Some(folder) if holds(&folder, files) => Ok(folder),
        _ => Repository::open(owner, name, watcher)?.download(files),
    }
}

fn cached(owner: &str, name: &str) -> Option<PathBuf> {
    let root = hf_hub::resolve_cache_dir().join(format!("models--{owner}--{name}"));
    let commit = fs::read_to_string(root.join("refs").join("main")).ok()?;
    Some(root.join("snapshots").join(commit.trim()))
}

/// A file appears in the cache only once it is whole, and optional files are downloaded before
/// those checked here. So an interrupted download is never taken for a finished one.
fn holds(folder: &Path, files: Files) -> bool {
    let has = |file: &str| folder.join(file).is_file();
    let has_shards = || shards(folder).is_ok_and(|shards| shards.iter().all(|shard| has(shard)));
    has(CONFIG) && (files == Files::Config || has(TOKENIZER) && (has(WEIGHTS) || has_shards()))
}

fn shards(folder: &Path) -> Result<BTreeSet<String>, ModelError> {
    Ok(Checkpoint::index(folder)?.into_values().collect())
}

/// A model on the hub.
struct Repository<'a> {
    remote: HFRepositorySync<RepoTypeModel>,
    listing: BTreeSet<String>,
    watcher: &'a Watcher,
}

impl<'a> Repository<'a> {
    fn open(owner: &str, name: &str, watcher: &'a Watcher) -> Result<Self, LoadError> {
        let model = format!("{owner}/{name}");
        let remote =
            HFClientSync::new().map_err(|error| failure(&model, &error))?.model(owner, name);
        let info = remote.info().send().map_err(|error| match error {
            // The hub doesn't let on whether a model is absent or private.
            HFError::RepoNotFound { .. }
            | HFError::AuthRequired { .. }
            | HFError::Forbidden { .. } => LoadError::NoModel(model.clone()),
            error => failure(&model, &error),
        })?;
        let listing = info.siblings.into_iter().flatten().map(|file| file.rfilename).collect();
        Ok(Self { remote, listing, watcher })
    }

    fn download(&self, files: Files) -> Result<PathBuf, LoadError> {
        self.get_if_listed(GENERATION_CONFIG)?;
        let mut folder = self.get(CONFIG)?;
        folder.pop();
        // A model that we can't run is refused before its weights are downloaded.
        Config::read(&folder)?;
        if files == Files::Config {
            return Ok(folder);
        }
        Tokenizer::FILES[1..].iter().try_for_each(|file| self.get_if_listed(file))?;
        self.get(TOKENIZER)?;
        if self.listing.contains(WEIGHTS) || !self.listing.contains(INDEX) {
            self.get(WEIGHTS)?;
        } else {
            self.get(INDEX)?;
            shards(&folder)?.iter().try_for_each(|shard| self.get(shard).map(drop))?;
        }
        Ok(folder)
    }

    fn get_if_listed(&self, file: &str) -> Result<(), LoadError> {
        if self.listing.contains(file) { self.get(file).map(drop) } else { Ok(()) }
    }

    fn get(&self, file: &str) -> Result<PathBuf, LoadError> {
        if !self.listing.contains(file) || file.contains(['/', '\\']) {
            return Err(self.fault(format!("it has no {file}")));
        }
        loop {
            let reporter = Reporter { file: file.into(), watcher: self.watcher.clone() };
            match self.remote.download_file().filename(file).progress(reporter).send() {
                // Another process is downloading this file. Each try waits for a while.
                Err(HFError::CacheLockTimeout { .. }) => {}
                result => return result.map_err(|error| failure(&self.remote.repo_path(), &error)),
            }
        }
    }

    fn fault(&self, cause: String) -> LoadError {
        LoadError::Download { model: self.remote.repo_path(), cause }
    }
}

fn failure(model: &str, error: &HFError) -> LoadError {
    let root = iter::successors(error.source(), |&cause| cause.source()).last();
    let cause = match (error, root) {
        (HFError::AuthRequired { .. } | HFError::Forbidden { .. }, _) => {
            "access is denied: accept its terms on the hub, and set HF_TOKEN".to_owned()
        }
        (HFError::Request { .. }, Some(root)) => {
            format!("the connection to the hub failed: {root}")
        }
        _ => error.to_string(),
    };
    LoadError::Download { model: model.to_owned(), cause }
}

/// Passes on the progress of one file.
struct Reporter {
    file: Arc<str>,
    watcher: Watcher,
}

impl ProgressHandler for Reporter {
    fn on_progress(&self, event: &ProgressEvent) {
        let (done, total) = match event {
            ProgressEvent::Download(DownloadEvent::Progress { files }) if !files.is_empty() => {
                (files[0].bytes_completed, files[0].total_bytes)
            }
            ProgressEvent::Download(DownloadEvent::AggregateProgress {
                bytes_completed,
                total_bytes,
                ..
            }) => (*bytes_completed, *total_bytes),
            _ => return,
        };
        let download = Some(self.file.clone());
        (self.watcher)(LoadProgress { download, done: Bytes(done), total: Bytes(total) });
    }
}
