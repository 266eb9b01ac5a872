//! Weights on the device: row by row, in bf16, whatever their dtype in the checkpoint.

use std::sync::Arc;

use half::slice::HalfFloatSliceExt;
use laneway_device::{Result, Tensor, check};

use super::driver::{Buffer, Context, Place};

/// Weights for `x · Wᵀ`, in bf16.
#[derive(Debug)]
pub struct Matrix {
    pub(super) buffer: Buffer<u16>,
    pub(super) outputs: usize,
    pub(super) inputs: usize,
}

/// A gate matrix, and then an up matrix.
#[derive(Debug)]
pub struct Gated(pub(super) Matrix);

/// One layer's experts, one after another.
#[derive(Debug)]
pub struct Experts {
    pub(super) count: usize,
    pub(super) gated: Matrix,
    pub(super) down: Matrix,
}

/// A short list of f32 weights.
#[derive(Debug)]
pub struct Vector(pub(super) Buffer<f32>);

/// How far apart matrices of one size lie in an allocation: each starts on a line of 64 bytes.
pub(super) fn apart(outputs: usize, inputs: usize) -> usize {
    (outputs * inputs).next_multiple_of(32)
}

impl Matrix {
    pub(super) fn new(context: &Arc<Context>, parts: &[Tensor<'_>]) -> Result<Self> {
        Self::several(context, check::stack(parts)?, [parts].into_iter())
    }

    /// Takes in matrices of one size, each as its parts.
    fn several<'a, 'b: 'a>(
        context: &Arc<Context>,
        (outputs, inputs): (usize, usize),
        matrices: impl ExactSizeIterator<Item = &'a [Tensor<'b>]>,
    ) -> Result<Self> {
        // The numbers that are widened on the host at a time.
        const RUN: usize = 2 << 20;
        let (apart, rows) = (apart(outputs, inputs), RUN.div_ceil(inputs));
        let mut buffer = Buffer::new(context, Place::Device, "weights", &[matrices.len(), apart])?;
        let mut run = Vec::new();
        for (index, parts) in matrices.enumerate() {
            let mut at = index * apart;
            for part in parts {
                for first in (0..part.rows()).step_by(rows) {
                    run.clear();
                    part.slice(first..part.rows().min(first + rows)).extend_bf16(&mut run);
                    buffer.write(at, run.reinterpret_cast())?;
                    at += run.len();
                }
            }
        }
        Ok(Self { buffer, outputs, inputs })
    }

    pub(super) fn size(&self) -> (usize, usize) {
        (self.outputs, self.inputs)
    }
}

impl Gated {
    pub(super) fn new(context: &Arc<Context>, gate: Tensor<'_>, up: Tensor<'_>) -> Result<Self> {
        check::gated(gate, up)?;
        Matrix::new(context, &[gate, up]).map(Self)
    }
}

impl Experts {
    pub(super) fn new(context: &Arc<Context>, experts: &[[Tensor<'_>; 3]]) -> Result<Self> {
        let (inner, width) = check::experts(experts)?;
        Ok(Self {
            count: experts.len(),
            gated: Matrix::several(context, (2 * inner, width), experts.iter().map(|it| &it[..2]))?,
            down: Matrix::several(context, (width, inner), experts.iter().map(|it| &it[2..]))?,
        })
    }
}

impl Vector {
    pub(super) fn new(context: &Arc<Context>, values: &[f32]) -> Result<Self> {
        let mut buffer = Buffer::new(context, Place::Device, "weights", &[values.len()])?;
        buffer.write(0, values)?;
        Ok(Self(buffer))
    }

    /// Its start, if it has `len` numbers, each a `what`.
    pub(super) fn holding(&self, context: &Context, what: &str, len: usize) -> Result<*const f32> {
        let found = self.0.len();
        check::that(found == len, || format!("the number of {what} is {found}, not {len}"))?;
        Ok(self.0.on(context)?)
    }
}
