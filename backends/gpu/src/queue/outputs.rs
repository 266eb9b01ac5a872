//! A step's logits, and the two ways in which they reach the host: copied whole, or sampled to
//! tokens.

use std::sync::Arc;

use laneway_device::{Draw, Drawn, Result};
use laneway_kernels::{MOST_LOGITS, MOST_TOP_K, SampleRowsArgs};

use super::launcher::Launcher;
use crate::buffers::Grid;
use crate::handles::{Context, HostArray};
use crate::require;

/// Buffers with a row for each span of the largest step.
#[derive(Debug)]
pub struct Outputs {
    /// The normed last row of each span with an output.
    pub last_rows: Grid<2>,
    /// The step's logits. Unlike other grids, this one has no padding after each row.
    pub logits: Grid<4>,
    host_logits: HostArray<f32>,
    host_draws: HostArray<Draw>,
    host_drawn: HostArray<Drawn>,
}

impl Outputs {
    pub fn new(
        context: &Arc<Context>,
        (vocabulary, width): (usize, usize),
        spans: usize,
    ) -> Result<Self> {
        const PURPOSE: &str = "logits";
        Ok(Self {
            last_rows: Grid::new(context, PURPOSE, spans, width)?,
            logits: Grid::new(context, PURPOSE, spans, vocabulary)?,
            host_logits: HostArray::zeroed(context, PURPOSE, spans * vocabulary)?,
            host_draws: HostArray::zeroed(context, PURPOSE, spans)?,
            host_drawn: HostArray::zeroed(context, PURPOSE, spans)?,
        })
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

    /// Samples a token from each row of the first `count` logits, waits for the tokens, and sets
    /// `count` to zero. Returns `None`, and does nothing, if the vocabulary or a `top_k` is too
    /// large for the kernel.
    pub fn sample(
        &mut self,
        launcher: &Launcher,
        count: &mut usize,
        draws: &[Draw],
    ) -> Result<Option<&[Drawn]>> {
        let Self { logits, host_draws, host_drawn, .. } = &*self;
        if logits.width > MOST_LOGITS || draws.iter().any(|it| it.top_k as usize > MOST_TOP_K) {
            return Ok(None);
        }
        let rows = (std::mem::take(count) / logits.width).min(logits.rows);
        require!(draws.len() == rows, "{} draws don't suit {rows} rows of logits", draws.len());
        // SAFETY: only the kernel below reads `host_draws`, and that kernel is always waited for.
        unsafe { (&mut *host_draws.items())[..rows].copy_from_slice(draws) };
        let arguments = SampleRowsArgs {
            logits: logits.buffer.address(),
            vocabulary: logits.width as i32,
            draws: host_draws.address(),
            drawn: host_drawn.address(),
        };
        // SAFETY: `logits`, `host_draws` and `host_drawn` each hold `rows` rows, and neither host
        // buffer is borrowed.
        let launched = unsafe { launcher.launch(rows, arguments) };
        launcher.wait().and(launched)?;
        // SAFETY: the kernel is done, and any bits are a valid `Drawn`.
        Ok(Some(unsafe { &(&*host_drawn.items())[..rows] }))
    }
}
