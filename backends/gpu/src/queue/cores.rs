//! Runs some of a decode step's experts on the host's cores: sends the rows there, and brings the
//! results back.

use std::sync::Arc;

use half::bf16;
use laneway_device::host::{HostCores, Route};
use laneway_device::{ExpertShape, Result, check};
use laneway_kernels::PlaceRowsArgs;

use super::launcher::Launcher;
use super::routes::Routes;
use crate::buffers::padded;
use crate::handles::{Context, HostArray};
use crate::{Operand, Stored, require};

#[derive(Debug)]
pub struct Cores {
    cores: Arc<dyn HostCores>,
    /// The most rows that a step can have, and the width of a row.
    size: (usize, usize),
    /// Host copies of the step's rows, and of each expert's list of routes.
    x: HostArray<bf16>,
    lists: HostArray<u32>,
    /// The host's results, and the route that each result belongs to.
    results: HostArray<bf16>,
    places: HostArray<u32>,
    /// Whether `x` and `lists` were copied to the host with the latest tally (each expert's count
    /// of routes), and have not been used yet.
    is_offered: bool,
}

impl Cores {
    pub fn new(
        context: &Arc<Context>,
        cores: Arc<dyn HostCores>,
        rows: usize,
        ExpertShape { count, per_row, width, .. }: ExpertShape,
    ) -> Result<Self> {
        const PURPOSE: &str = "rows for the host's cores";
        Ok(Self {
            cores,
            size: (rows, width),
            x: HostArray::zeroed(context, PURPOSE, rows * padded(width))?,
            lists: HostArray::zeroed(context, PURPOSE, rows * count)?,
            results: HostArray::zeroed(context, PURPOSE, rows * per_row * padded(width))?,
            places: HostArray::zeroed(context, PURPOSE, rows * per_row)?,
            is_offered: false,
        })
    }

    /// Marks the rows that were copied to the host as stale, because a new tally (each expert's
    /// count of routes) has begun.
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
        let x = x.holding(launcher.context(), rows, width)?;
        // SAFETY: both ends of each copy hold `rows` rows, and the host reads only after a wait.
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

    /// Computes the routes to `experts` on the host, and starts to copy each result to its route's
    /// row on the GPU.
    ///
    /// # Safety
    ///
    /// `counts` must be the latest tally (each expert's number of routes), for a step of `rows`
    /// rows, and the host must have waited for it.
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
        // SAFETY: the host waited for the tally (the experts' counts of routes) after `offer`
        // started its copies, so the GPU has written these arrays.
        let (x, lists) = unsafe { (&*self.x.items(), &*self.lists.items()) };
        // SAFETY: the wait for the tally (each expert's count of routes) also waited for the last
        // kernel that read `results` and `places`.
        let (results, places) = unsafe { (&mut *self.results.items(), &mut *self.places.items()) };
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
        // A kernel reads the results from pinned host memory, because a copy to the GPU could be
        // stuck behind the uploads of experts.
        let (rows, places) = (self.results.address(), self.places.address());
        let arguments = PlaceRowsArgs { rows, places, length: stride as i32 / 4, out: to };
        // SAFETY: each result's route has been checked against the rows of `routes.results`.
        unsafe { launcher.launch(taken.len(), arguments) }
    }
}
