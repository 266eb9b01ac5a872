//! One model's folder in the Hugging Face cache, in the layout of Python's `huggingface_hub`.
//!
//! `blobs/HASH` holds a file's contents, `snapshots/COMMIT/FILE` is a link to a blob, and
//! `refs/REVISION` holds the commit of a branch or tag. Files that only Laneway uses are under
//! `.laneway`. Readers take no lock, so every change is made by one atomic rename.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
#[cfg(unix)]
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::Failure;
use super::digest::{Digest, is_hex};
use crate::locate::Name;
use crate::watcher::Watcher;

/// A Git commit id. Parsing checks that it is 40 hex digits, so it is safe as a folder's name.
#[derive(Clone, derive_more::Display, PartialEq, Eq)]
pub(super) struct Commit(String);

impl Commit {
    pub fn parse(text: &str) -> Option<Self> {
        (text.len() == 40 && is_hex(text)).then(|| Self(text.to_owned()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// Whether `file` is a plain file name: it can't escape the folder that it is joined to, and has no
/// control characters.
pub(super) fn is_plain(file: &str) -> bool {
    !["", ".", ".."].contains(&file)
        && !file.contains(|c: char| c.is_control() || "/\\:".contains(c))
}

pub(super) struct Cache {
    root: PathBuf,
    lock: PathBuf,
}

impl Cache {
    pub fn new(caches: &Path, name: Name) -> Self {
        let folder = format!("models--{}--{}", name.owner, name.model);
        let lock = caches.join(".locks").join(&folder).join("laneway.lock");
        Self { root: caches.join(folder), lock }
    }

    /// The path of `name` under `.laneway`, which Python's tools don't use.
    pub fn own(&self, name: &str) -> PathBuf {
        self.root.join(".laneway").join(name)
    }

    pub fn snapshot(&self, commit: &Commit) -> PathBuf {
        self.root.join("snapshots").join(commit.as_str())
    }

    pub fn blob(&self, digest: &Digest) -> PathBuf {
        self.root.join("blobs").join(digest.to_string())
    }

    /// Takes the lock that must be held to call any method that writes. Calls `on_wait` first if
    /// another process holds it. The lock is released when the returned file is closed, even if
    /// this process is killed.
    pub fn lock(&self, watcher: &Watcher, on_wait: impl FnOnce()) -> Result<File, Failure> {
        let (file, mut on_wait) = (open_to_append(&self.lock)?, Some(on_wait));
        // Poll, because a wait inside the kernel could not be cancelled.
        while let Err(error) = file.try_lock() {
            let waited = match error {
                TryLockError::Error(error) => Err(error),
                TryLockError::WouldBlock => {
                    on_wait.take().into_iter().for_each(|call| call());
                    watcher.sleep(Watcher::TICK)
                }
            };
            waited.map_err(Failure::of_file(&self.lock))?;
        }
        Ok(file)
    }

    pub fn commit_of(&self, revision: &str) -> Option<Commit> {
        Commit::parse(revision).or_else(|| read_ref(&self.root.join("refs").join(revision)))
    }

    pub fn set_commit_of(&self, revision: &str, commit: &Commit) -> Result<(), Failure> {
        if self.commit_of(revision).as_ref() == Some(commit) {
            return Ok(());
        }
        self.write(&self.root.join("refs").join(revision), commit.as_str())
    }

    /// The snapshots that no branch or tag points to, newest first. These are usually older
    /// versions of a branch that has moved on. Named snapshots are left out, because another branch
    /// may hold quite a different model.
    pub fn unnamed_commits(&self) -> Vec<Commit> {
        let (mut named, mut paths) = (Vec::new(), vec![self.root.join("refs")]);
        while let Some(path) = paths.pop() {
            named.extend(read_ref(&path));
            paths.extend(entries(&path));
        }
        let mut folders: Vec<_> = entries(&self.root.join("snapshots")).collect();
        folders.sort_by_cached_key(|it| Reverse(it.metadata().and_then(|it| it.modified()).ok()));
        let commits = folders.iter().filter_map(|it| Commit::parse(it.file_name()?.to_str()?));
        commits.filter(|commit| !named.contains(commit)).collect()
    }

    /// The names of all the files in `commit`, if an earlier load saved the hub's listing.
    pub fn listing(&self, commit: &Commit) -> Option<BTreeSet<String>> {
        serde_json::from_slice(&fs::read(self.own("listings").join(commit.as_str())).ok()?).ok()
    }

    pub fn set_listing(&self, commit: &Commit, files: &BTreeSet<String>) -> Result<(), Failure> {
        self.write(&self.own("listings").join(commit.as_str()), &json!(files).to_string())
    }

    /// Whether Python's tools have recorded that `commit` has no such file. They do so with a
    /// marker under `.no_exist` after a failed request, or by saving the commit's file list.
    pub fn is_noted_absent(&self, commit: &Commit, file: &str) -> bool {
        let is_unlisted = || {
            let tree = fs::read(self.root.join("trees").join(format!("{commit}.json"))).ok()?;
            let tree: Value = serde_json::from_slice(&tree).ok()?;
            Some(!tree["files"].as_object()?.contains_key(file))
        };
        self.root.join(".no_exist").join(commit.as_str()).join(file).exists()
            || is_unlisted() == Some(true)
    }

    /// Opens the file that a download is written to, keeping any bytes from an earlier attempt.
    pub fn partial(&self, key: &str) -> Result<(PathBuf, File), Failure> {
        let path = self.own("partial").join(key);
        open_to_append(&path).map(|file| (path, file))
    }

    /// Deletes abandoned partial downloads, such as those of an earlier commit.
    pub fn clear_partials(&self) {
        let _ = fs::remove_dir_all(self.own("partial"));
    }

    /// Moves the finished download `partial` into `blobs`. It must have been verified against
    /// `digest`.
    pub fn add_blob(&self, partial: &Path, digest: &Digest) -> Result<(), Failure> {
        rename(partial, &self.blob(digest))
    }

    /// Links a blob into a snapshot as `file`. If the file system has no symbolic links, the blob
    /// is moved there instead, as Python's tools do.
    pub fn link(&self, commit: &Commit, file: &str, digest: &Digest) -> Result<(), Failure> {
        let link = self.scratch()?;
        let source = match symlink(Path::new("../../blobs").join(digest.to_string()), &link) {
            Ok(()) => link,
            Err(_) => self.blob(digest),
        };
        rename(&source, &self.snapshot(commit).join(file))
    }

    fn write(&self, path: &Path, text: &str) -> Result<(), Failure> {
        let scratch = self.scratch()?;
        File::create(&scratch)
            .and_then(|mut file| file.write_all(text.as_bytes()).and_then(|()| file.sync_all()))
            .map_err(Failure::of_file(&scratch))?;
        rename(&scratch, path)
    }

    /// An unused path at which to prepare a file or a link before renaming it into place.
    fn scratch(&self) -> Result<PathBuf, Failure> {
        let path = self.own("scratch");
        make_parent(&path).map_err(Failure::of_file(&path))?;
        let _ = fs::remove_file(&path);
        Ok(path)
    }
}

/// Opens the file at `path`, after creating it and its folder if they are missing.
fn open_to_append(path: &Path) -> Result<File, Failure> {
    let file =
        make_parent(path).and_then(|()| File::options().create(true).append(true).open(path));
    file.map_err(Failure::of_file(path))
}

fn rename(from: &Path, to: &Path) -> Result<(), Failure> {
    make_parent(to).and_then(|()| fs::rename(from, to)).map_err(Failure::of_file(to))
}

fn read_ref(path: &Path) -> Option<Commit> {
    Commit::parse(fs::read_to_string(path).ok()?.trim())
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn make_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

#[cfg(not(unix))]
fn symlink(_: PathBuf, _: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
