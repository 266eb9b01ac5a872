//! Writes and reads operands, which have no transfers of their own, through two exact operations.
//!
//! A norm whose epsilon dwarfs the row only multiplies by a constant, so it copies hidden states to
//! an operand. A product with the identity matrix copies an operand back.

use std::mem;
use std::rc::Rc;

use super::case::{Case, Draft, SpanSpec};
use super::reference::Table;
use super::seeded::Matrix;
use crate::{Device, HiddenId, Op, OperandId, Result};

/// The sections of the program, and its only two buffers.
const WRITE: usize = 0;
const READ: usize = 1;
const HIDDEN: HiddenId = HiddenId(0);
const OPERAND: OperandId = OperandId(0);

/// Copies rows of one width between the host and any operand.
pub struct OperandCopier<D: Device>(pub Case<D>);

/// The program of an [`OperandCopier`].
pub fn draft(width: usize) -> Draft {
    let (mut draft, gain) = (Draft::default(), (1 << 30) as f32);
    let builder = &mut draft.builder;
    let (hidden, operand) = (builder.hidden(width), builder.operand(width));
    let (gains, identity) = (builder.vector(width), builder.matrix((width, width)));
    builder.push(Op::Norm { x: hidden, gains, epsilon: gain * gain, out: operand });
    builder.end_section();
    builder.push(Op::MatmulAdd { x: operand, weights: identity, scale: 1.0, sum: hidden });
    draft.vectors.push((gains, vec![gain; width]));
    draft.matrices.push((identity, vec![Rc::new(Matrix::identity(width))]));
    draft
}

impl<D: Device> OperandCopier<D> {
    /// Overwrites the first rows of `to` with `rows`, whose numbers bf16 must hold exactly.
    pub fn write(&mut self, to: &mut D::Operand, rows: &Table, span: SpanSpec) -> Result<()> {
        self.0.write(HIDDEN, rows)?;
        self.run(WRITE, to, span)
    }

    /// The first rows of `from`, as many as `span` has. No queue may be writing them.
    pub fn read(&mut self, from: &mut D::Operand, span: SpanSpec) -> Result<Table> {
        let (rows, width) = (span.rows, self.0.loaded.program.widths()[HIDDEN]);
        self.0.write(HIDDEN, &vec![vec![0.0; width]; rows])?;
        self.run(READ, from, span)?;
        Ok(self.0.read(HIDDEN)?.into_iter().take(rows).collect())
    }

    fn run(&mut self, section: usize, operand: &mut D::Operand, span: SpanSpec) -> Result<()> {
        mem::swap(operand, &mut self.0.buffers[OPERAND]);
        let ran = self.0.step(&[span], section, None);
        mem::swap(operand, &mut self.0.buffers[OPERAND]);
        ran.map(drop)
    }
}
