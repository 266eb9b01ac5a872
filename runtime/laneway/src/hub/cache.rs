//! One model's folder in the cache, in the layout of Python's `huggingface_hub`.
//!
//! `blobs/HASH` holds a file's contents, `snapshots/COMMIT/FILE` is a link to a blob, and
//! `refs/REVISION` holds the commit of a branch or tag. What only we use is under `.laneway`.
//! Readers take no lock, so each change is made with one rename.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::ops::Deref;
#[cfg(unix)]
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::Failure;
use super::digest::{Digest, is_hex};
use crate::locate::Name;

/// A Git commit's id. It is checked, so it is safe as a folder's name.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Commit(String);

impl Commit {
    pub fn parse(text: &str) -> Option<Self> {
        (text.len() == 40 && is_hex(text)).then(|| Self(text.to_owned()))
    }
}

impl Deref for Commit {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

/// Whether `file` can be joined to a folder without leaving it, and printed as it is.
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

    /// A path in the part of the folder that Python's tools do not use.
    pub fn own(&self, name: &str) -> PathBuf {
        self.root.join(".laneway").join(name)
    }

    pub fn snapshot(&self, commit: &Commit) -> PathBuf {
        self.root.join("snapshots").join(&**commit)
    }

    pub fn blob(&self, digest: &Digest) -> PathBuf {
        self.root.join("blobs").join(digest.to_string())
    }

    /// Takes the lock that every method that writes needs, and calls `on_wait` if another has it.
    /// The system releases it when the file is closed, even if the process is killed.
    pub fn lock(&self, on_wait: impl FnOnce()) -> Result<File, Failure> {
        let take = || {
            make_parent(&self.lock)?;
            let file = File::options().create(true).append(true).open(&self.lock)?;
            match file.try_lock() {
                Ok(()) => {}
                Err(TryLockError::Error(error)) => return Err(error),
                Err(TryLockError::WouldBlock) => {
                    on_wait();
                    file.lock()?;
                }
            }
            Ok(file)
        };
        take().map_err(Failure::of_file(&self.lock))
    }

    pub fn commit_of(&self, revision: &str) -> Option<Commit> {
        Commit::parse(revision).or_else(|| read_ref(&self.root.join("refs").join(revision)))
    }

    pub fn set_commit_of(&self, revision: &str, commit: &Commit) -> Result<(), Failure> {
        if self.commit_of(revision).as_ref() == Some(commit) {
            return Ok(());
        }
        self.write(&self.root.join("refs").join(revision), commit)
    }

    /// The snapshots that no branch or tag names, newest first. A branch leaves one of these behind
    /// when it moves, whereas a snapshot that has a name of its own may be quite another model.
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

    /// The names of all the commit's files, if we have ever asked the hub for them.
    pub fn listing(&self, commit: &Commit) -> Option<BTreeSet<String>> {
        serde_json::from_slice(&fs::read(self.own("listings").join(&**commit)).ok()?).ok()
    }

    pub fn set_listing(&self, commit: &Commit, files: &BTreeSet<String>) -> Result<(), Failure> {
        self.write(&self.own("listings").join(&**commit), &json!(files).to_string())
    }

    /// Whether Python's tools have noted that the commit has no such file. They do so with a marker
    /// when they ask for it in vain, or by keeping the commit's listing.
    pub fn is_noted_absent(&self, commit: &Commit, file: &str) -> bool {
        let is_unlisted = || {
            let tree =
                fs::read(self.root.join("trees").join(format!("{}.json", &**commit))).ok()?;
            let tree: Value = serde_json::from_slice(&tree).ok()?;
            Some(!tree["files"].as_object()?.contains_key(file))
        };
        self.root.join(".no_exist").join(&**commit).join(file).exists()
            || is_unlisted() == Some(true)
    }

    /// Opens the file in which a download collects, with whatever an earlier attempt left in it.
    pub fn partial(&self, key: &str) -> Result<(PathBuf, File), Failure> {
        let path = self.own("partial").join(key);
        let file =
            make_parent(&path).and_then(|()| File::options().create(true).append(true).open(&path));
        let file = file.map_err(Failure::of_file(&path))?;
        Ok((path, file))
    }

    /// Frees the space of downloads that were abandoned, such as those of an earlier commit.
    pub fn clear_partials(&self) {
        let _ = fs::remove_dir_all(self.own("partial"));
    }

    /// Makes a blob of `partial`, which must have been checked against `digest`.
    pub fn add_blob(&self, partial: &Path, digest: &Digest) -> Result<(), Failure> {
        rename(partial, &self.blob(digest))
    }

    /// Puts a blob into a snapshot. On a file system with no links it is moved there, as in Python.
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

    /// A free path at which to prepare a file or a link.
    fn scratch(&self) -> Result<PathBuf, Failure> {
        let path = self.own("scratch");
        make_parent(&path).map_err(Failure::of_file(&path))?;
        let _ = fs::remove_file(&path);
        Ok(path)
    }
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
