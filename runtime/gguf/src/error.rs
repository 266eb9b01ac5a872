//! Why a GGUF file can't be read.

use std::io;
use std::path::{Path, PathBuf};

use serde_json::Value;

pub(crate) type Result<T, E = Flaw> = std::result::Result<T, E>;

/// A file that can't be read, and why.
#[derive(Debug, thiserror::Error)]
#[error("{}: {flaw}", path.display())]
#[non_exhaustive]
pub struct GgufError {
    /// The file, which may be another shard than the one that was opened.
    pub path: PathBuf,
    /// What is wrong with the file.
    pub flaw: Flaw,
}

/// What is wrong with a file.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message explains its fields")]
pub enum Flaw {
    /// The file can't be opened or read.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The file ends early.
    #[error("it is truncated: it has {size} bytes and needs at least {needed}; download it again")]
    Truncated { size: u64, needed: u64 },
    /// The file breaks the format's rules.
    #[error("{0}")]
    Malformed(String),
    /// A count or length in the file exceeds the reader's limit, which is far above what any real
    /// model needs.
    #[error("it has more than {most} {what}")]
    PastLimit { what: &'static str, most: u64 },
    /// The file uses a feature of the format that this reader lacks.
    #[error("{what} is not supported; these are: {supported}")]
    Unsupported { what: String, supported: String },
    /// One shard of a split file is missing.
    #[error("this shard of a split file is missing; all {shards} must be in one folder")]
    MissingShard { shards: u64 },
}

impl Flaw {
    /// The error for this flaw in the file at `path`.
    pub fn at(self, path: &Path) -> GgufError {
        GgufError { path: path.into(), flaw: self }
    }

    pub(crate) fn bad_value(key: &str, value: Option<&Value>, must_be: &str) -> Self {
        let value = value.map_or("missing".into(), |value| brief(&value.to_string()));
        Self::Malformed(format!("its {key} is {value}, but must be {must_be}"))
    }
}

/// Returns `count`, or an error that names `what` was counted if there are more than `most`.
pub(crate) fn at_most(count: u64, most: u64, what: &'static str) -> Result<u64> {
    if count > most { Err(Flaw::PastLimit { what, most }) } else { Ok(count) }
}

/// Makes a text from a file safe for a message: at most 100 characters, and no control characters.
pub(crate) fn brief(text: &str) -> String {
    let mut shown =
        text.chars().map(|letter| if letter.is_control() { '\u{fffd}' } else { letter });
    let start: String = shown.by_ref().take(100).collect();
    if shown.next().is_some() { start + "…" } else { start }
}
