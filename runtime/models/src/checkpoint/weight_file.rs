//! A file of weights that is read long after it was opened, and must not change meanwhile.

use std::fs::{File, Metadata};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use laneway_core::Bytes;
use parking_lot::Mutex;

use crate::error::{ModelError, Result};

/// An open file. The handle still reads the same contents after the file is renamed, removed or
/// replaced by a rename.
#[derive(Debug)]
pub(super) struct WeightFile {
    path: PathBuf,
    file: Mutex<File>,
    /// The file's size and times when it was opened.
    opened: Metadata,
}

/// Where a tensor starts.
#[derive(Clone, Debug)]
pub(super) struct Location {
    pub(super) file: Arc<WeightFile>,
    pub(super) offset: u64,
}

impl WeightFile {
    pub(super) fn open(path: &Path) -> Result<Self> {
        File::open(path).map_err(ModelError::io(path)).and_then(|file| Self::new(path, file))
    }

    /// Wraps a `file` that was opened at `path`.
    pub(super) fn new(path: &Path, file: File) -> Result<Self> {
        let opened = file.metadata().map_err(ModelError::io(path))?;
        Ok(Self { path: path.into(), file: Mutex::new(file), opened })
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn size(&self) -> u64 {
        self.opened.len()
    }

    /// Fills `bytes` from `offset` on. Fails if the file has been written to since it was opened.
    pub(super) fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        let mut file = self.file.lock();
        let read = file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_exact(bytes));
        // A write updates the file's times before its bytes, so checking after the read catches
        // every write that the read could have seen.
        let now = file.metadata().map_err(ModelError::io(&self.path))?;
        if now.len() < self.size() {
            let (size, needed) = (Bytes(now.len()), Bytes(self.size()));
            return Err(ModelError::Truncated { path: self.path.clone(), size, needed });
        }
        let stamp = |it: &Metadata| (it.len(), it.modified().ok());
        if stamp(&now) != stamp(&self.opened) || self.is_backdated(&now) {
            return Err(ModelError::Changed { path: self.path.clone() });
        }
        read.map_err(ModelError::io(&self.path))
    }

    /// Whether the file seems to have been written to, and then given its old modification time.
    ///
    /// No program can set an inode's change time (ctime). But a new name, link, owner or mode moves
    /// the ctime too, so a new ctime counts as a write only if those four are unchanged.
    #[cfg(unix)]
    fn is_backdated(&self, now: &Metadata) -> bool {
        use std::os::unix::fs::MetadataExt;

        let changed = |it: &Metadata| (it.ctime(), it.ctime_nsec());
        let facts = |it: &Metadata| (it.dev(), it.ino(), it.nlink(), it.mode(), it.uid(), it.gid());
        changed(now) != changed(&self.opened)
            && self.path.metadata().is_ok_and(|named| facts(&named) == facts(&self.opened))
    }

    #[cfg(not(unix))]
    fn is_backdated(&self, _: &Metadata) -> bool {
        false
    }
}

impl Location {
    /// Fills `bytes` from `skip` bytes into the tensor.
    pub(super) fn read(&self, skip: u64, bytes: &mut [u8]) -> Result<()> {
        self.file.read(self.offset + skip, bytes)
    }
}
