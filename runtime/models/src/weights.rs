//! A model's weights on a device, and how they get there.

use std::array;
use std::ops::Range;
use std::sync::Arc;

use laneway_core::Bytes;
use laneway_device::slots::SlotDevice;
use laneway_device::{Device, Tensor};

use crate::error::Result;
use crate::manifest::{self, Experts, Weight};
use crate::{Checkpoint, vision};

/// How far a load has come. Sizes are those of [`Checkpoint::size`], with a table that is also
/// the head counted twice if two devices hold it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The weights that are on the device.
    pub done: Bytes,
    /// All the weights.
    pub total: Bytes,
}

/// Those of one stage. Only the first has an embedding table or an encoder, and only the last has a
/// final norm or a head.
pub(crate) struct Weights<D: Device> {
    pub(crate) embedding: Option<D::Matrix>,
    pub(crate) frequencies: D::Vector,
    pub(crate) layers: Vec<Layer<D>>,
    /// Each layer's experts, if they are behind a cache.
    pub(crate) stored: Vec<D::Stored>,
    norm: Option<D::Vector>,
    head: Option<D::Matrix>,
    pub(crate) vision: Option<vision::Weights<D>>,
}

pub(crate) struct Layer<D: Device> {
    pub(crate) attention_norm: D::Vector,
    pub(crate) qkv: D::Matrix,
    /// The gains for each query head, and for each key head.
    pub(crate) head_norms: Option<[D::Vector; 2]>,
    pub(crate) output: D::Matrix,
    pub(crate) feed_forward_norm: D::Vector,
    pub(crate) feed_forward: FeedForward<D>,
}

pub(crate) enum FeedForward<D: Device> {
    Dense {
        gated: D::Gated,
        down: D::Matrix,
    },
    Experts {
        router: D::Matrix,
        experts: D::Experts,
    },
    /// Its experts are among the [stored](Weights::stored) ones.
    Cached {
        router: D::Matrix,
    },
}

impl<D: Device> Weights<D> {
    pub(crate) fn load(
        device: &D,
        checkpoint: &Checkpoint,
        layers: &Range<usize>,
        cache: Option<&dyn SlotDevice<D>>,
        report: &mut dyn FnMut(Progress),
    ) -> Result<Self> {
        let progress = Progress { done: Bytes::ZERO, total: checkpoint.size_of_stage(layers) };
        report(progress);
        let mut loader = Loader { device, checkpoint, buffer: Vec::new(), progress, report };
        let own = checkpoint.manifest.stage(layers);
        Ok(Self {
            embedding: own.embedding.map(|table| loader.matrix([table])).transpose()?,
            head: own.head.map(|head| loader.matrix([head])).transpose()?,
            frequencies: loader.frequencies()?,
            layers: (own.layers.iter())
                .map(|layer| loader.layer(layer, cache.is_some()))
                .collect::<Result<_>>()?,
            stored: (layers.clone())
                .filter_map(|layer| Some(loader.store(cache?, layer)))
                .collect::<Result<_>>()?,
            norm: own.norm.map(|norm| loader.vector(norm)).transpose()?,
            vision: own.vision.map(|it| vision::Weights::load(&mut loader, it)).transpose()?,
        })
    }

    /// The final norm and the head, if this is the last stage.
    pub(crate) fn head(&self) -> Option<(&D::Vector, &D::Matrix)> {
        self.norm.as_ref().zip(self.head.as_ref().or(self.embedding.as_ref()))
    }
}

/// Moves tensors to a device through one buffer, so that a load needs little memory of its own.
pub(crate) struct Loader<'a, D> {
    device: &'a D,
    checkpoint: &'a Checkpoint,
    buffer: Vec<u8>,
    progress: Progress,
    report: &'a mut dyn FnMut(Progress),
}

