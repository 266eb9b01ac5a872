//! A model's weights on a device, and how they get there.

use laneway_device::{Device, Tensor};
use laneway_engine::Bytes;

use crate::Checkpoint;
use crate::error::Result;
use crate::manifest::{self, Weight};

/// How far a load has come. Sizes are those of [`Checkpoint::size`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The weights that are on the device.
    pub done: Bytes,
    /// All the weights.
    pub total: Bytes,
}

pub(crate) struct Weights<D: Device> {
    pub(crate) embedding: D::Matrix,
    pub(crate) frequencies: D::Vector,
    pub(crate) layers: Vec<Layer<D>>,
    pub(crate) norm: D::Vector,
    head: Option<D::Matrix>,
}

pub(crate) struct Layer<D: Device> {
    pub(crate) attention_norm: D::Vector,
    pub(crate) qkv: D::Matrix,
    pub(crate) output: D::Matrix,
    pub(crate) feed_forward_norm: D::Vector,
    pub(crate) feed_forward: FeedForward<D>,
}

pub(crate) enum FeedForward<D: Device> {
    Dense { gated: D::Gated, down: D::Matrix },
    Experts { router: D::Matrix, experts: D::Experts },
}

impl<D: Device> Weights<D> {
    pub(crate) fn load(
        device: &D,
        checkpoint: &Checkpoint,
        report: &mut dyn FnMut(Progress),
    ) -> Result<Self> {
        let progress = Progress { done: Bytes::ZERO, total: checkpoint.size() };
        report(progress);
        let mut loader = Loader { device, checkpoint, buffer: Vec::new(), progress, report };
        let manifest = &checkpoint.manifest;
        Ok(Self {
            embedding: loader.matrix([&manifest.embedding])?,
            head: manifest.head.as_ref().map(|head| loader.matrix([head])).transpose()?,
            frequencies: device.vector(&checkpoint.config().decoder.frequencies())?,
            layers: manifest
                .layers
                .iter()
                .map(|layer| loader.layer(layer))
                .collect::<Result<_>>()?,
            norm: loader.vector(&manifest.norm)?,
        })
    }

    pub(crate) fn head(&self) -> &D::Matrix {
        self.head.as_ref().unwrap_or(&self.embedding)
    }
}

/// Moves tensors to a device through one buffer, so that a load needs little memory of its own.
struct Loader<'a, D> {
    device: &'a D,
    checkpoint: &'a Checkpoint,
    buffer: Vec<u8>,
    progress: Progress,
    report: &'a mut dyn FnMut(Progress),
}

impl<D: Device> Loader<'_, D> {
    fn layer(&mut self, layer: &manifest::Layer) -> Result<Layer<D>> {
        Ok(Layer {
            attention_norm: self.vector(&layer.attention_norm)?,
            qkv: self.matrix(layer.qkv.each_ref())?,
            output: self.matrix([&layer.output])?,
            feed_forward_norm: self.vector(&layer.feed_forward_norm)?,
            feed_forward: self.feed_forward(&layer.feed_forward)?,
        })
    }

    fn feed_forward(&mut self, block: &manifest::FeedForward) -> Result<FeedForward<D>> {
        let shape = self.checkpoint.config().shape();
        Ok(match block {
            manifest::FeedForward::Dense { gate, up, down } => FeedForward::Dense {
                gated: self.take([gate, up], |device, [gate, up]| device.gated(gate, up))?,
                down: self.matrix([down])?,
            },
            manifest::FeedForward::Stacked { router, gate_up, down } => FeedForward::Experts {
                router: self.matrix([router])?,
                experts: self.take([gate_up, down], |device, [gate_up, down]| {
                    let inner = |index| nth(gate_up, index, shape.inner);
                    let expert = |e| [inner(2 * e), inner(2 * e + 1), nth(down, e, shape.width)];
                    device.experts(&(0..down.rows() / shape.width).map(expert).collect::<Vec<_>>())
                })?,
            },
        })
    }

    fn matrix<const N: usize>(&mut self, parts: [&Weight; N]) -> Result<D::Matrix> {
        self.take(parts, |device, parts| device.matrix(&parts))
    }

    fn vector(&mut self, weight: &Weight) -> Result<D::Vector> {
        self.take([weight], |device, [values]| device.vector(&values.to_f32()))
    }

    fn take<T, const N: usize>(
        &mut self,
        weights: [&Weight; N],
        hand_over: impl FnOnce(&D, [Tensor<'_>; N]) -> laneway_device::Result<T>,
    ) -> Result<T> {
        let taken = hand_over(self.device, self.checkpoint.read(weights, &mut self.buffer)?)?;
        self.progress.done += weights.into_iter().map(Weight::size).sum();
        (self.report)(self.progress);
        Ok(taken)
    }
}

/// One of the matrices of `rows` rows that `stack` holds.
fn nth(stack: Tensor<'_>, index: usize, rows: usize) -> Tensor<'_> {
    stack.slice(index * rows..(index + 1) * rows)
}
