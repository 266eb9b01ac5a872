//! Remembers which cached files have been verified against their hashes, so that each start need
//! not hash gigabytes again.
//!
//! The record of a verified file is an empty file, whose name holds the verified file's hash, size
//! and modification time.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use super::cache::Cache;
use super::digest::Digest;
use crate::LoadProgress;
use crate::watcher::Watcher;

/// Hashing a file of this size or more is slow enough that the user is told about it.
const LARGE: u64 = 64 << 20;

pub(super) struct Verified<'a> {
    /// The folders for the empty files that record which files have been verified, in order of
    /// preference: the model's own folder, and the user's cache folder in case the model's is
    /// read-only.
    folders: Vec<PathBuf>,
    /// The results of hashing during this load, by record name. Unlike the records on disk, this
    /// also remembers mismatches.
    results: RefCell<HashMap<String, bool>>,
    watcher: &'a Watcher,
}

impl<'a> Verified<'a> {
    pub fn new(cache: &Cache, watcher: &'a Watcher) -> Self {
        let users = dirs::cache_dir().map(|folder| folder.join("laneway/checked"));
        let folders = [cache.own("checked")].into_iter().chain(users).collect();
        Self { folders, results: RefCell::default(), watcher }
    }

    /// Whether the file at `path` has the hash `digest`. `file` is its name in progress messages.
    pub fn matches(&self, file: &str, path: &Path, digest: &Digest) -> io::Result<bool> {
        let records = record_names(path, digest)?;
        if self.folders.iter().any(|folder| folder.join(&records[0]).exists()) {
            return Ok(true);
        }
        if let Some(&result) = self.results.borrow().get(&records[0]) {
            return Ok(result);
        }
        if fs::metadata(path)?.len() >= LARGE {
            self.watcher.report(LoadProgress::notice(file, format!("Checking the cached {file}")));
        }
        let result = Digest::of_file(path, Some(digest), self.watcher)? == *digest;
        if result {
            self.write(&records);
        }
        self.results.borrow_mut().insert(records[0].clone(), result);
        Ok(result)
    }

    /// Records that the file at `path` has just been found to have this hash.
    pub fn record(&self, path: &Path, digest: &Digest) -> io::Result<()> {
        record_names(path, digest).map(|records| self.write(&records))
    }

    /// Writes the records to the first folder that is writable. Errors are ignored, because the
    /// only harm is that the next start hashes the file again.
    fn write(&self, records: &[String]) {
        let _ = self.folders.iter().any(|folder| {
            fs::create_dir_all(folder).is_ok()
                && records.iter().all(|name| File::create(folder.join(name)).is_ok())
        });
    }
}

/// The two record names for a file: one with its exact modification time, and one in whole seconds.
/// The second still matches after the cache has been copied through an archive or a container
/// image, which drop fractions of a second.
fn record_names(path: &Path, digest: &Digest) -> io::Result<[String; 2]> {
    let metadata = fs::metadata(path)?;
    let time = metadata.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default();
    let name = |nanos| format!("{digest}-{}-{}.{nanos:09}", metadata.len(), time.as_secs());
    Ok([time.subsec_nanos(), 0].map(name))
}
