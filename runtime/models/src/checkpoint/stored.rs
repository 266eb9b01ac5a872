//! The tensors in a checkpoint's files, by name. Safetensors and GGUF files fill the same table.

use std::collections::BTreeMap;
use std::sync::Arc;

use laneway_device::Dtype;

use super::weight_file::WeightFile;
use crate::Config;
use crate::error::{ModelError, Result};
use crate::manifest::{Manifest, Names, Weight};

#[derive(Debug)]
pub(super) struct StoredTensors {
    pub(super) entries: BTreeMap<String, Entry>,
    /// The dtypes that are supported in this file format.
    pub(super) dtypes: &'static [Dtype],
    /// Whether the format may leave out a shape's leading dimensions of size 1, as ggml does.
    pub(super) drops_ones: bool,
}

#[derive(Debug)]
pub(super) struct Entry {
    pub(super) file: Arc<WeightFile>,
    /// Where the tensor starts in the file.
    pub(super) offset: u64,
    /// The file format's name for the tensor's type, which may be one that is not supported.
    pub(super) encoding: String,
    pub(super) shape: Vec<usize>,
}

impl StoredTensors {
    /// Lists the tensors that `config` calls for under these `names`, and checks each of them.
    pub(super) fn manifest(&self, config: &Config, names: &Names) -> Result<Manifest> {
        let manifest = Manifest::new(config, names, &|name| self.entries.contains_key(name));
        manifest.weights().try_for_each(|weight| self.check(weight))?;
        manifest.tables.iter().try_for_each(|table| self.shards(table).map(drop))?;
        Ok(manifest)
    }

    /// Checks `weight`'s presence, type and shape, and that it has no bias that would be ignored.
    pub(super) fn check(&self, weight: &Weight) -> Result<()> {
        self.dtype(weight)?;
        let (found, expected) = (&self.entry(weight)?.shape, &weight.shape);
        let ones =
            |shape: &[usize]| shape.iter().take_while(|&&x| self.drops_ones && x == 1).count();
        if found[ones(found)..] != expected[ones(expected)..] {
            let (name, found, expected) = (weight.name.clone(), found.clone(), expected.clone());
            return Err(ModelError::WrongShape { name, found, expected });
        }
        let bias = weight.name.strip_suffix("weight").map(|stem| format!("{stem}bias"));
        match bias.filter(|bias| !weight.biased && self.entries.contains_key(bias)) {
            Some(name) => Err(ModelError::UnsupportedTensor { name, cause: "it is a bias".into() }),
            None => Ok(()),
        }
    }

    pub(super) fn dtype(&self, weight: &Weight) -> Result<Dtype> {
        let stored = &self.entry(weight)?.encoding;
        self.dtypes.iter().copied().find(|dtype| dtype.name() == stored).ok_or_else(|| {
            let known = Vec::from_iter(self.dtypes.iter().map(|dtype| dtype.name())).join(", ");
            let cause = format!("it is stored as {stored}, not as one of {known}");
            ModelError::UnsupportedTensor { name: weight.name.clone(), cause }
        })
    }

    pub(super) fn entry(&self, weight: &Weight) -> Result<&Entry> {
        let alias = || self.entries.get(weight.alias.as_ref()?);
        let entry = self.entries.get(&weight.name).or_else(alias);
        entry.ok_or_else(|| ModelError::MissingTensor { name: weight.name.clone() })
    }
}
