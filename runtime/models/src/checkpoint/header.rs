//! Reads and writes a safetensors header: eight bytes of length, then a JSON list of the tensors.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use laneway_core::Bytes;
use laneway_device::Dtype;
use safetensors::tensor::{Dtype as Stored, Metadata, TensorInfo};

use super::weight_file::WeightFile;
use crate::error::{ModelError, Result};
use crate::manifest::Weight;

/// The size of the header's length field.
const LENGTH: u64 = 8;

/// The format's own limit on a header's length.
const LONGEST: u64 = 100_000_000;

const DTYPES: [(Stored, Dtype); 3] =
    [(Stored::BF16, Dtype::Bf16), (Stored::F16, Dtype::F16), (Stored::F32, Dtype::F32)];

/// Reads a file's header and checks it against the file's size. Also returns where the data starts.
pub(super) fn read(file: &WeightFile) -> Result<(Metadata, u64)> {
    let (path, size) = (file.path(), file.size());
    let reaches = |needed: u64| match size >= needed {
        true => Ok(()),
        false => Err(ModelError::Truncated {
            path: path.into(),
            size: Bytes(size),
            needed: Bytes(needed),
        }),
    };

    reaches(LENGTH)?;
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
    reaches(start)?;
    let mut json = vec![0; length as usize];
    file.read(LENGTH, &mut json)?;
    let header: Metadata = serde_json::from_slice(&json)
        .map_err(|error| ModelError::malformed(path, format!("in its header, {error}")))?;
    let end = start.saturating_add(header.data_len() as u64);
    reaches(end)?;
    if size > end {
        let cause = format!("it has {} after its last tensor", Bytes(size - end));
        return Err(ModelError::malformed(path, cause));
    }
    Ok((header, start))
}

/// Creates a file and writes the header for `weights`. The caller must then write their bytes, in
/// order.
pub(super) fn create(path: &Path, weights: &[(&Weight, Dtype)]) -> Result<File> {
    let mut end = 0;
    let tensors = weights.iter().filter_map(|&(weight, dtype)| {
        let start = end;
        end += weight.len() as usize * dtype.size();
        let (dtype, _) = DTYPES.into_iter().find(|pair| pair.1 == dtype)?;
        let info = TensorInfo { dtype, shape: weight.shape.clone(), data_offsets: (start, end) };
        Some((weight.name.clone(), info))
    });
    let format = [("format".into(), "pt".into())].into();
    let write = |header: Metadata| {
        let mut json = serde_json::to_vec(&header)?;
        json.resize(json.len().next_multiple_of(LENGTH as usize), b' ');
        let mut file = File::create_new(path)?;
        file.write_all(&(json.len() as u64).to_le_bytes())?;
        file.write_all(&json)?;
        Ok(file)
    };
    let header = Metadata::new(Some(format), tensors.collect()).map_err(io::Error::other);
    header.and_then(write).map_err(ModelError::io(path))
}
