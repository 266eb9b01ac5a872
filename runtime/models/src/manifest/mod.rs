//! The tensors that a config calls for: their names, shapes and places in the model.

mod feed_forward;
mod weight;

use std::ops::Range;

use laneway_device::Shape;

pub(crate) use self::feed_forward::{Block, Experts, FeedForward, Portion};
pub(crate) use self::weight::{Role, Weight};
use crate::config::Decoder;
use crate::{Config, vision};

/// Every tensor of a model.
#[derive(Debug)]
pub(crate) struct Manifest {
    pub(crate) embedding: Weight,
    pub(crate) layers: Vec<Layer>,
    pub(crate) norm: Weight,
    /// Absent where the embedding table serves.
    pub(crate) head: Option<Weight>,
    /// What each of rope's frequencies is divided by, where the config doesn't say.
    pub(crate) rope_divisors: Option<Weight>,
    pub(crate) vision: Option<vision::Manifest>,
}

/// The tensors that the device with some of the layers needs.
pub(crate) struct Stage<'a> {
    pub(crate) embedding: Option<&'a Weight>,
    pub(crate) layers: &'a [Layer],
    pub(crate) norm: Option<&'a Weight>,
    /// Absent also where this stage's own embedding table serves.
    pub(crate) head: Option<&'a Weight>,
    rope_divisors: Option<&'a Weight>,
    pub(crate) vision: Option<&'a vision::Manifest>,
}

#[derive(Debug)]
pub(crate) struct Layer {
    pub(crate) attention_norm: Weight,
    pub(crate) qkv: [Weight; 3],
    /// The gains for each query head, and for each key head.
    pub(crate) head_norms: Option<[Weight; 2]>,
    pub(crate) output: Weight,
    pub(crate) feed_forward_norm: Weight,
    pub(crate) feed_forward: FeedForward,
}

/// What one kind of checkpoint calls a decoder's tensors, less the final `.weight`.
#[derive(Debug)]
pub(crate) struct Names {
    /// What all but the head's start with.
    pub(crate) stem: &'static str,
    pub(crate) embedding: &'static str,
    pub(crate) norm: &'static str,
    pub(crate) head: &'static str,
    pub(crate) rope_divisors: Option<&'static str>,
    /// What comes before a layer's number. The names below come after it.
    pub(crate) layers: &'static str,
    pub(crate) attention_norm: &'static str,
    pub(crate) qkv: [&'static str; 3],
    pub(crate) head_norms: [&'static str; 2],
    pub(crate) output: &'static str,
    pub(crate) feed_forward_norm: &'static str,
    pub(crate) feed_forward: fn(Block<'_>) -> FeedForward,
}

impl Names {
    pub(crate) const fn transformers(
        stem: &'static str,
        feed_forward: fn(Block<'_>) -> FeedForward,
    ) -> Self {
        Self {
            stem,
            embedding: "embed_tokens",
            norm: "norm",
            head: "lm_head",
            rope_divisors: None,
            layers: "layers",
            attention_norm: "input_layernorm",
            qkv: ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
            head_norms: ["self_attn.q_norm", "self_attn.k_norm"],
            output: "self_attn.o_proj",
            feed_forward_norm: "post_attention_layernorm",
            feed_forward,
        }
    }
}

impl Manifest {
    /// Where checkpoints differ, it follows the one that `has` tensors of those names.
    pub(crate) fn new(config: &Config, names: &Names, has: &dyn Fn(&str) -> bool) -> Self {
        let decoder = &config.decoder;
        let Shape { layers, width, vocabulary, heads, .. } = decoder.shape;
        let name = |name| format!("{}{name}.weight", names.stem);
        let table = |name| Weight::new(name, [vocabulary, width], Role::Vocabulary);
        let (embedding, head) = (table(name(names.embedding)), format!("{}.weight", names.head));
        // A head that was saved beside the embedding table may have been trained apart from it.
        let (embedding, head) = match decoder.tied && !(has(&embedding.name) && has(&head)) {
            true => (embedding.or(head), None),
            false => (embedding, Some(table(head))),
        };
        let divisors = names.rope_divisors.map(name).filter(|name| has(name));
        Self {
            embedding,
            layers: (0..layers).map(|index| Layer::new(decoder, index, names, has)).collect(),
            norm: Weight::new(name(names.norm), [width], Role::Gains),
            head,
            rope_divisors: divisors.map(|name| Weight::new(name, [heads.size / 2], Role::Gains)),
            vision: config.vision.map(vision::Manifest::new),
        }
    }

    pub(crate) fn stage(&self, layers: &Range<usize>) -> Stage<'_> {
        let (is_first, is_last) = (layers.start == 0, layers.end == self.layers.len());
        let head = self.head.as_ref().or((!is_first).then_some(&self.embedding));
        Stage {
            embedding: is_first.then_some(&self.embedding),
            layers: &self.layers[layers.clone()],
            norm: is_last.then_some(&self.norm),
            head: head.filter(|_| is_last),
            rope_divisors: self.rope_divisors.as_ref(),
            vision: self.vision.as_ref().filter(|_| is_first),
        }
    }

    pub(crate) fn weights(&self) -> impl Iterator<Item = &Weight> {
        self.stage(&(0..self.layers.len())).weights()
    }
}

impl<'a> Stage<'a> {
    pub(crate) fn weights(self) -> impl Iterator<Item = &'a Weight> {
        (self.embedding.into_iter())
            .chain(self.layers.iter().flat_map(Layer::weights))
            .chain(self.norm)
            .chain(self.head)
            .chain(self.rope_divisors)
            .chain(self.vision.into_iter().flat_map(vision::Manifest::weights))
    }
}

impl Layer {
    fn new(decoder: &Decoder, index: usize, names: &Names, has: &dyn Fn(&str) -> bool) -> Self {
        let shape @ Shape { width, heads, .. } = decoder.shape;
        let layer = format!("{}{}.{index}.", names.stem, names.layers);
        let weight =
            |name, shape: &[usize], role| Weight::new(format!("{layer}{name}.weight"), shape, role);
        let [query, key, value] = names.qkv;
        let head_norm = |name| weight(name, &[heads.size], Role::Gains);
        Self {
            attention_norm: weight(names.attention_norm, &[width], Role::Gains),
            qkv: [
                weight(query, &[heads.query_width(), width], Role::Scores),
                weight(key, &[heads.kv_width(), width], Role::Scores),
                weight(value, &[heads.kv_width(), width], Role::Inner),
            ],
            head_norms: decoder.norms_heads.then(|| names.head_norms.map(head_norm)),
            output: weight(names.output, &[width, heads.query_width()], Role::Output),
            feed_forward_norm: weight(names.feed_forward_norm, &[width], Role::Gains),
            feed_forward: (names.feed_forward)(Block { prefix: [&layer, ""], shape, has }),
        }
    }

    fn weights(&self) -> impl Iterator<Item = &Weight> {
        [&self.attention_norm]
            .into_iter()
            .chain(&self.qkv)
            .chain(self.head_norms.iter().flatten())
            .chain([&self.output, &self.feed_forward_norm])
            .chain(self.feed_forward.weights())
    }
}
