//! One of the experts' two matmuls, on rows that are contiguous for each expert.

use laneway_device::{Result, Rows};

use super::launcher::Launcher;
use super::product::{MatrixView, Out, Product};
use crate::buffers::{Grid, padded};
use crate::driver::Strided;
use crate::layout::matrix_size;

#[derive(Clone, Copy)]
pub struct GroupMatmul<'a> {
    pub x: &'a Grid<2>,
    pub weights: MatrixView<'a>,
    pub out: Results<'a>,
}

#[derive(Clone, Copy)]
pub enum Results<'a> {
    /// The results of the gate and up matrices. They stay in f32 until they have been gated.
    Pairs(&'a Grid<4>),
    Rounded(&'a Grid<2>),
}

impl GroupMatmul<'_> {
    /// The arguments for the vendor's matmul library to compute `count` products of `rows` rows
    /// each, from row `first` on. The bf16 matrices must follow one another.
    pub fn strided(self, first: Rows, rows: Rows, count: usize) -> Strided {
        let Self { x, weights, out } = self;
        let (out, width, size) = match out {
            Results::Pairs(out) => (&out.buffer, out.width, 4),
            Results::Rounded(out) => (&out.buffer, out.width, 2),
        };
        let (outputs, inputs) = (padded(width), padded(x.width));
        Strided {
            x: x.buffer.address() + (2 * first.get() * inputs) as u64,
            weights: weights.buffer.address() + weights.at as u64,
            apart: matrix_size(outputs, inputs) / 2,
            out: out.address() + (size * first.get() * outputs) as u64,
            in_f32: size == 4,
            out_width: outputs,
            rows: rows.get(),
            outputs,
            inputs,
            count,
        }
    }

    /// Multiplies `rows` rows from row `first` on with our own kernel, for when the library can't.
    pub fn run(self, launcher: &Launcher, first: Rows, rows: Rows) -> Result<()> {
        let x = &self.x.after(first.get())?;
        let run = |out: Out<'_>, outputs| {
            let weights = MatrixView { outputs, ..self.weights };
            Product { rows: rows.get(), x, weights, out }.run(launcher)
        };
        match self.out {
            Results::Pairs(out) => run(Out::Scores(&out.after(first.get())?, 1.0), out.width),
            Results::Rounded(out) => run(Out::Store(&out.after(first.get())?), out.width),
        }
    }
}
