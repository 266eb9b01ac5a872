//! Reading single experts, for as long as a model runs.

use laneway_device::slots::ExpertSource;
use laneway_device::{DeviceError, Dtype, Tensor};

use super::weight_file::Location;
use super::{Checkpoint, Source, grow, random};
use crate::error::{ModelError, Result};
use crate::manifest::Portion;

/// One layer's experts. It keeps their files open.
pub(crate) struct LayerExperts(Vec<[Matrix; 3]>);

struct Matrix {
    dtype: Dtype,
    rows: usize,
    columns: usize,
    /// Its first byte in its tensor.
    at: u64,
    size: usize,
    origin: Origin,
}

enum Origin {
    File(Location),
    Random(random::Numbers),
}

impl Checkpoint {
    /// The dtypes of `layer`'s experts, once for each that has tensors of its own.
    pub(crate) fn expert_dtypes(&self, layer: usize) -> Result<Vec<[Dtype; 3]>> {
        let Some(layout) = self.manifest.layers[layer].feed_forward.experts() else {
            return Ok(Vec::new());
        };
        let dtypes = |expert| {
            let portions = layout.portions(expert, &self.config.shape());
            let [gate, up, down] = portions.map(|it| self.dtype(&layout.weights()[it.weight]));
            Ok([gate?, up?, down?])
        };
        (0..layout.weights().len().div_ceil(3)).map(dtypes).collect()
    }

    /// The experts of `layer`, of which it reads none yet.
    pub(crate) fn experts(&self, layer: usize) -> Result<LayerExperts> {
        let shape = self.config.shape();
        let (Some(layout), Some(experts)) =
            (self.manifest.layers[layer].feed_forward.experts(), shape.experts)
        else {
            return Ok(LayerExperts(Vec::new()));
        };
        let matrix = |Portion { weight, rows }| {
            let weight = &layout.weights()[weight];
            let origin = match &self.source {
                Source::Files(files) => Origin::File(files.locate(weight)?),
                Source::Gguf(file) => Origin::File(file.locate(weight)?),
                Source::Random { seed, .. } => {
                    Origin::Random(random::Numbers::new(weight, &self.config.decoder, *seed))
                }
            };
            let (dtype, columns) = (self.dtype(weight)?, weight.columns());
            let row = columns / dtype.block() * dtype.size();
            let (at, size) = ((rows.start * row) as u64, rows.len() * row);
            Ok::<_, ModelError>(Matrix { dtype, rows: rows.len(), columns, at, size, origin })
        };
        let expert = |expert| {
            let [gate, up, down] = layout.portions(expert, &shape).map(matrix);
            Ok([gate?, up?, down?])
        };
        (0..experts.count).map(expert).collect::<Result<_>>().map(LayerExperts)
    }
}

impl Matrix {
    fn read<'a>(&self, bytes: &'a mut [u8]) -> Result<Tensor<'a>, DeviceError> {
        match &self.origin {
            Origin::Random(numbers) => numbers.fill(bytes, self.at),
            // The model can't run without this expert, and nothing else has it.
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
