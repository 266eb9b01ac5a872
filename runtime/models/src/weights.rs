//! Loads a stage's weights from a checkpoint onto a device.

use std::sync::Arc;

use laneway_core::Bytes;
use laneway_device::{Device, Dtype, Tensor, Weights};

use crate::Checkpoint;
use crate::blueprint::{Blueprint, Destination, Load};
use crate::error::Result;
use crate::manifest::Weight;
use crate::ngrams::NgramTable;
use crate::placement::Placement;

/// How far a load has come. Sizes are counted as in [`Checkpoint::size`], except that an embedding
/// table that is also the head counts twice if two devices hold it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The size of the weights that have been loaded so far.
    pub done: Bytes,
    /// The size of all the weights to be loaded.
    pub total: Bytes,
}

/// Is told how far a load has come, and may stop the load by returning an error.
pub(crate) type Report<'a> = &'a mut dyn FnMut(Progress) -> Result<()>;

/// The weights of one stage.
pub(crate) struct StageWeights<D: Device> {
    pub(crate) decoder: Weights<D>,
    pub(crate) encoder: Option<Weights<D>>,
    /// The encoder's table of learnt positions, if the host must stretch it to each picture.
    pub(crate) on_host: Vec<f32>,
    /// With an expert cache, the experts of each layer that has any, in host memory.
    pub(crate) stored: Vec<D::Stored>,
    /// The n-gram table of each of the decoder's lookups.
    pub(crate) tables: Vec<Arc<NgramTable>>,
}

impl<D: Device> StageWeights<D> {
    pub(crate) fn load(
        device: &D,
        checkpoint: &Checkpoint,
        placement: &Placement,
        report: Report<'_>,
    ) -> Result<Self> {
        let total = checkpoint.size_of_stage(&placement.layers);
        let (progress, buffer, stored) = (Progress { done: Bytes::ZERO, total }, vec![], vec![]);
        report(progress)?;
        let mut loader =
            Loader { device, checkpoint, buffer, stored, on_host: vec![], progress, report };
        let decoder = loader.load_all(&placement.decoder.blueprint)?;
        let encoder = placement.encoder.as_ref().map(|it| loader.load_all(&it.blueprint));
        let tables =
            placement.decoder.lookups.iter().map(|it| checkpoint.table(it.table).map(Arc::new));
        let (encoder, tables) = (encoder.transpose()?, tables.collect::<Result<_>>()?);
        Ok(Self { decoder, encoder, on_host: loader.on_host, stored: loader.stored, tables })
    }
}

/// Moves tensors to a device through one buffer, so that a load needs little memory of its own.
struct Loader<'a, D: Device> {
    device: &'a D,
    checkpoint: &'a Checkpoint,
    buffer: Vec<u8>,
    stored: Vec<D::Stored>,
    on_host: Vec<f32>,
    progress: Progress,
    report: Report<'a>,
}

impl<D: Device> Loader<'_, D> {
    fn load_all(&mut self, blueprint: &Blueprint) -> Result<Weights<D>> {
        let mut weights = Weights::<D>::new(&blueprint.program);
        blueprint.loads.iter().try_for_each(|load| self.load(load, &mut weights))?;
        Ok(weights)
    }

    fn load(&mut self, load: &Load, weights: &mut Weights<D>) -> Result<()> {
        let Self { device, checkpoint, .. } = *self;
        let tensors = checkpoint.read(&load.tensors, &mut self.buffer)?;
        let converted = |(tensor, weight): (&Tensor<'_>, &Weight)| {
            weight.conversions.iter().fold(tensor.to_f32(), |numbers, it| it.apply(numbers))
        };
        let numbers = || tensors.iter().zip(&load.tensors).flat_map(converted);
        match load.into {
            Destination::Vector(id) => {
                weights.load_vector(device, id, &Vec::from_iter(numbers()))?
            }
            Destination::Frequencies(id, ref plain) => {
                let mut frequencies = plain.clone();
                frequencies.iter_mut().zip(numbers()).for_each(|(it, divisor)| *it /= divisor);
                weights.load_vector(device, id, &frequencies)?;
            }
            Destination::Matrix(id) => weights.load_matrix(device, id, &tensors)?,
            Destination::MatrixAndHalf([id, half_id]) => {
                let (mut rest, first, rows) = (tensors.clone(), tensors[0], tensors[0].rows());
                rest[0] = first.slice(0..rows / 2);
                weights.load_matrix(device, id, &rest)?;
                weights.load_matrix(device, half_id, &[first.slice(rows / 2..rows)])?;
            }
            Destination::RearrangedMatrix(id, how, columns) => {
                let values = how.apply(&Vec::from_iter(numbers()));
                let bytes = bytes_of(&values);
                let matrix = Tensor::new(Dtype::F32, values.len() / columns, columns, &bytes)?;
                weights.load_matrix(device, id, &[matrix])?;
            }
            Destination::RearrangedVector(id, how) => {
                weights.load_vector(device, id, &how.apply(&Vec::from_iter(numbers())))?;
            }
            Destination::Host => self.on_host = numbers().collect(),
            Destination::Columns(ref ids) => {
                let (mut whole, count) = (tensors[0], ids.len());
                // A quantised block can't be divided between two matrices.
                let widened;
                if !(whole.columns() / count).is_multiple_of(whole.dtype().block()) {
                    widened = bytes_of(&whole.to_f32());
                    whole = Tensor::new(Dtype::F32, whole.rows(), whole.columns(), &widened)?;
                }
                let runs = whole.bytes().chunks(whole.bytes().len() / whole.rows() / count);
                for (nth, &id) in ids.iter().enumerate() {
                    let bytes = Vec::from_iter(runs.clone().skip(nth).step_by(count)).concat();
                    let columns = whole.columns() / count;
                    let matrix = Tensor::new(whole.dtype(), whole.rows(), columns, &bytes)?;
                    weights.load_matrix(device, id, &[matrix])?;
                }
            }
            Destination::Gated(id) => {
                let (first, rows) = (tensors[0], tensors[0].rows());
                let (gate, up) = match tensors.get(1) {
                    Some(&up) => (first, up),
                    None => (first.slice(0..rows / 2), first.slice(rows / 2..rows)),
                };
                weights.load_gated(device, id, gate, up)?;
            }
            Destination::Experts { layer, id } => {
                let layout = checkpoint.manifest.experts(layer);
                if let Some(id) = id {
                    let tensors = checkpoint.read(&layout.weights, &mut self.buffer)?;
                    let expert = |e| layout.portions(e).map(|it| tensors[it.weight].slice(it.rows));
                    let experts: Vec<_> = (0..layout.shape.count).map(expert).collect();
                    weights.load_experts(device, id, &experts)?;
                } else if let Some(cache) = device.slots() {
                    let source = Arc::new(checkpoint.experts(layout)?);
                    self.stored.push(cache.store(layout.shape, source)?);
                }
                self.advance(&layout.weights)?;
            }
        }
        self.advance(&load.tensors)
    }

    fn advance(&mut self, loaded: &[Weight]) -> Result<()> {
        if loaded.is_empty() {
            return Ok(());
        }
        self.progress.done += loaded.iter().map(|weight| self.checkpoint.size_of(weight)).sum();
        (self.report)(self.progress)
    }
}

/// The bytes of an F32 tensor that holds `values`.
fn bytes_of(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}
