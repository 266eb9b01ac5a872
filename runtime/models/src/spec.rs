//! A model as data: its layers, and the blocks that each layer is made of.
//!
//! An architecture turns a config into a [`ModelSpec`]. The tensors to load, the operations to run,
//! the sizes of buffers and of the KV cache, and the cost of a step all follow from the spec.

use std::ops::Range;

use laneway_core::{Bytes, Tokens, Work};
use laneway_device::{ExpertShape, Heads};

use crate::blocks::Cost;
pub(crate) use crate::blocks::{Attention, Dense, Experts, SharedExpert};
use crate::decoder::LayerBuilder;

/// A decoder: an embedding table, a stack of layers, a final RMS norm and an output head.
#[derive(Clone, Debug)]
pub(crate) struct ModelSpec {
    /// The width of a hidden state.
    pub(crate) width: usize,
    pub(crate) vocabulary: usize,
    /// The context length: the most tokens in a prompt and its answer together.
    pub(crate) context: Tokens,
    /// Whether the embedding table is also the output head.
    pub(crate) tied: bool,
    /// The epsilon of every RMS norm.
    pub(crate) epsilon: f32,
    pub(crate) scales: Scales,
    /// The layers, of which there is at least one. A device is sized for one shape of attention
    /// heads and one shape of routed experts, so the layers that have those must agree on them.
    /// Everything else may differ from layer to layer.
    pub(crate) layers: Vec<LayerSpec>,
}

/// Constant factors that some architectures apply.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scales {
    pub(crate) embedding: f32,
    /// The factor on each block's output, applied before that is added to the hidden states.
    pub(crate) residual: f32,
    pub(crate) logits: f32,
}

/// One layer, which is two blocks. Each takes the RMS-normed hidden states as its input, and adds
/// its output to the hidden states.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct LayerSpec {
    pub(crate) mixer: Mixer,
    pub(crate) feed_forward: FeedForward,
}

/// The block that passes information between positions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mixer {
    Attention(Attention),
}

/// The block that works on each position by itself.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum FeedForward {
    Dense(Dense),
    Experts(Experts),
}

/// A summary of a model's sizes, for tests and benchmarks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the fields are those of the spec")]
pub struct Shape {
    pub layers: usize,
    pub width: usize,
    pub vocabulary: usize,
    pub heads: Heads,
    pub experts: Option<ExpertShape>,
}

impl ModelSpec {
    pub(crate) fn shape(&self) -> Shape {
        let Self { width, vocabulary, .. } = *self;
        let experts = self.layers.iter().find_map(LayerSpec::experts).map(|it| it.shape(width));
        let (layers, heads) = (self.layers.len(), self.attention().heads);
        Shape { layers, width, vocabulary, heads, experts }
    }

    /// The first layer's attention, whose number and size of heads are the same in every layer.
    pub(crate) fn attention(&self) -> &Attention {
        let Mixer::Attention(attention) = &self.layers[0].mixer;
        attention
    }

    pub(crate) fn attentions_mut(&mut self) -> impl Iterator<Item = &mut Attention> {
        self.layers.iter_mut().map(|LayerSpec { mixer: Mixer::Attention(it), .. }| it)
    }

    /// The bytes that one position takes in the KV cache of `layers`.
    pub(crate) fn kv_bytes(&self, layers: &Range<usize>) -> Bytes {
        let bytes = |layer: &LayerSpec| match &layer.mixer {
            Mixer::Attention(attention) => attention.kv_bytes(),
        };
        self.layers[layers.clone()].iter().map(bytes).sum()
    }
}

impl LayerSpec {
    pub(crate) fn experts(&self) -> Option<&Experts> {
        match &self.feed_forward {
            FeedForward::Dense(_) => None,
            FeedForward::Experts(experts) => Some(experts),
        }
    }

    /// Names the layer's tensors, and lists its operations.
    pub(crate) fn emit(&self, layer: &mut LayerBuilder<'_>) {
        match &self.mixer {
            Mixer::Attention(attention) => attention.emit(layer),
        }
        match &self.feed_forward {
            FeedForward::Dense(dense) => dense.emit(layer),
            FeedForward::Experts(experts) => experts.emit(layer),
        }
    }

    /// Calls `add` with the cost of each of the layer's operations, in a model of this `width`.
    pub(crate) fn costs(&self, width: usize, work: &Work, mut add: impl FnMut(Cost)) {
        match &self.mixer {
            Mixer::Attention(attention) => attention.costs(width, work, &mut add),
        }
        match &self.feed_forward {
            FeedForward::Dense(dense) => dense.costs(width, work, &mut add),
            FeedForward::Experts(experts) => experts.costs(width, work, &mut add),
        }
    }
}
