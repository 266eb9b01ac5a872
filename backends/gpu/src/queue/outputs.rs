//! A step's logits, and the two ways in which they reach the host: whole, or as tokens.

use std::sync::Arc;

use laneway_device::{DeviceError, Draw, Drawn, Result, Shape};
use laneway_kernels::{Kernel, MOST_LOGITS, MOST_TOP_K};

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
    host_draws: HostWords,
    host_drawn: HostWords,
}

impl Outputs {
    pub fn new(context: &Arc<Context>, shape: &Shape, spans: usize) -> Result<Self> {
        const PURPOSE: &str = "logits";
        Ok(Self {
            last_rows: Grid::new(context, PURPOSE, spans, shape.width)?,
            logits: Grid::new(context, PURPOSE, spans, shape.vocabulary)?,
            host_logits: HostWords::zeroed(context, PURPOSE, spans * shape.vocabulary)?,
            host_draws: HostWords::zeroed(context, PURPOSE, spans * size_of::<Draw>() / 4)?,
            host_drawn: HostWords::zeroed(context, PURPOSE, spans * size_of::<Drawn>() / 4)?,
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

    /// As [`logits`](Self::logits), for a token from each of their rows, which leaves `count` zero.
    /// It does nothing if the kernel has no room for these `draws`.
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
        if draws.len() != rows {
            let cause = format!("{} draws don't suit {rows} rows of logits", draws.len());
            return Err(DeviceError::BadArguments(cause));
        }
        // SAFETY: it has room for a draw for each row, is aligned to 256, and is read only by the
        // kernel below, which is always waited for.
        unsafe { host_draws.words().cast::<Draw>().copy_from_nonoverlapping(draws.as_ptr(), rows) };
        let arguments =
            arguments![&logits.buffer, logits.width, host_draws.address(), host_drawn.address()];
        // SAFETY: all three hold that many rows, and the host's are not on show.
        let launched = unsafe { launcher.launch(Kernel::SampleRows, rows, arguments) };
        launcher.wait().and(launched)?;
        // SAFETY: as in `logits`. The memory is aligned to 256, and any bits are a `Drawn`.
        Ok(Some(unsafe { std::slice::from_raw_parts(host_drawn.words().cast(), rows) }))
    }
}
