//! A step's logits, and the two ways in which they reach the host: whole, or as their peaks.

use std::sync::Arc;

use laneway_device::{Peak, Result, Shape};
use laneway_kernels::Kernel;

use super::launcher::{Launcher, arguments};
use crate::buffers::Grid;
use crate::handles::{Context, HostWords};

/// Room for so many outputs as a step has spans.
#[derive(Debug)]
pub struct Outputs {
    /// The normed last row of each span with an output.
    pub last_rows: Grid<2>,
    /// Its rows have no padding.
    pub logits: Grid<4>,
    host_logits: HostWords,
    host_peaks: HostWords,
}

impl Outputs {
    pub fn new(context: &Arc<Context>, shape: &Shape, spans: usize) -> Result<Self> {
        const PURPOSE: &str = "logits";
        Ok(Self {
            last_rows: Grid::new(context, PURPOSE, spans, shape.width)?,
            logits: Grid::new(context, PURPOSE, spans, shape.vocabulary)?,
            host_logits: HostWords::zeroed(context, PURPOSE, spans * shape.vocabulary)?,
            host_peaks: HostWords::zeroed(context, PURPOSE, spans * size_of::<Peak>() / 4)?,
        })
    }

    /// Waits for all that `launcher` has started, and returns the first `count` logits.
    pub fn logits(&mut self, launcher: &Launcher, count: usize) -> Result<&[f32]> {
        let count = count.min(self.logits.rows * self.logits.width);
        let (from, to) = (self.logits.buffer.address(), self.host_logits.address());
        // SAFETY: both hold that many, and the host's are not on show.
        let copied = unsafe { launcher.stream().copy(from, to, count * 4) };
        launcher.wait().and(copied)?;
        // SAFETY: the copy is done, and no other can start while `self` is borrowed.
        Ok(unsafe { std::slice::from_raw_parts(self.host_logits.words().cast(), count) })
    }

    /// The same, for the peaks of their rows.
    pub fn peaks(&mut self, launcher: &Launcher, count: usize) -> Result<&[Peak]> {
        let rows = (count / self.logits.width).min(self.logits.rows);
        let arguments =
            arguments![&self.logits.buffer, self.logits.width, self.host_peaks.address()];
        // SAFETY: both hold that many rows, and the host's are not on show.
        let found = unsafe { launcher.launch(Kernel::FindPeaks, rows, arguments) };
        launcher.wait().and(found)?;
        // SAFETY: as in `logits`. The memory is aligned to 256, and any bits are a `Peak`.
        Ok(unsafe { std::slice::from_raw_parts(self.host_peaks.words().cast(), rows) })
    }
}
