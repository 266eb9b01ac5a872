//! Finds tensors in a folder of safetensors files.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Component, Path};
use std::sync::Arc;

use laneway_device::Dtype;
use serde_json::Value;

use super::stored::{Entry, StoredTensors};
use super::weight_file::{Location, WeightFile};
use super::{Checkpoint, header};
use crate::error::{ModelError, Result};
use crate::json;

impl Checkpoint {
    /// The file that holds a folder's weights, unless they are in shards.
    pub const SINGLE: &str = "model.safetensors";
    /// The file that lists a folder's shards.
    pub const INDEX: &str = "model.safetensors.index.json";

    /// Reads the index in `folder`, which maps each tensor's name to its shard's file name.
    pub fn index(folder: &Path) -> Result<HashMap<String, String>, ModelError> {
        let index = folder.join(Self::INDEX);
        let Some(Value::Object(shard_of)) = json::read(&index)?.remove("weight_map") else {
            return Err(ModelError::malformed(&index, "it has no weight_map"));
        };
        let entries = shard_of.into_iter().map(|(tensor, shard)| match shard {
            Value::String(name) if is_inside(Path::new(&name)) => Ok((tensor, name)),
            _ => Err(format!("{shard} does not name a file in its folder")),
        });
        entries.collect::<Result<_, _>>().map_err(|cause| ModelError::malformed(&index, cause))
    }
}

/// Reads the headers of the safetensors files in `folder`.
pub(super) fn tensors(folder: &Path) -> Result<StoredTensors> {
    let mut entries = BTreeMap::new();
    let mut add = |path: &Path, belongs: &dyn Fn(&str) -> bool| -> Result<()> {
        let file = Arc::new(WeightFile::open(path)?);
        let (header, data) = header::read(&file)?;
        for (name, info) in header.tensors().into_iter().filter(|(name, _)| belongs(name)) {
            let start = Location { file: file.clone(), offset: data + info.data_offsets.0 as u64 };
            let (encoding, shape) = (info.dtype.to_string(), info.shape.clone());
            entries.insert(name, Entry { start, encoding, shape });
        }
        Ok(())
    };
    let single = folder.join(Checkpoint::SINGLE);
    if single.exists() {
        add(&single, &|_| true)?;
    } else if folder.join(Checkpoint::INDEX).exists() {
        let shard_of = Checkpoint::index(folder)?;
        for shard in shard_of.values().collect::<BTreeSet<_>>() {
            let path = folder.join(shard);
            if !path.exists() {
                return Err(ModelError::MissingShard { path });
            }
            add(&path, &|name| shard_of.get(name).is_none_or(|listed| listed == shard))?;
        }
    } else {
        return Err(ModelError::NoWeights { folder: folder.into() });
    }
    Ok(StoredTensors { entries, dtypes: &[Dtype::Bf16, Dtype::F16, Dtype::F32], drops_ones: false })
}

/// Whether `path` stays inside the folder that it is joined to. An index is untrusted input.
fn is_inside(path: &Path) -> bool {
    path.file_name().is_some()
        && path.components().all(|name| matches!(name, Component::Normal(_) | Component::CurDir))
}
