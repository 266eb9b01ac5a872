//! The rows that a decode step sends to the host's cores, and the results that come back.

use std::slice;
use std::sync::Arc;

use half::bf16;
use laneway_device::host::{HostCores, Route};
use laneway_device::{ExpertShape, Result, check};
use laneway_kernels::Kernel;

use super::launcher::{Launcher, arguments};
use super::routes::Routes;
use crate::buffers::padded;
use crate::handles::{Context, HostWords};
use crate::{Operand, Stored, require};

#[derive(Debug)]
pub struct Cores {
    cores: Arc<dyn HostCores>,
    /// The most rows, and their width.
    size: (usize, usize),
    /// A step's rows, and each expert's routes among them.
    x: HostWords,
    lists: HostWords,
    /// The host's results, and the route that each is of.
    results: HostWords,
    places: HostWords,
    /// Whether the first two have been sent with the latest tally, and not yet been used.
    is_offered: bool,
}

impl Cores {
    pub fn new(
        context: &Arc<Context>,
        cores: Arc<dyn HostCores>,
        (rows, width): (usize, usize),
        ExpertShape { count, per_row }: ExpertShape,
    ) -> Result<Self> {
        let words = |len| HostWords::zeroed(context, "rows for the host's cores", len);
        Ok(Self {
            cores,
            size: (rows, width),
            x: words(rows * padded(width) / 2)?,
            lists: words(rows * count)?,
            results: words(rows * per_row * padded(width) / 2)?,
            places: words(rows * per_row)?,
            is_offered: false,
        })
    }

    /// Notes that there is a new tally.
    pub fn forget(&mut self) {
        self.is_offered = false;
    }

    /// Starts to copy `rows` rows of `x`, and their routes, to the host.
    pub fn offer(
        &mut self,
        launcher: &Launcher,
        routes: &Routes,
        x: &Operand,
        rows: usize,
    ) -> Result<()> {
        let (stream, width) = (launcher.stream(), self.size.1);
        check::buffer("the host's rows", self.size, (rows, width))?;
        let x = x.0.holding(launcher.context(), rows, width)?;
        // SAFETY: both ends of each hold `rows` rows, and the host looks only after a wait.
        unsafe {
            stream.copy(x, self.x.address(), rows * padded(width) * 2)?;
            stream.copy(
                routes.lists.address(),
                self.lists.address(),
                rows * routes.shape.count * 4,
            )?;
        }
        self.is_offered = true;
        Ok(())
    }

    /// Multiplies the routes to `experts`, and starts their results on the way to their own rows.
    ///
    /// # Safety
    ///
    /// `counts` must be the latest tally, of `rows` rows, and the host must have waited for it.
    pub unsafe fn run(
        &mut self,
        launcher: &Launcher,
        (routes, rows): (&Routes, usize),
        counts: &[u32],
        stored: &Stored,
        experts: &[u32],
    ) -> Result<()> {
        require!(
            std::mem::take(&mut self.is_offered),
            "the rows have not been offered to the host"
        );
        check::equal("the number of experts", stored.count, routes.shape.count)?;
        check::equal("the experts' width", stored.layout.width, self.size.1)?;
        let (per_row, stride) = (routes.shape.per_row, padded(self.size.1));
        let to = routes.results.holding(launcher.context(), rows * per_row, self.size.1)?;
        // SAFETY: that wait came after the offer, and so after all that the GPU does with these.
        let (x, lists, results, places) = unsafe {
            (
                numbers(&self.x),
                &*self.lists.words(),
                numbers(&self.results),
                &mut *self.places.words(),
            )
        };
        let mut taken = Vec::new();
        for &expert in experts {
            check::index("expert", expert as usize, stored.count)?;
            for &route in
                lists[expert as usize * rows..].iter().take(counts[expert as usize] as usize)
            {
                check::index("route", (route as usize).max(taken.len()), rows * per_row)?;
                places[taken.len()] = route;
                taken.push(Route { expert, row: route / per_row as u32 });
            }
        }
        if taken.is_empty() {
            return Ok(());
        }
        self.cores.multiply(stored, &taken, stride, x, results);
        // A kernel fetches them: a copy could have to wait its turn behind the experts on the link.
        let arguments = arguments![self.results.address(), self.places.address(), stride / 4, to];
        // SAFETY: each result has a place, which has been checked against the routes' rows.
        unsafe { launcher.launch(Kernel::PlaceRows, taken.len(), arguments) }
    }
}

/// # Safety
///
/// Nothing else may touch the words while the result lives.
#[expect(clippy::mut_from_ref, reason = "the words are shared with the GPU, not borrowed")]
unsafe fn numbers(words: &HostWords) -> &mut [bf16] {
    let words = words.words();
    // SAFETY: a word is two numbers, and the caller has them alone.
    unsafe { slice::from_raw_parts_mut(words.cast(), 2 * words.len()) }
}
