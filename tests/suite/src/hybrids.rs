//! Tiny random hybrid models and transformers' results for them, from
//! `tests/peers/tiny_hybrids.py`, with the check that a device agrees with those.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use laneway_core::{Rows, Tokens};
use laneway_device::Device;
use laneway_models::{Checkpoint, Model};
use safetensors::tensor::{Dtype, TensorView};
use serde::Deserialize;
use serde_json::Value;

use crate::cases::Recipe;

/// Each tiny hybrid model, by its `model_type`.
pub static HYBRIDS: LazyLock<BTreeMap<String, Hybrid>> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../tiny_hybrids.json")).expect("the script's output")
});

/// Our error may be this many times that of transformers in bf16.
pub const ALLOWED: f32 = 2.0;

/// One tiny hybrid model, with a text of several pages and transformers' results for it.
#[derive(Clone, Deserialize)]
pub struct Hybrid {
    /// The model's `config.json`.
    pub config: Value,
    /// The token ids of the text.
    pub ids: Vec<u32>,
    /// The log-probability of each id but the first, in float32.
    pub logprobs: Vec<f32>,
    /// The root mean square of the differences between those and transformers' own in bf16.
    pub bf16_error: f32,
    /// The tensors, with the names and shapes that they have in transformers' memory.
    pub held: Vec<Recipe>,
    /// The tensors, with the names and shapes that they have in transformers' saved files.
    pub saved: Vec<Recipe>,
}

impl Hybrid {
    /// Fills `folder` with the config and the [`saved`](Self::saved) tensors.
    pub fn save(&self, folder: &Path) {
        let stored = |recipe: &Recipe| match &recipe.integers[..] {
            [] => (Dtype::F32, recipe.values().into_iter().flat_map(f32::to_le_bytes).collect()),
            whole => (Dtype::I64, Vec::from_iter(whole.iter().flat_map(|it| it.to_le_bytes()))),
        };
        let stored: Vec<_> = self.saved.iter().map(stored).collect();
        let views = self.saved.iter().zip(&stored).map(|(recipe, (dtype, bytes))| {
            let view = TensorView::new(*dtype, recipe.shape.clone(), bytes);
            (&recipe.name, view.expect("as many numbers as the shape says"))
        });
        let weights = safetensors::serialize(views, None).expect("a small header");
        let config = self.config.to_string().into();
        for (name, bytes) in [("config.json", config), (Checkpoint::SINGLE, weights)] {
            fs::write(folder.join(name), bytes).expect("a folder that can be written");
        }
    }

    /// The error of our `logprobs` of the text, as a multiple of the error of transformers' bf16.
    pub fn error(&self, logprobs: &[f32]) -> f32 {
        assert_eq!(logprobs.len(), self.logprobs.len());
        let squares = logprobs.iter().zip(&self.logprobs).map(|(a, b)| (a - b).powi(2));
        (squares.sum::<f32>() / logprobs.len() as f32).sqrt() / self.bf16_error
    }

    /// The [`error`](Self::error) of `model` when it reads the text.
    pub fn read_error(&self, model: &Model<impl Device>) -> f32 {
        self.error(&model.logprobs(&self.ids, 0).expect("a text that fits"))
    }

    /// The [`error`](Self::error) of `model` when it takes each id in a decode step.
    pub fn decode_error(&self, model: &Model<impl Device>) -> f32 {
        let mut probe = model.probe(Tokens::of(self.ids.len()), Rows(1)).expect("a tiny probe");
        let logprob = |pair: &[u32]| {
            let logits = probe.feed(&pair[..1]).expect("a text that fits");
            logits[pair[1] as usize] - logits.iter().map(|logit| logit.exp()).sum::<f32>().ln()
        };
        self.error(&Vec::from_iter(self.ids.windows(2).map(logprob)))
    }
}
