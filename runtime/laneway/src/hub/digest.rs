//! The hashes that the hub publishes for its files. The cache names each blob by its hash.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use aws_lc_rs::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};

use crate::watcher::Watcher;

/// The number of digits in Git's SHA-1 blob id, which the hub gives for a file that is not in LFS.
const GIT_BLOB: usize = 40;
/// The number of digits in the SHA-256 of the contents, which the hub gives for a file in Git LFS.
const LFS: usize = 64;

/// A file's hash in lower-case hexadecimal, which is safe to use as a file name. Its length says
/// which algorithm made it.
#[derive(Clone, derive_more::Display, PartialEq, Eq)]
pub(super) struct Digest(String);

impl Digest {
    /// Parses an ETag or a blob's file name as a hash. Returns `None` if it isn't one, as with some
    /// mirrors' ETags.
    pub fn parse(tag: &str) -> Option<Self> {
        let tag = tag.trim_start_matches("W/").trim_matches('"');
        ([GIT_BLOB, LFS].contains(&tag.len()) && is_hex(tag)).then(|| Self(tag.to_owned()))
    }

    /// Hashes the file at `path` with the same algorithm as `published`, or with SHA-256 if that is
    /// `None`.
    pub fn of_file(path: &Path, published: Option<&Self>, watcher: &Watcher) -> io::Result<Self> {
        let mut file = BufReader::with_capacity(1 << 20, File::open(path)?);
        let is_blob_id = published.is_some_and(|published| published.0.len() == GIT_BLOB);
        let mut context =
            Context::new(if is_blob_id { &SHA1_FOR_LEGACY_USE_ONLY } else { &SHA256 });
        if is_blob_id {
            context.update(format!("blob {}\0", file.get_ref().metadata()?.len()).as_bytes());
        }
        while let bytes @ [_, ..] = file.fill_buf()? {
            watcher.check()?;
            context.update(bytes);
            let length = bytes.len();
            file.consume(length);
        }
        Ok(Self(context.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect()))
    }
}

pub(super) fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_git_hash_object_and_sha256sum() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "laneway\n").unwrap();
        for tag in [
            "W/\"30bdcd9a5f9afd76f95fbd4564597002697fce2f\"",
            "\"a0ee4ecceed85cdf7ac147acb9f1f486aa4a4caf67f2d9fbff12d525118d4439\"",
        ] {
            let published = Digest::parse(tag).unwrap();
            let found = Digest::of_file(file.path(), Some(&published), &Watcher::new(drop));
            assert!(found.unwrap() == published, "{tag}");
        }
    }

    #[test]
    fn a_cancelled_load_hashes_no_further() {
        let (file, mut watcher) = (tempfile::NamedTempFile::new().unwrap(), Watcher::new(drop));
        std::fs::write(&file, "laneway\n").unwrap();
        watcher.tie_to(&crate::watcher::Interest::default());
        let error = Digest::of_file(file.path(), None, &watcher).err().unwrap();
        assert_eq!(error.to_string(), "the load was cancelled");
    }
}
