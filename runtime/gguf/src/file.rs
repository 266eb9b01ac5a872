//! Opens a GGUF file on disk, or all the shards of a split file.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::error::{Flaw, GgufError, Result};
use crate::header::MAGIC;
use crate::{Header, Tensor};

const SHARDS: &str = "split.count";
const SHARD: &str = "split.no";
const TENSORS: &str = "split.tensors.count";

/// A GGUF file whose header has been read and checked.
#[derive(derive_more::Debug)]
#[non_exhaustive]
pub struct Gguf {
    /// The first shard's metadata, and the tensors of all shards.
    #[debug(skip)]
    pub header: Header,
    /// Each shard's path and open file, in the order of [`Tensor::shard`]. Never empty. Read
    /// tensors through these handles, because the files at those paths may have been replaced
    /// since.
    pub shards: Vec<(PathBuf, File)>,
}

impl Gguf {
    /// Whether `path` is a file that is meant as GGUF, by its extension or its first bytes.
    pub fn is_at(path: impl AsRef<Path>) -> bool {
        let path = path.as_ref();
        let has_magic = || {
            let mut start = [0; MAGIC.len()];
            File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
                && start == MAGIC
        };
        let is_named = path.extension().is_some_and(|name| name.eq_ignore_ascii_case("gguf"));
        path.is_file() && (is_named || has_magic())
    }

    /// Opens a file. If `path` is any shard of a split file, such as `NAME-00002-of-00003.gguf`,
    /// all the shards are opened.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, GgufError> {
        let path = path.as_ref();
        let named = Self::read(path).map_err(|flaw| flaw.at(path))?;
        match named.header.metadata.get(SHARDS).and_then(Value::as_u64) {
            Some(shards @ 2..) => Self::join(path, shards),
            _ => Ok(named),
        }
    }

    /// Opens all the `shards` of a split file, one of which is at `named`.
    fn join(named: &Path, shards: u64) -> Result<Self, GgufError> {
        let stem = stem(named, shards).map_err(|flaw| flaw.at(named))?;
        let path = |shard: u64| named.with_file_name(format!("{stem}-{}", ending(shard, shards)));
        let mut whole = Self::read_shard(&path(0), 0, shards).map_err(|flaw| flaw.at(&path(0)))?;
        for shard in 1..shards {
            let added = Self::read_shard(&path(shard), shard, shards).and_then(|next| {
                whole.shards.extend(next.shards);
                next.header.tensors.into_iter().try_for_each(|(name, tensor)| {
                    whole.header.add(name, Tensor { shard: shard as usize, ..tensor })
                })
            });
            added.map_err(|flaw| flaw.at(&path(shard)))?;
        }
        let (listed, found) = (whole.header.metadata.get(TENSORS), whole.header.tensors.len());
        if listed.is_some_and(|listed| listed != found) {
            let must_be = format!("{found}, as many as its shards hold");
            return Err(Flaw::bad_value(TENSORS, listed, &must_be).at(&path(0)));
        }
        Ok(whole)
    }

    /// Reads the one file at `path`, even if it is only a shard.
    fn read(path: &Path) -> Result<Self> {
        let file = File::open(path)?;
        let header = Header::read(BufReader::new(&file), file.metadata()?.len())?;
        Ok(Self { header, shards: vec![(path.into(), file)] })
    }

    /// Reads the file at `path`, and checks that it calls itself number `shard` of `shards`.
    fn read_shard(path: &Path, shard: u64, shards: u64) -> Result<Self> {
        if !path.is_file() {
            return Err(Flaw::MissingShard { shards });
        }
        let gguf = Self::read(path)?;
        for (key, expected) in [(SHARD, shard), (SHARDS, shards)] {
            let found = gguf.header.metadata.get(key);
            if found.and_then(Value::as_u64) != Some(expected) {
                return Err(Flaw::bad_value(key, found, &format!("{expected}, to match its name")));
            }
        }
        Ok(gguf)
    }
}

/// The end of a shard's file name. File names count shards from 1, and the metadata from 0.
fn ending(shard: u64, shards: u64) -> String {
    format!("{:05}-of-{shards:05}.gguf", shard + 1)
}

/// What the names of all the shards start with.
fn stem(path: &Path, shards: u64) -> Result<&str> {
    let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let numbered = name.strip_suffix(&format!("-of-{shards:05}.gguf"));
    numbered.and_then(|name| Some(name.rsplit_once('-')?.0)).ok_or_else(|| {
        let first = ending(0, shards);
        Flaw::Malformed(format!("it is one of {shards} shards, which need names like NAME-{first}"))
    })
}
