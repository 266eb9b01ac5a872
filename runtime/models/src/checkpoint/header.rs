//! Reads a safetensors header: eight bytes of length, then a JSON list of the tensors.

use laneway_core::Bytes;
use safetensors::tensor::Metadata;

use super::weight_file::WeightFile;
use crate::error::{ModelError, Result};

/// The size of the header's length field.
const LENGTH: u64 = 8;

/// The format's own limit on a header's length.
const LONGEST: u64 = 100_000_000;

/// Reads a file's header and checks it against the file's size. Also returns where the data starts.
pub(super) fn read(file: &WeightFile) -> Result<(Metadata, u64)> {
    let (path, size) = (&file.path, file.size());
    file.check_size(size, LENGTH)?;
    let mut length = [0; LENGTH as usize];
    file.read(0, &mut length)?;
    if &length == b"version " {
        let cause = "it is a Git LFS pointer, not the weights; run `git lfs pull`";
        return Err(ModelError::malformed(path, cause));
    }
    let length = u64::from_le_bytes(length);
    if length > LONGEST {
        return Err(ModelError::malformed(path, "it does not start with a safetensors header"));
    }

    let start = LENGTH + length;
    file.check_size(size, start)?;
    let mut json = vec![0; length as usize];
    file.read(LENGTH, &mut json)?;
    let header: Metadata = serde_json::from_slice(&json)
        .map_err(|error| ModelError::malformed(path, format!("in its header, {error}")))?;
    let end = start.saturating_add(header.data_len() as u64);
    file.check_size(size, end)?;
    if size > end {
        let cause = format!("it has {} after its last tensor", Bytes(size - end));
        return Err(ModelError::malformed(path, cause));
    }
    Ok((header, start))
}
