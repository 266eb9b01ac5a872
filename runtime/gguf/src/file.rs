//! Opens a GGUF file on disk, or all the shards of a split file.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::error::{Flaw, GgufError, Result};
use crate::header::MAGIC;
use crate::{Header, Metadata, Tensor, Vocabulary};

const SHARDS: &str = "split.count";
const SHARD: &str = "split.no";
const TENSORS: &str = "split.tensors.count";

/// Each shard's path, and its open file.
type Shards = Vec<(PathBuf, File)>;

/// A GGUF file whose header has been read and checked. This value keeps no file open.
pub struct Gguf {
    /// The shards' paths. Never empty.
    shards: Vec<PathBuf>,
    /// The first shard's metadata, and the tensors of all shards.
    header: Header,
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
        Self::open_with_files(path).map(|(gguf, _)| gguf)
    }

    /// As [`open`](Self::open), and also returns the files whose headers were read, in the order of
    /// [`Tensor::shard`]. Read tensors through these handles, because the files at those paths may
    /// be replaced after the headers were read.
    pub fn open_with_files(path: impl AsRef<Path>) -> Result<(Self, Shards), GgufError> {
        let path = path.as_ref();
        let (header, file) = read_header(path).map_err(|flaw| flaw.at(path))?;
        match header.metadata.get(SHARDS).and_then(Value::as_u64) {
            Some(shards @ 2..) => Self::join(path, shards),
            _ => Ok((Self { shards: vec![path.into()], header }, vec![(path.into(), file)])),
        }
    }

    fn join(named: &Path, shards: u64) -> Result<(Self, Shards), GgufError> {
        let stem = stem(named, shards).map_err(|flaw| flaw.at(named))?;
        let path = |shard: u64| named.with_file_name(format!("{stem}-{}", ending(shard, shards)));
        let first = path(0);
        let (mut header, file) = read_shard(&first, 0, shards).map_err(|flaw| flaw.at(&first))?;
        let mut files = vec![(first.clone(), file)];
        for shard in 1..shards {
            let added = read_shard(&path(shard), shard, shards).and_then(|(more, file)| {
                files.push((path(shard), file));
                more.tensors.into_iter().try_for_each(|(name, tensor)| {
                    header.add(name, Tensor { shard: shard as usize, ..tensor })
                })
            });
            added.map_err(|flaw| flaw.at(&path(shard)))?;
        }
        let (listed, found) = (header.metadata.get(TENSORS), header.tensors.len());
        if listed.is_some_and(|listed| listed != found) {
            let must_be = format!("{found}, as many as its shards hold");
            return Err(Flaw::bad_value(TENSORS, listed, &must_be).at(&first));
        }
        Ok((Self { shards: (0..shards).map(path).collect(), header }, files))
    }

    /// The file's keys and values.
    pub fn metadata(&self) -> &Metadata {
        &self.header.metadata
    }

    /// The file's tensors, by name.
    pub fn tensors(&self) -> &BTreeMap<String, Tensor> {
        &self.header.tensors
    }

    /// The file's tokenizer and chat template.
    pub fn vocabulary(&self) -> Result<Vocabulary, GgufError> {
        Vocabulary::new(self.metadata()).map_err(|flaw| flaw.at(&self.shards[0]))
    }
}

impl fmt::Debug for Gguf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gguf").field("shards", &self.shards).finish_non_exhaustive()
    }
}

fn read_header(path: &Path) -> Result<(Header, File)> {
    let file = File::open(path)?;
    let size = file.metadata()?.len();
    Ok((Header::read(BufReader::new(&file), size)?, file))
}

fn read_shard(path: &Path, shard: u64, shards: u64) -> Result<(Header, File)> {
    if !path.is_file() {
        return Err(Flaw::MissingShard { shards });
    }
    let (header, file) = read_header(path)?;
    for (key, expected) in [(SHARD, shard), (SHARDS, shards)] {
        let found = header.metadata.get(key);
        if found.and_then(Value::as_u64) != Some(expected) {
            return Err(Flaw::bad_value(key, found, &format!("{expected}, to match its name")));
        }
    }
    Ok((header, file))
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
