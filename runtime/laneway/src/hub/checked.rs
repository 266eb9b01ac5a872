//! Remembers which files have matched their hashes, so that a start need not read gigabytes.
//!
//! The record for a file is an empty file whose name has its hash, size and modification time.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use super::cache::Cache;
use super::digest::Digest;
use crate::LoadProgress;
use crate::progress::Watcher;

/// Hashing a file of this size takes long enough that the user should be told.
const LARGE: u64 = 64 << 20;

pub(super) struct Checked<'a> {
    /// Where records are kept: beside the model, or in the user's own cache if that is read-only.
    folders: Vec<PathBuf>,
    /// The results of this load by record name, which include the files that did not match.
    results: RefCell<HashMap<String, bool>>,
    watcher: &'a Watcher,
}

impl<'a> Checked<'a> {
    pub fn new(cache: &Cache, watcher: &'a Watcher) -> Self {
        let users = dirs::cache_dir().map(|folder| folder.join("laneway/checked"));
        let folders = [cache.own("checked")].into_iter().chain(users).collect();
        Self { folders, results: RefCell::default(), watcher }
    }

    /// Whether the contents at `path` have this hash. `file` is what the user knows them as.
    pub fn matches(&self, file: &str, path: &Path, digest: &Digest) -> io::Result<bool> {
        let records = record_names(path, digest)?;
        if self.folders.iter().any(|folder| folder.join(&records[0]).exists()) {
            return Ok(true);
        }
        if let Some(&result) = self.results.borrow().get(&records[0]) {
            return Ok(result);
        }
        if fs::metadata(path)?.len() >= LARGE {
            (self.watcher)(LoadProgress::notice(file, format!("Checking the cached {file}")));
        }
        let result = Digest::of_file(path, Some(digest))? == *digest;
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

    /// If no folder can be written, the only harm is that the next start hashes the file again.
    fn write(&self, records: &[String]) {
        let _ = self.folders.iter().any(|folder| {
            fs::create_dir_all(folder).is_ok()
                && records.iter().all(|name| File::create(folder.join(name)).is_ok())
        });
    }
}

/// The record for the file as it is, and for a copy of it that went through an archive or a
/// container image, which keep only whole seconds.
fn record_names(path: &Path, digest: &Digest) -> io::Result<[String; 2]> {
    let metadata = fs::metadata(path)?;
    let time = metadata.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default();
    let name = |nanos| format!("{digest}-{}-{}.{nanos:09}", metadata.len(), time.as_secs());
    Ok([time.subsec_nanos(), 0].map(name))
}