impl<D: Device> Loader<'_, D> {
    fn frequencies(&mut self) -> Result<D::Vector> {
        let decoder = &self.checkpoint.config().decoder;
        let plain = decoder.rope.frequencies(decoder.shape.heads.size);
        let Some(divisors) = &self.checkpoint.manifest.rope_divisors else {
            return Ok(self.device.vector(&plain)?);
        };
        self.take([divisors], |device, [divisors]| {
            let scaled = plain.iter().zip(divisors.to_f32()).map(|(plain, by)| plain / by);
            device.vector(&scaled.collect::<Vec<_>>())
        })
    }

    fn layer(&mut self, layer: &manifest::Layer, is_cached: bool) -> Result<Layer<D>> {
        Ok(Layer {
            attention_norm: self.vector(&layer.attention_norm)?,
            qkv: self.matrix(layer.qkv.each_ref())?,
            head_norms: match &layer.head_norms {
                Some([query, key]) => Some([self.vector(query)?, self.vector(key)?]),
                None => None,
            },
            output: self.matrix([&layer.output])?,
            feed_forward_norm: self.vector(&layer.feed_forward_norm)?,
            feed_forward: self.feed_forward(&layer.feed_forward, is_cached)?,
        })
    }

    fn feed_forward(
        &mut self,
        block: &manifest::FeedForward,
        is_cached: bool,
    ) -> Result<FeedForward<D>> {
        Ok(match block {
            manifest::FeedForward::Dense([gate, up, down]) => FeedForward::Dense {
                gated: self.take([gate, up], |device, [gate, up]| device.gated(gate, up))?,
                down: self.matrix([down])?,
            },
            manifest::FeedForward::Experts { router, .. } if is_cached => {
                FeedForward::Cached { router: self.matrix([router])? }
            }
            manifest::FeedForward::Experts { router, experts } => FeedForward::Experts {
                router: self.matrix([router])?,
                experts: self.experts(experts)?,
            },
        })
    }

    fn experts(&mut self, layout: &Experts) -> Result<D::Experts> {
        let shape = self.checkpoint.config().shape();
        let count = shape.experts.map_or(0, |experts| experts.count);
        self.take_all(&Vec::from_iter(layout.weights()), |device, tensors| {
            let expert = |e| layout.portions(e, &shape).map(|it| tensors[it.weight].slice(it.rows));
            device.experts(&(0..count).map(expert).collect::<Vec<_>>())
        })
    }

    fn store(&mut self, cache: &dyn SlotDevice<D>, layer: usize) -> Result<D::Stored> {
        let checkpoint = self.checkpoint;
        let stored =
            cache.store(&checkpoint.config().shape(), Arc::new(checkpoint.experts(layer)?))?;
        let layout = checkpoint.manifest.layers[layer].feed_forward.experts();
        self.advance(layout.into_iter().flat_map(Experts::weights));
        Ok(stored)
    }

    pub(crate) fn matrix<const N: usize>(&mut self, parts: [&Weight; N]) -> Result<D::Matrix> {
        self.take(parts, |device, parts| device.matrix(&parts))
    }

    pub(crate) fn vector(&mut self, weight: &Weight) -> Result<D::Vector> {
        self.take([weight], |device, [values]| device.vector(&values.to_f32()))
    }

    pub(crate) fn take<T, const N: usize>(
        &mut self,
        weights: [&Weight; N],
        hand_over: impl FnOnce(&D, [Tensor<'_>; N]) -> laneway_device::Result<T>,
    ) -> Result<T> {
        self.take_all(&weights, |device, all| hand_over(device, array::from_fn(|at| all[at])))
    }

    fn take_all<T>(
        &mut self,
        weights: &[&Weight],
        hand_over: impl FnOnce(&D, &[Tensor<'_>]) -> laneway_device::Result<T>,
    ) -> Result<T> {
        let taken = hand_over(self.device, &self.checkpoint.read(weights, &mut self.buffer)?)?;
        self.advance(weights.iter().copied());
        Ok(taken)
    }

    fn advance<'a>(&mut self, weights: impl Iterator<Item = &'a Weight>) {
        self.progress.done += weights.map(|weight| self.checkpoint.size_of(weight)).sum();
        (self.report)(self.progress);
    }
}
