//! Reads one expert at a time from a checkpoint, at load or when an expert cache misses.

use laneway_device::slots::ExpertSource;
use laneway_device::{DeviceError, Dtype, Tensor};

use super::weight_file::Location;
use super::{Checkpoint, Source, grow, random};
use crate::error::{ModelError, Result};
use crate::manifest::Portion;

/// The gate, up and down matrices of each of a layer's experts. Keeps their files open.
pub(crate) struct LayerExperts(Vec<[Matrix; 3]>);

struct Matrix {
    dtype: Dtype,
    rows: usize,
    columns: usize,
    /// The matrix's offset in bytes within its tensor, which may hold many experts.
    at: u64,
    size: usize,
    origin: Origin,
}

enum Origin {
    File(Location),
    Random(random::Numbers),
}

impl Checkpoint {
    /// The gate, up and down dtypes of `layer`'s experts: an entry for each expert if each has its
    /// own tensors, one entry if all share their tensors, and none for a dense layer.
    pub(crate) fn expert_dtypes(&self, layer: usize) -> Result<Vec<[Dtype; 3]>> {
        let Some(layout) = self.manifest.experts(layer) else { return Ok(Vec::new()) };
        let dtypes = |expert| {
            let portions = layout.portions(expert);
            let [gate, up, down] = portions.map(|it| self.dtype(&layout.weights()[it.weight]));
            Ok([gate?, up?, down?])
        };
        (0..layout.weights().len().div_ceil(3)).map(dtypes).collect()
    }

    /// Locates the experts of `layer`, without reading any.
    pub(crate) fn experts(&self, layer: usize) -> Result<LayerExperts> {
        let Some(layout) = self.manifest.experts(layer) else {
            return Ok(LayerExperts(Vec::new()));
        };
        let matrix = |Portion { weight, rows }| {
            let weight = &layout.weights()[weight];
            let origin = match &self.source {
                Source::Files { tensors, .. } => Origin::File(tensors.entry(weight)?.start.clone()),
                Source::Random { seed, .. } => {
                    Origin::Random(random::Numbers::new(weight, &self.config.spec, *seed))
                }
            };
            let (dtype, columns) = (self.dtype(weight)?, weight.columns());
            let row = columns / dtype.block() * dtype.size();
            let (at, size) = ((rows.start * row) as u64, rows.len() * row);
            Ok::<_, ModelError>(Matrix { dtype, rows: rows.len(), columns, at, size, origin })
        };
        let expert = |expert| {
            let [gate, up, down] = layout.portions(expert).map(matrix);
            Ok([gate?, up?, down?])
        };
        (0..layout.count()).map(expert).collect::<Result<_>>().map(LayerExperts)
    }
}

impl Matrix {
    fn read<'a>(&self, bytes: &'a mut [u8]) -> Result<Tensor<'a>, DeviceError> {
        match &self.origin {
            Origin::Random(numbers) => numbers.fill(bytes, self.at),
            // There is no other copy of this expert, so a failed read counts as a lost device.
            Origin::File(tensor) => tensor.read(self.at, bytes).map_err(|cause| {
                DeviceError::Lost(format!("the experts can't be read: {cause}"))
            })?,
        }
        Tensor::new(self.dtype, self.rows, self.columns, bytes)
    }
}

impl ExpertSource for LayerExperts {
    fn count(&self) -> usize {
        self.0.len()
    }

    fn dtypes(&self, expert: usize) -> [Dtype; 3] {
        self.0[expert].each_ref().map(|matrix| matrix.dtype)
    }

    fn read<'a>(
        &self,
        expert: usize,
        buffer: &'a mut Vec<u8>,
    ) -> Result<[Tensor<'a>; 3], DeviceError> {
        let [gate, up, down] = &self.0[expert];
        let (gate_bytes, rest) =
            grow(buffer, gate.size + up.size + down.size)?.split_at_mut(gate.size);
        let (up_bytes, down_bytes) = rest.split_at_mut(up.size);
        Ok([gate.read(gate_bytes)?, up.read(up_bytes)?, down.read(down_bytes)?])
    }
}
