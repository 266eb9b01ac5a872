//! Reading a checkpoint's JSON files, whether an editor has saved them in UTF-8 or in UTF-16.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use laneway_core::unicode;
use serde_json::{Map, Value};

use crate::error::{ModelError, Result};

pub(crate) type Object = Map<String, Value>;

/// The size limit for a JSON file. The index of a checkpoint with 100,000 tensors takes about 10
/// MB.
const LARGEST: u64 = 64 << 20;

/// Reads the object in a file of UTF-8, or of UTF-16 with a byte order mark.
pub(crate) fn read(path: &Path) -> Result<Object> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(LARGEST + 1).read_to_end(&mut bytes));
    if read.map_err(ModelError::io(path))? as u64 > LARGEST {
        return Err(ModelError::malformed(path, "it is over 64 MiB, too large for a model's JSON"));
    }
    parse(&unicode::decode(&bytes), path)
}

/// Parses the object in `text`. Errors name `path`.
pub(crate) fn parse(text: &str, path: &Path) -> Result<Object> {
    serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| ModelError::malformed(path, format!("it is not a JSON object: {error}")))
}
