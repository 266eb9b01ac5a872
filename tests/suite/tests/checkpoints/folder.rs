//! A checkpoint taken apart in memory, to be changed and written out again.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use half::{bf16, f16};
use laneway_core::{Rows, TokenId, Tokens};
use laneway_cpu::{Cpu, Isa};
use laneway_models::{Checkpoint, Model};
use laneway_suite::tiny;
use safetensors::tensor::{Dtype, TensorView};
use serde_json::{Value, json};
use tempfile::TempDir;

pub const IDS: [TokenId; 9] = [3, 141, 59, 26, 5, 35, 89, 79, 200];

#[derive(Clone)]
pub struct Folder {
    pub config: Value,
    pub tensors: BTreeMap<String, Tensor>,
}

#[derive(Clone)]
pub struct Tensor {
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
}

impl Folder {
    pub fn new(config: Value) -> Self {
        let checkpoint = tiny::checkpoint(&config, 1);
        let tensors = checkpoint.tensors().map(Result::unwrap).map(|(name, shape, bytes)| {
            let numbers = bytes.as_chunks().0.iter();
            let values = numbers.map(|&number| bf16::from_le_bytes(number).into()).collect();
            (name.to_owned(), Tensor { dtype: Dtype::BF16, shape: shape.into(), values })
        });
        Self { config, tensors: tensors.collect() }
    }

    /// Writes a checkpoint folder. The weights go in one file if `shards` is 1, and otherwise in
    /// that many files named `1.safetensors` and up, with an index.
    pub fn write(&self, shards: usize) -> TempDir {
        let folder = TempDir::new().unwrap();
        let write = |name: &str, bytes| fs::write(folder.path().join(name), bytes).unwrap();
        write("config.json", format!("{:#}", self.config).into_bytes());
        let mut index = json!({ "weight_map": {} });
        for shard in 1..=shards {
            let stem = if shards == 1 { "model".into() } else { shard.to_string() };
            let file = format!("{stem}.safetensors");
            let own = self.tensors.iter().skip(shard - 1).step_by(shards);
            let own: Vec<_> = own.map(|(name, tensor)| (name, tensor, tensor.bytes())).collect();
            let views = own.iter().map(|(name, Tensor { dtype, shape, .. }, bytes)| {
                index["weight_map"][name] = json!(file);
                (name, TensorView::new(*dtype, shape.clone(), bytes).unwrap())
            });
            write(&file, safetensors::serialize(views, None).unwrap());
        }
        if shards > 1 {
            write("model.safetensors.index.json", index.to_string().into_bytes());
        }
        folder
    }

    pub fn logits(&self) -> Vec<f32> {
        logits(self.write(1).path())
    }
}

impl Tensor {
    fn bytes(&self) -> Vec<u8> {
        let values = self.values.iter().copied();
        match self.dtype {
            Dtype::BF16 => values.flat_map(|x| bf16::from_f32(x).to_le_bytes()).collect(),
            Dtype::F16 => values.flat_map(|x| f16::from_f32(x).to_le_bytes()).collect(),
            Dtype::F32 => values.flat_map(f32::to_le_bytes).collect(),
            _ => values.map(|x| x as u8).collect(),
        }
    }
}

pub fn cpu() -> Cpu {
    Cpu::with_isa(Isa::Portable, 1.try_into().ok()).unwrap()
}

pub fn load(checkpoint: &Checkpoint) -> Model<Cpu> {
    Model::load(cpu(), checkpoint, |_| {}).unwrap()
}

/// The logits after [`IDS`].
pub fn logits(folder: &Path) -> Vec<f32> {
    logits_of(&Checkpoint::open(folder).unwrap(), &IDS)
}

pub fn logits_of(checkpoint: &Checkpoint, ids: &[TokenId]) -> Vec<f32> {
    load(checkpoint).probe(Tokens(16), Rows(16)).unwrap().feed(ids).unwrap().to_vec()
}

#[track_caller]
pub fn assert_names(error: impl ToString, causes: &[&str]) {
    let message = error.to_string();
    assert!(causes.iter().all(|cause| message.contains(cause)), "no {causes:?} in: {message}");
}
