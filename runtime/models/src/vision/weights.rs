//! An encoder's weights on a device.

use laneway_device::{Device, Tensor};

use super::manifest::{self, Manifest, Pair};
use crate::error::Result;
use crate::weights::Loader;

pub(crate) struct Weights<D: Device> {
    pub(super) patches: Biased<D::Matrix, D>,
    pub(super) positions: D::Matrix,
    pub(super) layers: Vec<Layer<D>>,
    pub(super) norm: Biased<D::Vector, D>,
    /// The connector's columns for each group of patches.
    pub(super) connector: Vec<D::Matrix>,
}

pub(super) struct Layer<D: Device> {
    pub(super) attention_norm: Biased<D::Vector, D>,
    pub(super) qkv: Biased<D::Matrix, D>,
    pub(super) output: Biased<D::Matrix, D>,
    pub(super) feed_forward_norm: Biased<D::Vector, D>,
    pub(super) up: Biased<D::Matrix, D>,
    pub(super) down: Biased<D::Matrix, D>,
}

pub(super) struct Biased<W, D: Device> {
    pub(super) weights: W,
    pub(super) bias: D::Vector,
}

impl<D: Device> Weights<D> {
    pub(crate) fn load(loader: &mut Loader<'_, D>, manifest: &Manifest) -> Result<Self> {
        let groups = manifest.vision.groups();
        Ok(Self {
            patches: linear(loader, [&manifest.patches])?,
            positions: loader.matrix([&manifest.positions])?,
            layers: manifest.layers.iter().map(|it| layer(loader, it)).collect::<Result<_>>()?,
            norm: norm(loader, &manifest.norm)?,
            connector: loader
                .take([&manifest.connector], |device, [whole]| by_columns(device, whole, groups))?,
        })
    }
}

fn layer<D: Device>(loader: &mut Loader<'_, D>, layer: &manifest::Layer) -> Result<Layer<D>> {
    Ok(Layer {
        attention_norm: norm(loader, &layer.attention_norm)?,
        qkv: linear(loader, layer.qkv.each_ref())?,
        output: linear(loader, [&layer.output])?,
        feed_forward_norm: norm(loader, &layer.feed_forward_norm)?,
        up: linear(loader, [&layer.up])?,
        down: linear(loader, [&layer.down])?,
    })
}

fn norm<D: Device>(loader: &mut Loader<'_, D>, pair: &Pair) -> Result<Biased<D::Vector, D>> {
    Ok(Biased { weights: loader.vector(&pair[0])?, bias: loader.vector(&pair[1])? })
}

/// The matrix whose outputs are those of `parts`, one after another.
fn linear<D: Device, const N: usize>(
    loader: &mut Loader<'_, D>,
    parts: [&Pair; N],
) -> Result<Biased<D::Matrix, D>> {
    Ok(Biased {
        weights: loader.matrix(parts.map(|[matrix, _]| matrix))?,
        bias: loader.take(parts.map(|[_, bias]| bias), |device, biases| {
            device.vector(&biases.map(|bias| bias.to_f32()).concat())
        })?,
    })
}

/// Cuts a matrix into `count` of equal width.
fn by_columns<D: Device>(
    device: &D,
    whole: Tensor<'_>,
    count: usize,
) -> laneway_device::Result<Vec<D::Matrix>> {
    let runs = || whole.bytes().chunks(whole.bytes().len() / whole.rows() / count);
    let matrix = |nth| {
        let bytes = runs().skip(nth).step_by(count).collect::<Vec<_>>().concat();
        device.matrix(&[Tensor::new(whole.dtype(), whole.rows(), whole.columns() / count, &bytes)?])
    };
    (0..count).map(matrix).collect()
}
