//! Finds tensors in a GGUF file.

mod config;

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use laneway_device::Dtype;
use laneway_gguf::{Gguf, Tensor};

pub(crate) use self::config::Dialect;
use super::weight_file::{Location, WeightFile};
use crate::Config;
use crate::error::{ModelError, Result};
use crate::manifest::{ExpertNamer, ExpertTensors, Manifest, Names, Role, Weight};

/// Every architecture's tensors have these names.
const NAMES: Names = Names {
    stem: "",
    embedding: "token_embd",
    norm: "output_norm",
    head: "output",
    rope_divisors: Some("rope_freqs"),
    layers: "blk",
    attention_norm: "attn_norm",
    qkv: ["attn_q", "attn_k", "attn_v"],
    head_norms: ["attn_q_norm", "attn_k_norm"],
    output: "attn_output",
    feed_forward_norm: "ffn_norm",
    dense: ["ffn_gate", "ffn_up", "ffn_down"],
    shared: ["ffn_gate_shexp", "ffn_up_shexp", "ffn_down_shexp"],
    shared_gate: "ffn_gate_inp_shexp",
    experts: expert_tensors,
};

/// Experts are stacked, except in Mixtral's first files, or where the converter was told to fuse.
fn expert_tensors(namer: ExpertNamer<'_>) -> ExpertTensors {
    const ROUTER: &str = "ffn_gate_inp.weight";
    let names = |kind: &str| NAMES.dense.map(|name| format!("{name}{kind}.weight"));
    let stacks = names("_exps");
    namer.best_of([
        namer.stacked(ROUTER, stacks.each_ref().map(String::as_str)),
        namer.fused(ROUTER, "ffn_gate_up_exps.weight", &stacks[2]),
        namer.apart(ROUTER, |index| names(&format!(".{index}"))),
    ])
}

/// A GGUF file of an architecture that we can run.
#[derive(Debug)]
pub(crate) struct GgufFile {
    pub(super) gguf: Gguf,
    shards: Vec<Arc<WeightFile>>,
    model_type: &'static str,
    dialect: &'static Dialect,
}

impl GgufFile {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let (gguf, files) = Gguf::open_with_files(path)?;
        let shards =
            files.into_iter().map(|(path, file)| WeightFile::new(&path, file).map(Arc::new));
        let shards = shards.collect::<Result<_>>()?;
        let (model_type, dialect) = Dialect::of(&gguf)?;
        Ok(Self { gguf, shards, model_type, dialect })
    }

    pub(crate) fn config(&self) -> Result<Config> {
        self.dialect.config(self.model_type, &self.gguf)
    }

    /// The tensors that `config` calls for, after checking that the file holds exactly those.
    ///
    /// The converter writes only tensors that the model uses, so ignoring an extra tensor would
    /// give wrong answers.
    pub(super) fn manifest(&self, config: &Config) -> Result<Manifest> {
        let tensors = self.gguf.tensors();
        let manifest = Manifest::new(config, &NAMES, &|name| tensors.contains_key(name));
        manifest.weights().try_for_each(|weight| self.check(weight))?;
        let used: HashSet<_> = manifest.weights().map(|weight| &weight.name).collect();
        if let Some(name) = tensors.keys().find(|name| !used.contains(name)) {
            let cause = format!("it is no part of {} as we run it", config.architecture());
            return Err(ModelError::UnsupportedTensor { name: name.clone(), cause });
        }
        Ok(manifest)
    }

    fn check(&self, weight: &Weight) -> Result<()> {
        self.dtype(weight)?;
        let found = Vec::from_iter(self.tensor(weight)?.shape.iter().map(|&size| size as usize));
        // ggml drops outer sizes of 1.
        let sizes =
            |shape: &[usize]| shape[shape.iter().take_while(|&&x| x == 1).count()..].to_vec();
        if sizes(&found) != sizes(&weight.shape) {
            let (name, expected) = (weight.name.clone(), weight.shape.clone());
            return Err(ModelError::WrongShape { name, found, expected });
        }
        Ok(())
    }

    pub(super) fn dtype(&self, weight: &Weight) -> Result<Dtype> {
        let stored = self.tensor(weight)?.encoding;
        Dtype::ALL.iter().copied().find(|dtype| dtype.name() == stored).ok_or_else(|| {
            let known = Vec::from_iter(Dtype::ALL.iter().map(|dtype| dtype.name())).join(", ");
            let cause = format!("it is stored as {stored}, not as one of {known}");
            ModelError::UnsupportedTensor { name: weight.name.clone(), cause }
        })
    }

    /// Reads `weight` with its rows in transformers' order, for heads of `head_size`.
    pub(super) fn read(&self, weight: &Weight, head_size: usize, bytes: &mut [u8]) -> Result<()> {
        self.locate(weight)?.read(0, bytes)?;
        if self.dialect.interleaved_rope && weight.role == Role::Scores {
            separate_pairs(bytes, bytes.len() / weight.shape[0], head_size);
        }
        Ok(())
    }

    pub(super) fn locate(&self, weight: &Weight) -> Result<Location> {
        let Tensor { shard, bytes, .. } = self.tensor(weight)?;
        Ok(Location { file: self.shards[*shard].clone(), offset: bytes.start })
    }

    fn tensor(&self, weight: &Weight) -> Result<&Tensor> {
        let tensor = self.gguf.tensors().get(&weight.name);
        tensor.ok_or_else(|| ModelError::MissingTensor { name: weight.name.clone() })
    }
}

/// Undoes the converter's interleaving, by putting each head's even rows before its odd rows.
/// Rows of `row` bytes can be moved whole, since no quantised block spans two rows.
fn separate_pairs(matrix: &mut [u8], row: usize, head_size: usize) {
    for head in matrix.chunks_exact_mut(head_size * row) {
        let stored = head.to_vec();
        let every_other = |first| stored.chunks_exact(row).skip(first).step_by(2);
        for (to, from) in head.chunks_exact_mut(row).zip(every_other(0).chain(every_other(1))) {
            to.copy_from_slice(from);
        }
    }
}
