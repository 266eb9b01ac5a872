//! Opens a checkpoint that is a GGUF file.

pub(crate) mod config;
pub(crate) mod hybrid;
mod layout;
mod mmproj;

use std::collections::HashSet;
use std::fs::File;
use std::path::{Path, PathBuf};

use laneway_device::Dtype;
use laneway_gguf::{Gguf, Header, Metadata, Tensor};

pub(super) use self::mmproj::is_mmproj;
use super::stored::{Entry, StoredTensors};
use super::weight_file::WeightFile;
use super::{Checkpoint, Source};
use crate::Config;
use crate::error::{ModelError, Result};
use crate::manifest::{Role, Weight};

/// The metadata of a GGUF file, which is kept for the tokenizer in it, and the path to name in
/// errors.
#[derive(derive_more::Debug)]
pub(super) struct GgufFile {
    pub(super) path: PathBuf,
    #[debug(skip)]
    pub(super) metadata: Metadata,
}

pub(super) fn open(path: &Path) -> Result<Checkpoint> {
    let Gguf { header, shards, .. } = Gguf::open(path)?;
    mmproj::refuse_as_model(&header, path)?;
    let (config, path) = (config::read(&header)?, shards[0].0.clone());
    let Header { metadata, mut tensors, .. } = header;
    let names = layout::arrange(&config, &mut tensors)?;
    let tensors = entries(tensors, shards)?;
    let manifest = tensors.manifest(&config, &names)?;
    refuse_unused(&tensors, manifest.weights().chain(&manifest.tables), config.architecture())?;
    let source = Source::Files { tensors, gguf: Some(GgufFile { path, metadata }) };
    let mut checkpoint = Checkpoint { config, manifest, source };
    checkpoint.find_mmproj();
    Ok(checkpoint)
}

/// Locates a file's `tensors` in its `shards`.
fn entries(
    tensors: impl IntoIterator<Item = (String, Tensor)>,
    shards: Vec<(PathBuf, File)>,
) -> Result<StoredTensors> {
    let files = shards.into_iter().map(|(path, file)| WeightFile::new(path, file));
    let files = files.collect::<Result<Vec<_>>>()?;
    let entry = |(name, tensor): (String, Tensor)| {
        let (file, offset) = (files[tensor.shard].clone(), tensor.bytes.start);
        let shape = tensor.shape.iter().map(|&size| size as usize).collect();
        (name, Entry { file, offset, encoding: tensor.encoding.into(), shape })
    };
    let entries = tensors.into_iter().map(entry).collect();
    Ok(StoredTensors { entries, dtypes: Dtype::ALL, drops_ones: true })
}

/// Fails if a file has a tensor that is not among those that `model` uses. The converter writes only
/// tensors that the model uses, so ignoring one would give wrong answers.
fn refuse_unused<'a>(
    tensors: &StoredTensors,
    used: impl Iterator<Item = &'a Weight>,
    model: &str,
) -> Result<()> {
    let used: HashSet<_> = used.map(|weight| &weight.name).collect();
    let Some(name) = tensors.entries.keys().find(|name| !used.contains(name)) else {
        return Ok(());
    };
    let cause = format!("it is no part of {model} as we run it");
    Err(ModelError::UnsupportedTensor { name: name.clone(), cause })
}

/// If `weight` is a query or key matrix whose rows the converter interleaved, reorders its `bytes`
/// into transformers' order: each head's even rows, and then its odd rows. Rows can be moved whole,
/// since no quantised block spans two rows.
pub(super) fn reorder(config: &Config, weight: &Weight, bytes: &mut [u8]) {
    let is_interleaved = config.architecture.gguf.as_ref().is_some_and(|it| it.interleaved_rope);
    if !is_interleaved || weight.role != Role::Scores {
        return;
    }
    let row = bytes.len() / weight.rows();
    for head in bytes.chunks_exact_mut(config.spec.attention().heads.size * row) {
        let stored = head.to_vec();
        let every_other = |first| stored.chunks_exact(row).skip(first).step_by(2);
        for (to, from) in head.chunks_exact_mut(row).zip(every_other(0).chain(every_other(1))) {
            to.copy_from_slice(from);
        }
    }
}
