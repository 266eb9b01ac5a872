//! Opens a checkpoint that is a folder of safetensors files.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{self, File};
use std::path::{Component, Path};

use laneway_device::Dtype;
use laneway_gguf::Gguf;
use serde_json::Value;

use super::stored::{Entry, StoredTensors};
use super::weight_file::WeightFile;
use super::{Checkpoint, Source, gguf, header};
use crate::config::{CONFIG, Config};
use crate::error::{ModelError, Result};
use crate::json;
use crate::manifest::Names;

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

pub(super) fn open(folder: &Path) -> Result<Checkpoint> {
    // A user who names the folder of a GGUF file is told to name the file.
    let paths = fs::read_dir(folder).map_err(ModelError::io(folder))?.flatten().map(|it| it.path());
    if !folder.join(CONFIG).exists()
        && let Some(file) = paths.filter(|path| Gguf::is_at(path) && !gguf::is_mmproj(path)).min()
    {
        return Err(ModelError::GgufFolder { file });
    }
    let (mut config, tensors) = (Config::read(folder)?, tensors(folder)?);
    let usual = config.architecture.names;
    let other = config.architecture.other_stem.map(|stem| Names { stem, ..usual });
    let is_used = |names: &Names| tensors.entries.keys().any(|it| it.starts_with(&names.layer(0)));
    let names = other.filter(is_used).unwrap_or(usual);
    // Tuning a model on text often saves it without its encoder, and with the config unchanged.
    config.vision.take_if(|vision| !tensors.entries.keys().any(|name| vision.owns(name)));
    tensors.read_hashes(&mut config, &names)?;
    let manifest = tensors.manifest(&config, &names)?;
    Ok(Checkpoint { config, manifest, source: Source::Files { tensors, gguf: None } })
}

/// Reads the headers of the safetensors files in `folder`.
fn tensors(folder: &Path) -> Result<StoredTensors> {
    let mut entries = BTreeMap::new();
    let mut add = |path: &Path, belongs: &dyn Fn(&str) -> bool| -> Result<()> {
        let file = WeightFile::new(path.into(), File::open(path).map_err(ModelError::io(path))?)?;
        let (header, data) = header::read(&file)?;
        for (name, info) in header.tensors().into_iter().filter(|(name, _)| belongs(name)) {
            let (file, offset) = (file.clone(), data + info.data_offsets.0 as u64);
            let (encoding, shape) = (info.dtype.to_string(), info.shape.clone());
            entries.insert(name, Entry { file, offset, encoding, shape });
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
