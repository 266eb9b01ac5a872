//! Finds tensors in a folder of safetensors files.

use std::collections::{BTreeSet, HashMap};
use std::path::{Component, Path};
use std::sync::Arc;

use laneway_device::Dtype;
use serde_json::Value;

use super::weight_file::{Location, WeightFile};
use super::{Checkpoint, header};
use crate::error::{ModelError, Result};
use crate::json;
use crate::manifest::Weight;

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

/// Where each tensor of a folder lies, by name.
#[derive(Debug, Default)]
pub(super) struct Folder(HashMap<String, Entry>);

#[derive(Debug)]
struct Entry {
    start: Location,
    dtype: safetensors::Dtype,
    shape: Vec<usize>,
}

impl Folder {
    pub(super) fn open(folder: &Path) -> Result<Self> {
        let mut files = Self::default();
        let (single, index) = (folder.join(Checkpoint::SINGLE), folder.join(Checkpoint::INDEX));
        if single.exists() {
            files.add(&single, |_| true)?;
            return Ok(files);
        }
        if !index.exists() {
            return Err(ModelError::NoWeights { folder: folder.into() });
        }

        let shard_of = Checkpoint::index(folder)?;
        for shard in shard_of.values().collect::<BTreeSet<_>>() {
            let path = folder.join(shard);
            if !path.exists() {
                return Err(ModelError::MissingShard { path });
            }
            files.add(&path, |name| shard_of.get(name).is_none_or(|listed| listed == shard))?;
        }
        Ok(files)
    }

    fn add(&mut self, path: &Path, belongs: impl Fn(&str) -> bool) -> Result<()> {
        let file = Arc::new(WeightFile::open(path)?);
        let (header, data) = header::read(&file)?;
        for (name, info) in header.tensors().into_iter().filter(|(name, _)| belongs(name)) {
            let start = Location { file: file.clone(), offset: data + info.data_offsets.0 as u64 };
            self.0.insert(name, Entry { start, dtype: info.dtype, shape: info.shape.clone() });
        }
        Ok(())
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// Checks `weight`'s presence, type and shape, and that it has no bias that would be ignored.
    pub(super) fn check(&self, weight: &Weight) -> Result<()> {
        self.dtype(weight)?;
        let found = &self.entry(weight)?.shape;
        if *found != weight.shape {
            let (name, expected) = (weight.name.clone(), weight.shape.clone());
            return Err(ModelError::WrongShape { name, found: found.clone(), expected });
        }
        let bias = weight.name.strip_suffix("weight").map(|stem| format!("{stem}bias"));
        match bias.filter(|bias| !weight.biased && self.has(bias)) {
            Some(name) => Err(ModelError::UnsupportedTensor { name, cause: "it is a bias".into() }),
            None => Ok(()),
        }
    }

    pub(super) fn dtype(&self, weight: &Weight) -> Result<Dtype> {
        let stored = self.entry(weight)?.dtype;
        header::dtype(stored).ok_or_else(|| ModelError::UnsupportedTensor {
            name: weight.name.clone(),
            cause: format!("it is stored as {stored}, not as BF16, F16 or F32"),
        })
    }

    pub(super) fn locate(&self, weight: &Weight) -> Result<Location> {
        self.entry(weight).map(|entry| entry.start.clone())
    }

    fn entry(&self, weight: &Weight) -> Result<&Entry> {
        let entry = self.0.get(&weight.name).or_else(|| self.0.get(weight.alias.as_ref()?));
        entry.ok_or_else(|| ModelError::MissingTensor { name: weight.name.clone() })
    }
}

/// Whether `path` stays inside the folder that it is joined to. An index is untrusted input.
fn is_inside(path: &Path) -> bool {
    path.file_name().is_some()
        && path.components().all(|name| matches!(name, Component::Normal(_) | Component::CurDir))
}
