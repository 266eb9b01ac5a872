//! A model's file on disk, or all the parts of a split one.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::error::{Flaw, GgufError, Result};
use crate::header::MAGIC;
use crate::{Header, Metadata, Tensor, Vocabulary};

const PARTS: &str = "split.count";
const PART: &str = "split.no";
const TENSORS: &str = "split.tensors.count";

/// Each part's path, and its open file.
type Parts = Vec<(PathBuf, File)>;

/// A GGUF file whose header has been read and checked. It keeps no file open.
pub struct Gguf {
    /// Never empty.
    parts: Vec<PathBuf>,
    /// The first part's metadata, and the tensors of all.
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

    /// Opens a file. Any part of a split one, as `NAME-00002-of-00003.gguf`, opens them all.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, GgufError> {
        Self::open_with_files(path).map(|(gguf, _)| gguf)
    }

    /// As [`open`](Self::open), and also returns the files whose headers were read, in the order of
    /// [`Tensor::part`]. Read tensors from those: by then their paths may name other files.
    pub fn open_with_files(path: impl AsRef<Path>) -> Result<(Self, Parts), GgufError> {
        let path = path.as_ref();
        let (header, file) = read_header(path).map_err(|flaw| flaw.at(path))?;
        match header.metadata.get(PARTS).and_then(Value::as_u64) {
            Some(parts @ 2..) => Self::join(path, parts),
            _ => Ok((Self { parts: vec![path.into()], header }, vec![(path.into(), file)])),
        }
    }

    fn join(named: &Path, parts: u64) -> Result<(Self, Parts), GgufError> {
        let stem = stem(named, parts).map_err(|flaw| flaw.at(named))?;
        let path = |part: u64| named.with_file_name(format!("{stem}-{}", ending(part, parts)));
        let first = path(0);
        let (mut header, file) = read_part(&first, 0, parts).map_err(|flaw| flaw.at(&first))?;
        let mut files = vec![(first.clone(), file)];
        for part in 1..parts {
            let added = read_part(&path(part), part, parts).and_then(|(more, file)| {
                files.push((path(part), file));
                more.tensors.into_iter().try_for_each(|(name, tensor)| {
                    header.add(name, Tensor { part: part as usize, ..tensor })
                })
            });
            added.map_err(|flaw| flaw.at(&path(part)))?;
        }
        let (listed, found) = (header.metadata.get(TENSORS), header.tensors.len());
        if listed.is_some_and(|listed| listed != found) {
            let must_be = format!("{found}, as many as its parts hold");
            return Err(Flaw::bad_value(TENSORS, listed, &must_be).at(&first));
        }
        Ok((Self { parts: (0..parts).map(path).collect(), header }, files))
    }

    /// Its keys and values.
    pub fn metadata(&self) -> &Metadata {
        &self.header.metadata
    }

    /// Its tensors, by name.
    pub fn tensors(&self) -> &BTreeMap<String, Tensor> {
        &self.header.tensors
    }

    /// Its tokenizer and chat template.
    pub fn vocabulary(&self) -> Result<Vocabulary, GgufError> {
        Vocabulary::new(self.metadata()).map_err(|flaw| flaw.at(&self.parts[0]))
    }
}

impl fmt::Debug for Gguf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gguf").field("parts", &self.parts).finish_non_exhaustive()
    }
}

fn read_header(path: &Path) -> Result<(Header, File)> {
    let file = File::open(path)?;
    let size = file.metadata()?.len();
    Ok((Header::read(BufReader::new(&file), size)?, file))
}

fn read_part(path: &Path, part: u64, parts: u64) -> Result<(Header, File)> {
    if !path.is_file() {
        return Err(Flaw::MissingPart { parts });
    }
    let (header, file) = read_header(path)?;
    for (key, expected) in [(PART, part), (PARTS, parts)] {
        let found = header.metadata.get(key);
        if found.and_then(Value::as_u64) != Some(expected) {
            return Err(Flaw::bad_value(key, found, &format!("{expected}, to match its name")));
        }
    }
    Ok((header, file))
}

/// Names count the parts from 1, and the metadata from 0.
fn ending(part: u64, parts: u64) -> String {
    format!("{:05}-of-{parts:05}.gguf", part + 1)
}

/// What the names of all the parts start with.
fn stem(path: &Path, parts: u64) -> Result<&str> {
    let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let numbered = name.strip_suffix(&format!("-of-{parts:05}.gguf"));
    numbered.and_then(|name| Some(name.rsplit_once('-')?.0)).ok_or_else(|| {
        let first = ending(0, parts);
        Flaw::Malformed(format!("it is one of {parts} parts, which need names like NAME-{first}"))
    })
}
