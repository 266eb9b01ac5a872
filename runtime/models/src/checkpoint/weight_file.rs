//! A file of weights that is read long after it was opened, and must not change meanwhile.

use std::fs::{File, Metadata};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use laneway_core::Bytes;

use crate::error::{ModelError, Result};

/// An open file. The handle still reads the same contents after the file is renamed, removed or
/// replaced by a rename.
#[derive(Debug)]
pub(super) struct WeightFile {
    pub(super) path: PathBuf,
    file: File,
    /// The file's size and times when it was opened.
    opened: Metadata,
}

impl WeightFile {
    /// Wraps a `file` that was opened at `path`.
    pub(super) fn new(path: PathBuf, file: File) -> Result<Arc<Self>> {
        let opened = file.metadata().map_err(ModelError::io(&path))?;
        Ok(Arc::new(Self { path, file, opened }))
    }

    pub(super) fn size(&self) -> u64 {
        self.opened.len()
    }

    /// Fills `bytes` from `offset` on. Fails if the file has been written to since it was opened.
    pub(super) fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        let read = self.read_unchecked(offset, bytes);
        self.check_unchanged().and(read)
    }

    /// Fills `bytes` from `offset` on. The caller must [check](Self::check_unchanged) the file before
    /// it trusts them, which it can do once for many reads.
    pub(super) fn read_unchecked(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        self.read_at(offset, bytes).map_err(ModelError::io(&self.path))
    }

    /// Fails if the file has been written to since it was opened. A write updates the file's times
    /// before its bytes, so a check after a read catches every write that the read could have seen.
    pub(super) fn check_unchanged(&self) -> Result<()> {
        let now = self.file.metadata().map_err(ModelError::io(&self.path))?;
        self.check_size(now.len(), self.size())?;
        let stamp = |it: &Metadata| (it.len(), it.modified().ok());
        if stamp(&now) != stamp(&self.opened) || self.is_backdated(&now) {
            return Err(ModelError::Changed { path: self.path.clone() });
        }
        Ok(())
    }

    /// Reads without moving the file's cursor, so that many threads can wait for the disk at once.
    #[cfg(unix)]
    fn read_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        std::os::unix::fs::FileExt::read_exact_at(&self.file, bytes, offset)
    }

    #[cfg(not(unix))]
    fn read_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        use std::io::{Read, Seek, SeekFrom};

        static CURSORS: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
        let (_lock, mut file) = (CURSORS.lock(), &self.file);
        file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_exact(bytes))
    }

    /// Fails with [`ModelError::Truncated`] if the file's `size` is less than `needed`.
    pub(super) fn check_size(&self, size: u64, needed: u64) -> Result<()> {
        let (size, needed) = (Bytes(size), Bytes(needed));
        if size < needed {
            return Err(ModelError::Truncated { path: self.path.clone(), size, needed });
        }
        Ok(())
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
