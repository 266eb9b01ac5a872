//! Matrices that stay quantised, as runs of rows that share their dtypes.

use laneway_device::Tensor;
use laneway_kernels::{BAND_ROWS, Bands, WEIGHT_ROWS};

use crate::handles::Buffer;

/// Some whole bands of a matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    pub bands: Bands,
    /// The byte of the matrix at which it starts.
    pub at: usize,
    /// The row at which it starts, and how many it has. The last part has the matrix's padding.
    pub first: usize,
    pub rows: usize,
}

impl Part {
    /// The one part of a matrix of so many `outputs`.
    pub fn whole(bands: Bands, outputs: usize) -> Self {
        let rows = outputs.checked_next_multiple_of(WEIGHT_ROWS).unwrap_or(usize::MAX);
        Self { bands, at: 0, first: 0, rows }
    }

    /// The parts of the matrix whose rows are those of `tensors`. There are none unless all are
    /// quantised, and their dtype changes only between bands.
    pub fn split(tensors: &[Tensor<'_>]) -> Option<Vec<Self>> {
        let (mut parts, mut at, mut first) = (Vec::<Self>::new(), 0, 0);
        for alike in tensors.chunk_by(|a, b| a.dtype() == b.dtype()) {
            let bands = Bands::new(alike[0].dtype(), alike[0].dtype())?;
            let part = Self { bands, at, first, rows: alike.iter().map(Tensor::rows).sum() };
            (at, first) = (part.end(alike[0].columns()), first + part.rows);
            parts.push(part);
        }
        let last = parts.last_mut()?;
        last.rows = first.next_multiple_of(WEIGHT_ROWS) - last.first;
        parts.iter().all(|part| part.first.is_multiple_of(BAND_ROWS)).then_some(parts)
    }

    /// The byte after it, in a matrix of so many `inputs`.
    pub fn end(&self, inputs: usize) -> usize {
        let end = self.at.saturating_add(self.bands.size(self.rows, inputs));
        end.checked_next_multiple_of(Buffer::ALIGNMENT).unwrap_or(usize::MAX)
    }
}
