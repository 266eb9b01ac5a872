//! Downloads the files that a snapshot lacks. A file enters the cache only after it has been
//! verified.

use std::fs;
use std::path::Path;

use laneway_models::{Checkpoint, Config};

use super::cache::is_plain;
use super::client::{Client, Listing, Published};
use super::digest::Digest;
use super::snapshot::{self, State, Wanted};
use super::{Failure, Fetch};
use crate::LoadProgress;
use crate::locate::Files;

/// The download of one snapshot. The model's lock must be held while it runs.
pub(super) struct Download<'a> {
    pub fetch: &'a Fetch<'a>,
    pub client: Client<'a>,
    pub listing: &'a Listing,
    /// The snapshot's folder in the cache.
    pub folder: &'a Path,
}

impl Download<'_> {
    /// Downloads the wanted files that are missing or damaged.
    pub fn run(self) -> Result<(), Failure> {
        // Save the listing first, so that if this load is interrupted, the next can tell which
        // files are missing.
        self.fetch.cache.set_listing(&self.listing.commit, &self.listing.files)?;
        self.get_each(snapshot::CONFIG)?;
        // Read the config now, to refuse an unsupported model before downloading its weights.
        Config::read(self.folder)?;
        if self.fetch.files == Files::All {
            self.get_each(snapshot::TOKENIZER)?;
            self.get_weights()?;
            self.fetch.cache.clear_partials();
        }
        Ok(())
    }

    /// Gets a group of files. The required file comes last, so that a tool that checks only for
    /// that file doesn't mistake an interrupted download for a finished one.
    fn get_each(&self, Wanted { required, optional }: Wanted) -> Result<(), Failure> {
        let listed = optional.iter().filter(|&&file| self.listing.files.contains(file));
        listed.chain([&required]).try_for_each(|file| self.get(file))
    }

    fn get_weights(&self) -> Result<(), Failure> {
        if !snapshot::is_sharded(|file| self.listing.files.contains(file)) {
            return self.get(Checkpoint::SINGLE);
        }
        self.get(Checkpoint::INDEX)?;
        snapshot::shards(self.folder)?.iter().try_for_each(|shard| self.get(shard))
    }

    fn get(&self, file: &str) -> Result<(), Failure> {
        if !is_plain(file) {
            return Err(format!("its index names {file:?}, which is not a plain file name").into());
        }
        let state = self.fetch.state(self.folder, file);
        if state == State::Good {
            return Ok(());
        }
        if !self.listing.files.contains(file) {
            return Err(format!("it has no {file}").into());
        }
        let published = self.client.describe(&self.listing.commit, file)?;
        match state {
            State::Damaged(reason) => self.again(file, &format!("the cached copy {reason}")),
            State::Unhashed => {
                let path = self.folder.join(file);
                let size = fs::metadata(&path).map_err(Failure::of_file(&path))?.len();
                if published.size.is_none_or(|published| published == size) {
                    return Ok(());
                }
                // Delete the bad copy now. It has no hash, so if the new download failed, a later
                // load could not tell that it is bad.
                fs::remove_file(&path).map_err(Failure::of_file(&path))?;
                self.again(file, "the cached copy has the wrong size");
            }
            State::Good | State::Absent => {}
        }
        // Reuse a cached blob if there is one, since revisions often share files.
        let Fetch { cache, verified, .. } = self.fetch;
        let is_cached = |it: &Digest| verified.matches(file, &cache.blob(it), it).unwrap_or(false);
        let cached = published.digest.clone().filter(is_cached);
        let digest = cached.map_or_else(|| self.get_blob(file, &published), Ok)?;
        cache.link(&self.listing.commit, file, &digest)
    }

    /// Downloads `file` as a blob. After a wrong hash it tries once more from the start, because
    /// the bad bytes may have been left by an earlier, interrupted download.
    fn get_blob(&self, file: &str, published: &Published) -> Result<Digest, Failure> {
        const WRONG: &str = "what the hub sent does not match its published hash";
        if let Some(digest) = self.try_blob(file, published)? {
            return Ok(digest);
        }
        self.again(file, WRONG);
        self.try_blob(file, published)?.ok_or_else(|| format!("{file}: {WRONG}").into())
    }

    /// Downloads `file` once, and returns its hash. Returns `None`, and deletes the download, if
    /// the hash is not the published one.
    fn try_blob(&self, file: &str, published: &Published) -> Result<Option<Digest>, Failure> {
        let (commit, expected) = (&self.listing.commit, published.digest.as_ref());
        let key = expected.map_or_else(|| format!("{commit}-{file}"), Digest::to_string);
        let (path, partial) = self.fetch.cache.partial(&key)?;
        let failure = Failure::of_file(&path);
        self.client.transfer(commit, file, published.size, &partial)?;
        partial.sync_all().map_err(&failure)?;
        let digest = Digest::of_file(&path, expected, self.fetch.watcher).map_err(&failure)?;
        if expected.is_some_and(|expected| *expected != digest) {
            return fs::remove_file(&path).map(|()| None).map_err(failure);
        }
        self.fetch.verified.record(&path, &digest).map_err(failure)?;
        self.fetch.cache.add_blob(&path, &digest)?;
        Ok(Some(digest))
    }

    fn again(&self, file: &str, reason: &str) {
        self.fetch.watcher.report(LoadProgress::again(file, reason));
    }
}
