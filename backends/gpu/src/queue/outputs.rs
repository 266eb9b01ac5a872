//! A step's logits, and the two ways in which they reach the host: copied whole, or sampled to
//! tokens.

use std::sync::Arc;

use laneway_device::{Draw, Drawn, Op, Result};
use laneway_kernels::{CopyOutputsArgs, NormOutputsArgs};

use super::launcher::Launcher;
use super::product::{Out, Product};
use super::sampler::Sampler;
use super::scope::Scope;
use super::streams::element_blocks;
use crate::buffers::Grid;
use crate::handles::{Context, HostArray};
use crate::require;

/// Buffers with a row for each span of the largest step.
#[derive(Debug)]
pub struct Outputs {
    /// The normed last row of each span with an output.
    last_rows: Grid<2>,
    /// The step's logits. Unlike other grids, this one has no padding after each row.
    logits: Grid<4>,
    host_logits: HostArray<f32>,
    sampler: Sampler,
}

impl Outputs {
    pub fn new(
        context: &Arc<Context>,
        (vocabulary, width): (usize, usize),
        spans: usize,
    ) -> Result<Self> {
        const PURPOSE: &str = "logits";
        let logits = Grid::new(context, PURPOSE, spans, vocabulary)?;
        Ok(Self {
            last_rows: Grid::new(context, PURPOSE, spans, width)?,
            host_logits: HostArray::zeroed(context, PURPOSE, spans * vocabulary)?,
            sampler: Sampler::new(context, &logits)?,
            logits,
        })
    }

    /// Starts a `Logits` or a `BareLogits`, and returns how many logits it gives.
    ///
    /// # Safety
    ///
    /// The step must have checked `op` against the scope's arguments.
    pub unsafe fn launch(&self, scope: Scope<'_>, op: &Op) -> Result<usize> {
        let (Scope { launcher, sizes, table, buffers, .. }, gpu) = (scope, scope.gpu());
        if sizes.outputs == 0 {
            return Ok(0);
        }
        let out = self.last_rows.on(gpu)?;
        let (head, scale) = match *op {
            Op::Logits { x, gains, epsilon, head, scale } => {
                let ((x, width, stride), gains) = (buffers[x].layout(gpu)?, scope.vector(gains)?);
                let norm = NormOutputsArgs { table, x, gains, epsilon, out, width, stride };
                // SAFETY: by the caller's promise, and `last_rows` has a row for each span.
                unsafe { launcher.launch(sizes.spans, norm)? };
                (head, scale)
            }
            Op::BareLogits { x, head, scale } => {
                let (x, _, stride) = buffers[x].layout(gpu)?;
                let copy = CopyOutputsArgs { table, x, out, stride };
                // SAFETY: by the caller's promise, and `last_rows` has a row for each span.
                unsafe { launcher.launch(element_blocks(sizes.spans, stride), copy)? };
                (head, scale)
            }
            _ => return Err(op.unsupported()),
        };
        let (weights, out) = ((&scope.weights[head]).into(), Out::Scores(&self.logits, scale));
        Product { rows: sizes.outputs, x: &self.last_rows, weights, out }.run(launcher)?;
        Ok(sizes.outputs * self.logits.width)
    }

    /// Waits for all that `launcher` has started, and returns the first `count` logits.
    pub fn logits(&mut self, launcher: &Launcher, count: usize) -> Result<&[f32]> {
        let count = count.min(self.logits.rows * self.logits.width);
        let (from, to) = (self.logits.buffer.address(), self.host_logits.address());
        // SAFETY: both buffers hold `count` logits, and `&mut self` shows that none is borrowed.
        let copied = unsafe { launcher.stream().copy(from, to, count * 4) };
        launcher.wait().and(copied)?;
        // SAFETY: the copy is done, and no other can start while `self` is borrowed.
        Ok(unsafe { &(&*self.host_logits.items())[..count] })
    }

    /// Carries out `draws` on the rows of the first `count` logits, and waits for the tokens. The
    /// rows that got no token move to the front, and `count` becomes the number of their logits.
    pub fn sample(
        &mut self,
        launcher: &Launcher,
        count: &mut usize,
        draws: &[Option<&Draw>],
    ) -> Result<Vec<Option<Drawn>>> {
        let Self { logits, sampler, .. } = self;
        let rows = (std::mem::take(count) / logits.width).min(logits.rows);
        require!(draws.len() == rows, "{} draws don't suit {rows} rows of logits", draws.len());
        // SAFETY: the sampler was made for these logits, which have a row for each draw.
        let drawn = unsafe { sampler.draw(launcher, logits, draws)? };

        let size = 4 * logits.width;
        let address = |row: usize| logits.buffer.address() + (row * size) as u64;
        for (to, from) in (0..rows).filter(|&row| drawn[row].is_none()).enumerate() {
            if from != to {
                // SAFETY: these are two different rows of `logits`.
                unsafe { launcher.stream().copy(address(from), address(to), size)? };
            }
            *count += logits.width;
        }
        Ok(drawn)
    }
}
