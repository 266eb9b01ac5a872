//! Completes a snapshot from the hub. A file enters the cache only once it has been checked.

use std::fs;
use std::path::PathBuf;

use laneway_models::{Checkpoint, Config};

use super::Failure;
use super::cache::{Cache, is_plain};
use super::checked::Checked;
use super::client::{Client, Listing, Published};
use super::digest::Digest;
use super::snapshot::{self, Snapshot, State, Wanted};
use crate::LoadProgress;
use crate::locate::Files;
use crate::progress::Watcher;

/// The work that is done under the model's lock.
pub(super) struct Download<'a> {
    client: &'a Client<'a>,
    cache: &'a Cache,
    checked: &'a Checked<'a>,
    listing: &'a Listing,
    snapshot: Snapshot<'a>,
    watcher: &'a Watcher,
}

impl<'a> Download<'a> {
    pub fn new(
        client: &'a Client,
        cache: &'a Cache,
        checked: &'a Checked,
        listing: &'a Listing,
        watcher: &'a Watcher,
    ) -> Self {
        let snapshot = Snapshot::new(cache, checked, listing.commit.clone());
        Self { client, cache, checked, listing, snapshot, watcher }
    }

    /// The snapshot's folder, with `files` in it.
    pub fn run(self, files: Files) -> Result<PathBuf, Failure> {
        // With the listing saved first, a later load knows what an interrupted one left out.
        self.cache.set_listing(&self.listing.commit, &self.listing.files)?;
        self.get_each(snapshot::config_files())?;
        // A model that we can't run is refused before its weights are downloaded.
        Config::read(&self.snapshot.folder).map_err(Failure::Model)?;
        if files == Files::All {
            self.get_each(snapshot::tokenizer_files())?;
            self.get_weights()?;
            self.cache.clear_partials();
        }
        Ok(self.snapshot.folder)
    }

    fn get_each(&self, wanted: impl Iterator<Item = Wanted>) -> Result<(), Failure> {
        wanted
            .filter(|wanted| wanted.is_required || self.listing.files.contains(wanted.file))
            .try_for_each(|wanted| self.get(wanted.file))
    }

    fn get_weights(&self) -> Result<(), Failure> {
        if !snapshot::is_sharded(|file| self.listing.files.contains(file)) {
            return self.get(Checkpoint::SINGLE);
        }
        self.get(Checkpoint::INDEX)?;
        let shards = snapshot::shards(&self.snapshot.folder).map_err(Failure::Model)?;
        shards.iter().try_for_each(|shard| self.get(shard))
    }

    fn get(&self, file: &str) -> Result<(), Failure> {
        if !is_plain(file) {
            return Err(format!("its index names {file:?}, which is not a plain file name").into());
        }
        let state = self.snapshot.state(file);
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
                let path = self.snapshot.folder.join(file);
                let size = fs::metadata(&path).map_err(Failure::of_file(&path))?.len();
                if published.size.is_none_or(|published| published == size) {
                    return Ok(());
                }
                // With no hash, a later load could not tell that it is bad if this download failed.
                fs::remove_file(&path).map_err(Failure::of_file(&path))?;
                self.again(file, "the cached copy has the wrong size");
            }
            State::Good | State::Absent => {}
        }
        // Another revision often has the same contents.
        let cached = published.digest.clone().filter(|digest| {
            self.checked.matches(file, &self.cache.blob(digest), digest).unwrap_or(false)
        });
        let digest = cached.map_or_else(|| self.get_blob(file, &published), Ok)?;
        self.cache.link(&self.listing.commit, file, &digest)
    }

    /// A wrong hash earns one more try, since the bad bytes may be those of an earlier process.
    fn get_blob(&self, file: &str, published: &Published) -> Result<Digest, Failure> {
        const WRONG: &str = "what the hub sent does not match its published hash";
        if let Some(digest) = self.try_blob(file, published)? {
            return Ok(digest);
        }
        self.again(file, WRONG);
        self.try_blob(file, published)?.ok_or_else(|| format!("{file}: {WRONG}").into())
    }

    /// The new blob's name, or `None` if the download had the wrong hash and was thrown away.
    fn try_blob(&self, file: &str, published: &Published) -> Result<Option<Digest>, Failure> {
        let (commit, expected) = (&self.listing.commit, published.digest.as_ref());
        let key = expected.map_or_else(|| format!("{}-{file}", &**commit), Digest::to_string);
        let (path, partial) = self.cache.partial(&key)?;
        let failure = Failure::of_file(&path);
        self.client.transfer(commit, file, published.size, &partial)?;
        partial.sync_all().map_err(&failure)?;
        let digest = Digest::of_file(&path, expected).map_err(&failure)?;
        if expected.is_some_and(|expected| *expected != digest) {
            return fs::remove_file(&path).map(|()| None).map_err(failure);
        }
        self.checked.record(&path, &digest).map_err(failure)?;
        self.cache.add_blob(&path, &digest)?;
        Ok(Some(digest))
    }

    fn again(&self, file: &str, reason: &str) {
        (self.watcher)(LoadProgress::again(file, reason));
    }
}
