//! Reads a checkpoint's numbers into a buffer: whole tensors at load, or one expert at a time for
//! an expert cache.

use std::ops::Range;
use std::sync::Arc;

use laneway_core::Bytes;
use laneway_device::slots::ExpertSource;
use laneway_device::{DeviceError, Dtype, Tensor};

use super::stored::Entry;
use super::weight_file::WeightFile;
use super::{Checkpoint, Source, gguf, random, zipf};
use crate::error::Result;
use crate::manifest::{ExpertTensors, Portion, Role, Weight};

/// The gate, up and down matrices of each of a layer's experts. Keeps their files open.
pub(crate) struct LayerExperts(Vec<[Matrix; 3]>);

/// Some consecutive rows of a tensor, which have been located but not read.
pub(super) struct Matrix {
    dtype: Dtype,
    rows: usize,
    columns: usize,
    origin: Origin,
    /// The offset of the first row in the `origin`, in bytes.
    at: u64,
    size: Bytes,
}

enum Origin {
    File(Arc<WeightFile>),
    Random(random::Numbers),
}

impl Checkpoint {
    /// Reads `weights` into `buffer`.
    ///
    /// Mapping the file would save this copy. But mapped pages count as the process's memory on top
    /// of the device's copy, and the process is killed if a mapped file shrinks.
    pub(crate) fn read<'a>(
        &self,
        weights: &[Weight],
        buffer: &'a mut Vec<u8>,
    ) -> Result<Vec<Tensor<'a>>> {
        let matrices = weights.iter().map(|weight| self.locate(weight, 0..weight.rows()));
        let matrices = matrices.collect::<Result<Vec<_>>>()?;
        let mut free = grow(buffer, matrices.iter().map(|matrix| matrix.size).sum())?;
        let mut tensors = Vec::with_capacity(weights.len());
        for (weight, matrix) in weights.iter().zip(matrices) {
            let bytes;
            (bytes, free) = free.split_at_mut(matrix.size.get());
            matrix.fill(bytes)?;
            match self.source {
                Source::Files { gguf: Some(_), .. } => gguf::reorder(&self.config, weight, bytes),
                Source::Random { zipf: Some(experts), .. } if weight.role == Role::Router => {
                    zipf::skew(bytes, experts.count, experts.per_row);
                }
                _ => {}
            }
            if let Some(interleaving) = &weight.interleaving {
                interleaving.undo(bytes, matrix.rows);
            }
            tensors.push(Tensor::new(matrix.dtype, matrix.rows, matrix.columns, bytes)?);
        }
        Ok(tensors)
    }

    /// Locates each expert in one layer's `tensors`, without reading any.
    pub(crate) fn experts(&self, tensors: &ExpertTensors) -> Result<LayerExperts> {
        let locate = |Portion { weight, rows }| self.locate(&tensors.weights[weight], rows);
        let expert = |expert| {
            let [gate, up, down] = tensors.portions(expert).map(locate);
            Ok([gate?, up?, down?])
        };
        (0..tensors.shape.count).map(expert).collect::<Result<_>>().map(LayerExperts)
    }

    pub(super) fn locate(&self, weight: &Weight, rows: Range<usize>) -> Result<Matrix> {
        let (origin, start) = match &self.source {
            Source::Files { tensors, .. } => {
                let Entry { file, offset, .. } = tensors.entry(weight)?;
                (Origin::File(file.clone()), *offset)
            }
            Source::Random { seed, .. } => {
                (Origin::Random(random::Numbers::new(weight, &self.config.spec, *seed)), 0)
            }
        };
        let (dtype, columns) = (self.dtype(weight)?, weight.columns());
        let row = (columns / dtype.block() * dtype.size()) as u64;
        let (at, size) = (start + rows.start as u64 * row, Bytes(rows.len() as u64 * row));
        Ok(Matrix { dtype, rows: rows.len(), columns, origin, at, size })
    }
}

impl Matrix {
    /// Reads one of the rows into `buffer`. The caller must then call
    /// [`check_unchanged`](Self::check_unchanged).
    pub(super) fn row<'a>(&self, row: u64, buffer: &'a mut Vec<u8>) -> Result<Tensor<'a>> {
        let size = self.size.0 / self.rows as u64;
        let bytes = grow(buffer, Bytes(size))?;
        match &self.origin {
            Origin::File(file) => file.read_unchecked(self.at + row * size, bytes)?,
            Origin::Random(numbers) => numbers.fill(bytes, self.at + row * size),
        }
        Ok(Tensor::new(self.dtype, 1, self.columns, bytes)?)
    }

    pub(super) fn check_unchanged(&self) -> Result<()> {
        if let Origin::File(file) = &self.origin { file.check_unchanged() } else { Ok(()) }
    }

    fn fill(&self, bytes: &mut [u8]) -> Result<()> {
        match &self.origin {
            Origin::File(file) => file.read(self.at, bytes)?,
            Origin::Random(numbers) => numbers.fill(bytes, self.at),
        }
        Ok(())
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
        // There is no other copy of this expert, so a failed read counts as a lost device.
        let lost = |cause| DeviceError::Lost(format!("the experts can't be read: {cause}"));
        let read = |matrix: &Matrix, bytes: &'a mut [u8]| {
            matrix.fill(bytes).map_err(lost)?;
            Tensor::new(matrix.dtype, matrix.rows, matrix.columns, bytes)
        };
        let [gate, up, down] = &self.0[expert];
        let bytes = grow(buffer, gate.size + up.size + down.size)?;
        let (gate_bytes, rest) = bytes.split_at_mut(gate.size.get());
        let (up_bytes, down_bytes) = rest.split_at_mut(up.size.get());
        Ok([read(gate, gate_bytes)?, read(up, up_bytes)?, read(down, down_bytes)?])
    }
}

/// The first `size` bytes of `buffer`, which is grown if it is shorter.
fn grow(buffer: &mut Vec<u8>, size: Bytes) -> Result<&mut [u8], DeviceError> {
    if let Some(more) = size.get().checked_sub(buffer.len()) {
        let full = |_| DeviceError::OutOfMemory { purpose: "reading a tensor", size };
        buffer.try_reserve_exact(more).map_err(full)?;
        buffer.resize(size.get(), 0);
    }
    Ok(&mut buffer[..size.get()])
}
