//! A step's logits, and the two ways in which they reach the host: copied whole, or sampled to
//! tokens.

use std::sync::Arc;

use laneway_device::{Draw, Drawn, Result};

use super::launcher::Launcher;
use super::sampler::Sampler;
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
