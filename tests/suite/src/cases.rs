//! Tiny random models and their logits in transformers, from `tests/peers/tiny_models.py`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::gguf;

/// Each tiny model, by the name that `tests/peers/tiny_models.py` gives it.
pub static CASES: LazyLock<BTreeMap<String, Case>> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../tiny_models.json")).expect("the script's output")
});

/// One tiny model, with a text and transformers' results for it.
#[derive(Deserialize)]
pub struct Case {
    /// The model's `config.json`.
    pub config: Value,
    /// The token ids of a text.
    pub ids: Vec<u32>,
    /// Some lengths of the text, each with transformers' logits after that many ids.
    pub logits: Vec<(usize, Vec<f32>)>,
    /// The log-probability of each id but the first.
    pub logprobs: Vec<f32>,
    /// The tensors, with the names and shapes that they have in transformers' memory.
    pub held: Vec<Recipe>,
    /// The tensors, with the names and shapes that they have in transformers' saved files.
    pub saved: Vec<Recipe>,
    /// What llama.cpp's converter makes of the saved tensors.
    pub gguf: Converted,
}

/// A GGUF file without a tokenizer.
#[derive(Deserialize)]
pub struct Converted {
    metadata: Map<String, Value>,
    /// The file's tensors.
    pub tensors: Vec<Recipe>,
}

/// A tensor's name and shape, and how to generate its numbers.
#[derive(Clone, Deserialize)]
pub struct Recipe {
    /// The tensor's name.
    pub name: String,
    /// The sizes, outermost first.
    pub shape: Vec<usize>,
    /// A power of two. Each of the tensor's random numbers is this value times an integer from -128
    /// to 127, plus `mean`.
    #[serde(default)]
    pub step: f32,
    #[serde(default)]
    mean: f32,
    /// The ranges of indices, each as a start and a length, of the pseudo-random bytes from
    /// `stream` that give the tensor's numbers.
    #[serde(default)]
    runs: Vec<(u64, u64)>,
    /// The numbers of a tensor that is not random.
    #[serde(default)]
    values: Vec<f32>,
    /// The numbers of a tensor of 64-bit integers, which has no [`values`](Self::values).
    #[serde(default)]
    pub integers: Vec<i64>,
}

impl Recipe {
    /// The tensor's numbers.
    pub fn values(&self) -> Vec<f32> {
        let indices = self.runs.iter().flat_map(|&(start, len)| start..start + len);
        let drawn = indices.map(|index| (f32::from(stream(index)) - 128.0) * self.step + self.mean);
        drawn.chain(self.values.iter().copied()).collect()
    }
}

impl Converted {
    /// Builds the GGUF file, with every tensor in F32.
    pub fn file(&self) -> gguf::File {
        let tensor = |x: &Recipe| gguf::Tensor::new(&x.name, &x.shape, &x.values());
        let tensors = self.tensors.iter().map(tensor).collect();
        gguf::File { metadata: self.metadata.clone(), tensors }
    }
}

/// The byte at `index` of a fixed pseudo-random sequence, from which the tensors are generated.
pub fn stream(index: u64) -> u8 {
    let bits = (index + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((bits ^ bits >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93) >> 56) as u8
}
