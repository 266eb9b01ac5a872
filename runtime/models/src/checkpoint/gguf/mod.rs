//! Finds tensors in a GGUF file.

mod config;

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use laneway_device::Dtype;
use laneway_gguf::{Gguf, Tensor};

pub(crate) use self::config::Dialect;
use super::stored::{Entry, StoredTensors};
use super::weight_file::{Location, WeightFile};
use crate::Config;
use crate::error::{ModelError, Result};
use crate::manifest::{ExpertNamer, ExpertTensors, Manifest, Names, Role, Weight};

/// The tensor names in a GGUF file, which are the same for every architecture.
pub(super) const NAMES: Names = Names {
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

/// Names a layer's expert tensors. Usually three tensors hold the gate, up and down matrices of all
/// its experts. The converter can be told to fuse gate and up into one tensor, and Mixtral's first
/// files have three tensors for each expert.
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

    pub(super) fn tensors(&self) -> StoredTensors {
        let entry = |(name, tensor): (&String, &Tensor)| {
            let file = self.shards[tensor.shard].clone();
            let start = Location { file, offset: tensor.bytes.start };
            let shape = tensor.shape.iter().map(|&size| size as usize).collect();
            (name.clone(), Entry { start, encoding: tensor.encoding.into(), shape })
        };
        let entries = self.gguf.tensors().iter().map(entry).collect();
        StoredTensors { entries, dtypes: Dtype::ALL, drops_ones: true }
    }

    /// Refuses a tensor that `manifest` doesn't list. The converter writes only tensors that the
    /// model uses, so ignoring one would give wrong answers.
    pub(super) fn refuse_extra_tensors(&self, manifest: &Manifest) -> Result<()> {
        let used: HashSet<_> = manifest.weights().map(|weight| &weight.name).collect();
        let Some(name) = self.gguf.tensors().keys().find(|name| !used.contains(name)) else {
            return Ok(());
        };
        let cause = format!("it is no part of {} as we run it", self.model_type);
        Err(ModelError::UnsupportedTensor { name: name.clone(), cause })
    }

    /// If `weight` is a query or key matrix whose rows the converter interleaved, reorders its
    /// `bytes` in place into transformers' order. A head has `head_size` rows.
    pub(super) fn reorder(&self, weight: &Weight, head_size: usize, bytes: &mut [u8]) {
        if self.dialect.interleaved_rope && weight.role == Role::Scores {
            separate_pairs(bytes, bytes.len() / weight.shape[0], head_size);
        }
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
