//! Whether a prompt can be read by layers, in what slices, and what that would gain.
//!
//! These estimates use the uncalibrated cost model. Of reading by layers and reading in chunks,
//! only the one that is chosen ever gets timed. Calibration would therefore skew the comparison,
//! and could make the first choice permanent.

use super::{Job, View};
use crate::plan::lending::Lending;
use crate::{Lanes, Rows, Supply, Tokens, Work};

/// With parallel lanes, a layer's upload and its computing overlap. The estimate is the longer of
/// the two, plus this fraction of the shorter.
const EXPOSED: f64 = 1.0 / 16.0;

/// A plan for a read by layers. In one *pass*, a set of rows goes through all of the layers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pass {
    /// How many rows go through each layer before any goes on to the next: all of the prompt's,
    /// unless no free hidden buffer holds that many.
    pub(crate) rows: Rows,
    /// The most rows in a step.
    pub(crate) slice: Rows,
    /// The estimated time for the rest of the read, including any further passes through the layers
    /// for rows that don't fit in this one.
    seconds: f64,
}

impl View {
    /// How many times as fast the rest of `read` would go [by layers](crate::Cut::by_layers) as in
    /// chunks of `limit` rows, by the back end's cost model. `None` if it can't go by layers.
    pub fn gain_by_layers(&self, read: &Job, limit: Rows) -> Option<f64> {
        let pass = self.pass(read, limit)?;
        let (left, start) = (read.remaining().rows(), read.length() - read.remaining());
        let last = Rows(left.0 % limit.0);
        let chunks = self.seconds(Supply::Streamed, start, left - last, limit)
            + self.seconds(Supply::Streamed, read.length() - last.tokens(), last, last);
        Some(if pass.seconds > 0.0 { chunks / pass.seconds } else { 1.0 })
    }

    /// The quickest way to read by layers in steps of at most `limit` rows, if there is any.
    pub(crate) fn pass(&self, read: &Job, limit: Rows) -> Option<Pass> {
        let (capabilities, buffer) = (&self.capabilities, self.tallest_free_buffer);
        if capabilities.layers() < 2 || self.lendings().all(|lending| lending.staging_slots() == 0)
        {
            return None;
        }
        let (left, start) = (read.remaining().rows(), read.length() - read.remaining());
        let pictures = read.request.pictures.iter().filter(|_| capabilities.whole_pictures);
        let least = pictures.map(|picture| picture.rows).fold(Rows(1), Rows::max);
        let most = self.lendings().map(|it| it.rows_beside_staging()).fold(buffer, Rows::min);
        if most < least || left.min(limit) == Rows::ZERO {
            return None;
        }
        let passes = left.0.div_ceil(buffer.0);
        let rows = Rows(left.0.div_ceil(passes));

        // Taller slices compute faster, but their buffers borrow more of the expert cache, so more
        // experts must be uploaded.
        let one_row = |supply| self.seconds(supply, Tokens::ZERO, Rows(1), Rows(1));
        let link = match capabilities.lanes {
            Lanes::Parallel => one_row(Supply::Staging),
            Lanes::Shared => one_row(Supply::Staging) - one_row(Supply::Staged),
        };
        let pass = |slice: Rows| {
            let slice = rows.even_slice(slice).max(least);
            let link = link * f64::from(passes) * self.absent(slice) / self.absent(Rows::ZERO);
            let compute = self.seconds(Supply::Staged, start, left, slice);
            let seconds = match capabilities.lanes {
                Lanes::Parallel => link.max(compute) + link.min(compute) * EXPOSED,
                Lanes::Shared => link + compute,
            };
            Pass { rows, slice, seconds }
        };
        let tallest = most.min(limit).min(rows).min(capabilities.max_rows).0;
        let halvings = (0..=tallest.ilog2().min(5)).map(|halvings| Rows(tallest >> halvings));
        halvings.map(pass).min_by(|one, other| one.seconds.total_cmp(&other.seconds))
    }

    fn lendings(&self) -> impl Iterator<Item = Lending> {
        self.capabilities.stages.iter().filter_map(|stage| stage.lending)
    }

    /// How many experts the cache lacks while a read goes by layers in slices of `rows`.
    fn absent(&self, rows: Rows) -> f64 {
        let of = |it: Lending| f64::from(it.absent(it.loan_with_staging(rows)));
        self.lendings().map(of).sum::<f64>().max(1.0)
    }

    /// About how long `rows` rows from `start` take through all layers, `height` at a time.
    fn seconds(&self, supply: Supply, start: Tokens, rows: Rows, height: Rows) -> f64 {
        if rows == Rows::ZERO {
            return 0.0;
        }
        // Attention's cost grows linearly along a prompt, so the middle step's cost is the average.
        let middle = start + Tokens((rows - height).0 / 2);
        let layers = self.capabilities.layers();
        let (through, times) = if supply == Supply::Streamed { (layers, 1) } else { (1, layers) };
        let work =
            Work::through(through).supply(supply).with(middle..middle + height.tokens(), false);
        let steps = f64::from(times) * f64::from(rows.0) / f64::from(height.0);
        self.costs.unscaled(&work).as_secs_f64() * steps
    }
}
