//! A model as data: its layers, and the blocks that each layer is made of.
//!
//! An architecture turns a config into a [`ModelSpec`]. The tensors to load, the operations to run,
//! the sizes of buffers and of the KV cache, and the cost of a step all follow from the spec.

use std::ops::Range;

use laneway_core::{Bytes, Tokens, Work};
use laneway_device::{ExpertShape, Heads};

use crate::blocks::Cost;
pub(crate) use crate::blocks::{
    Attention, DeltaNet, Dense, Experts, Ngrams, SharedExpert, Streams,
};
use crate::decoder::{Half, LayerBuilder};
use crate::ngrams::NgramHash;

/// A decoder: an embedding table, a stack of layers, a final RMS norm and an output head.
#[derive(Clone, Debug)]
pub(crate) struct ModelSpec {
    /// The width of an embedding, and of a block's input and output.
    pub(crate) width: usize,
    pub(crate) vocabulary: usize,
    /// The context length: the most tokens in a prompt and its answer together.
    pub(crate) context: Tokens,
    /// Whether the embedding table is also the output head.
    pub(crate) tied: bool,
    /// The epsilon of every RMS norm.
    pub(crate) epsilon: f32,
    pub(crate) scales: Scales,
    /// The residual streams, if a row has several hidden states in place of one.
    pub(crate) streams: Option<Streams>,
    /// The hash of each n-gram table.
    pub(crate) hashes: Vec<NgramHash>,
    /// The layers, of which at least one has attention. A device is sized for one shape of
    /// attention heads and one shape of routed experts, so the layers that have those must agree on
    /// them. Everything else may differ from layer to layer.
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

/// One layer, which is two blocks. Each takes the RMS-normed hidden states as its input, or a
/// mixture of the residual streams, and adds its output to the hidden states.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct LayerSpec {
    /// A third block, which comes first.
    pub(crate) ngrams: Option<Ngrams>,
    pub(crate) mixer: Mixer,
    pub(crate) feed_forward: FeedForward,
}

/// The block that passes information between positions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mixer {
    Attention(Attention),
    DeltaNet(DeltaNet),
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

    /// The width of a row of the hidden states that pass from layer to layer.
    pub(crate) fn hidden_width(&self) -> usize {
        self.width * self.streams.map_or(1, |streams| streams.count)
    }

    /// The first attention block, whose number and size of heads are the same in every other.
    pub(crate) fn attention(&self) -> &Attention {
        let first = self.layers.iter().find_map(LayerSpec::attention);
        first.expect("a config without attention is refused")
    }

    pub(crate) fn attentions_mut(&mut self) -> impl Iterator<Item = &mut Attention> {
        self.layers.iter_mut().filter_map(|layer| match &mut layer.mixer {
            Mixer::Attention(attention) => Some(attention),
            Mixer::DeltaNet(_) => None,
        })
    }

    /// Each n-gram block, with the number of its layer.
    pub(crate) fn ngrams(&self) -> impl Iterator<Item = (usize, Ngrams)> {
        self.layers.iter().enumerate().filter_map(|(index, layer)| Some((index, layer.ngrams?)))
    }

    /// Whether rope follows each row's coordinates, and not its position.
    pub(crate) fn has_coordinates(&self) -> bool {
        self.attention().rope.axes.is_some()
    }

    /// The bytes that one position takes in the KV cache of `layers`.
    pub(crate) fn kv_bytes(&self, layers: &Range<usize>) -> Bytes {
        let attentions = self.layers[layers.clone()].iter().filter_map(LayerSpec::attention);
        attentions.map(Attention::kv_bytes).sum()
    }

    /// The bytes that one recurrent state takes in `layers`.
    pub(crate) fn state_bytes(&self, layers: &Range<usize>) -> Bytes {
        let numbers = |layer: &LayerSpec| {
            let mixer = match &layer.mixer {
                Mixer::Attention(_) => 0,
                Mixer::DeltaNet(delta_net) => delta_net.state_numbers(),
            };
            mixer + layer.ngrams.map_or(0, |ngrams| ngrams.state_numbers(self.width))
        };
        let each = self.layers[layers.clone()].iter().map(numbers);
        each.map(|numbers| Bytes::of(numbers * size_of::<f32>())).sum()
    }
}

impl LayerSpec {
    fn attention(&self) -> Option<&Attention> {
        match &self.mixer {
            Mixer::Attention(attention) => Some(attention),
            Mixer::DeltaNet(_) => None,
        }
    }

    pub(crate) fn experts(&self) -> Option<&Experts> {
        match &self.feed_forward {
            FeedForward::Dense(_) => None,
            FeedForward::Experts(experts) => Some(experts),
        }
    }

    /// Names the layer's tensors, and lists its operations.
    pub(crate) fn emit(&self, layer: &mut LayerBuilder<'_>) {
        if let Some(ngrams) = &self.ngrams {
            ngrams.emit(layer);
        }
        layer.block(Half::Mixer, |layer, x| match &self.mixer {
            Mixer::Attention(attention) => attention.emit(layer, x),
            Mixer::DeltaNet(delta_net) => delta_net.emit(layer, x),
        });
        layer.block(Half::FeedForward, |layer, x| match &self.feed_forward {
            FeedForward::Dense(dense) => dense.emit(layer, x),
            FeedForward::Experts(experts) => experts.emit(layer, x),
        });
    }

    /// Calls `add` with the cost of each of the layer's operations, in the model of `spec`.
    pub(crate) fn costs(&self, spec: &ModelSpec, work: &Work, mut add: impl FnMut(Cost)) {
        let width = spec.width;
        if let Some(ngrams) = &self.ngrams {
            ngrams.costs(width, work, &mut add);
        }
        if let Some(streams) = &spec.streams {
            (0..2).for_each(|_| streams.costs(width, work, &mut add));
        }
        match &self.mixer {
            Mixer::Attention(attention) => attention.costs(width, work, &mut add),
            Mixer::DeltaNet(delta_net) => delta_net.costs(width, work, &mut add),
        }
        match &self.feed_forward {
            FeedForward::Dense(dense) => dense.costs(width, work, &mut add),
            FeedForward::Experts(experts) => experts.costs(width, work, &mut add),
        }
    }
}
