//! The tensors that a config calls for: their names, shapes and places in the model.

use laneway_device::{Bytes, Shape};

use crate::Config;

pub(crate) const HEAD: &str = "lm_head.weight";

/// Every tensor of a model.
#[derive(Debug)]
pub(crate) struct Manifest {
    pub(crate) embedding: Weight,
    pub(crate) layers: Vec<Layer>,
    pub(crate) norm: Weight,
    /// Absent where the embedding table serves.
    pub(crate) head: Option<Weight>,
}

#[derive(Debug)]
pub(crate) struct Layer {
    pub(crate) attention_norm: Weight,
    pub(crate) qkv: [Weight; 3],
    pub(crate) output: Weight,
    pub(crate) feed_forward_norm: Weight,
    pub(crate) feed_forward: FeedForward,
}

/// The ways in which checkpoints store a feed-forward block.
#[derive(Debug)]
pub(crate) enum FeedForward {
    Dense {
        gate: Weight,
        up: Weight,
        down: Weight,
    },
    /// Experts one after another, each one's gate rows before its up rows.
    Stacked {
        router: Weight,
        gate_up: Weight,
        down: Weight,
    },
}

/// One tensor.
#[derive(Debug)]
pub(crate) struct Weight {
    pub(crate) name: String,
    /// Another name that a checkpoint may have for it.
    pub(crate) alias: Option<String>,
    pub(crate) shape: Vec<usize>,
    pub(crate) role: Role,
}

/// What a tensor does, which decides how large random values of it must be.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Role {
    /// One row for each token id.
    Vocabulary,
    /// A norm's gains.
    Gains,
    /// Makes queries or keys.
    Scores,
    /// Any other matrix inside a block.
    Inner,
    /// Adds a block's result to the residual stream.
    Output,
}

impl Manifest {
    pub(crate) fn new(config: &Config, tied: bool) -> Self {
        let Shape { layers, width, vocabulary, .. } = config.shape();
        let table = |name: &str| Weight::new(name.into(), [vocabulary, width], Role::Vocabulary);
        let embedding = table("model.embed_tokens.weight");
        Self {
            embedding: if tied { embedding.or(HEAD.into()) } else { embedding },
            layers: (0..layers).map(|index| Layer::new(config, index)).collect(),
            norm: Weight::new("model.norm.weight".into(), [width], Role::Gains),
            head: (!tied).then(|| table(HEAD)),
        }
    }

    pub(crate) fn weights(&self) -> impl Iterator<Item = &Weight> {
        let layers = self.layers.iter().flat_map(Layer::weights);
        [&self.embedding].into_iter().chain(layers).chain([&self.norm]).chain(&self.head)
    }
}

impl Layer {
    fn new(config: &Config, index: usize) -> Self {
        let shape @ Shape { width, heads, .. } = config.shape();
        let layer = format!("model.layers.{index}");
        let norm = |name| Weight::new(format!("{layer}.{name}.weight"), [width], Role::Gains);
        let attention = |name, shape: [usize; 2], role| {
            Weight::new(format!("{layer}.self_attn.{name}.weight"), shape, role)
        };
        Self {
            attention_norm: norm("input_layernorm"),
            qkv: [
                attention("q_proj", [heads.query_width(), width], Role::Scores),
                attention("k_proj", [heads.kv_width(), width], Role::Scores),
                attention("v_proj", [heads.kv_width(), width], Role::Inner),
            ],
            output: attention("o_proj", [width, heads.query_width()], Role::Output),
            feed_forward_norm: norm("post_attention_layernorm"),
            feed_forward: (config.architecture.feed_forward)(&layer, &shape),
        }
    }

    fn weights(&self) -> impl Iterator<Item = &Weight> {
        let [query, key, value] = &self.qkv;
        let feed_forward = match &self.feed_forward {
            FeedForward::Dense { gate, up, down } => [gate, up, down],
            FeedForward::Stacked { router, gate_up, down } => [router, gate_up, down],
        };
        [&self.attention_norm, query, key, value, &self.output, &self.feed_forward_norm]
            .into_iter()
            .chain(feed_forward)
    }
}

impl Weight {
    pub(crate) fn new(name: String, shape: impl Into<Vec<usize>>, role: Role) -> Self {
        Self { name, alias: None, shape: shape.into(), role }
    }

    pub(crate) fn or(self, alias: String) -> Self {
        Self { alias: Some(alias), ..self }
    }

    /// How many numbers it holds.
    pub(crate) fn len(&self) -> u64 {
        self.shape.iter().map(|&size| size as u64).product()
    }

    /// Its size in bf16.
    pub(crate) fn size(&self) -> Bytes {
        Bytes(2 * self.len())
    }

    /// Its innermost size: a matrix's inputs.
    pub(crate) fn columns(&self) -> usize {
        self.shape.last().copied().unwrap_or(1)
    }
}
