//! Chooses how weights are multiplied: by their dtypes, their rows and the user's wish.

use std::sync::Arc;

use laneway_device::groups::ExpertMatmul;
use laneway_device::host::HostCores;
use laneway_device::{Batching, Lane, Result, Shape, Tally};
use laneway_kernels::Kernel;

use super::launcher::{Launcher, arguments};
use super::product::{Lists, Out, Product};
use super::ring::Ring;
use super::routes::{Routes, Window};
use super::sorted::Sorted;
use crate::buffers::padded;
use crate::handles::Context;
use crate::programs::Programs;
use crate::{Hidden, Operand};

/// What a device's queues share for their matmuls.
#[derive(Clone, Debug, Default)]
pub struct Setup {
    pub batching: Batching,
    pub programs: Programs,
    pub cores: Option<Arc<dyn HostCores>>,
}

/// One queue's matmuls.
#[derive(Debug)]
pub struct Matmuls {
    tally: Tally,
    /// Without one, quantised weights are widened as they are multiplied, for any number of rows.
    ring: Option<Ring>,
    /// Without this, one launch takes every expert, with no padding.
    sorted: Option<Sorted>,
}

impl Matmuls {
    pub fn new(
        context: &Arc<Context>,
        Setup { batching, programs, .. }: &Setup,
        lane: Lane,
        shape: &Shape,
        rows: usize,
    ) -> Result<Self> {
        let reads = lane == Lane::Read;
        let experts = shape.experts.filter(|_| reads && batching.matmul != ExpertMatmul::Auto);
        let sorted = experts.map(|it| Sorted::new(context, batching.clone(), shape, it, rows));
        let needs_ring = reads && (sorted.is_some() || !programs.is_empty());
        Ok(Self {
            tally: batching.tally.clone(),
            ring: needs_ring.then(|| Ring::new(context, shape)).transpose()?,
            sorted: sorted.transpose()?,
        })
    }

    /// Multiplies every row by one matrix.
    pub fn dense(&self, launcher: &Launcher, product: Product<'_>) -> Result<()> {
        if let Some(ring) =
            self.ring.as_ref().filter(|it| it.suits(product.weights, product.rows, 1))
        {
            // SAFETY: they are quantised, and fit.
            let weights = unsafe { ring.fill(launcher, product.weights, None)? };
            return Product { weights, ..product }.run(launcher);
        }
        product.run(launcher)
    }

    /// Notes that the windows so far, and their routes, are done with.
    pub fn forget(&mut self) {
        self.sorted.iter_mut().for_each(Sorted::forget);
    }

    /// Takes each route of a window through its expert, into its own row of the results.
    ///
    /// # Safety
    ///
    /// The window must list `routes` of `rows` rows, and its experts' slots lie within its slab.
    pub unsafe fn run(
        &mut self,
        launcher: &Launcher,
        routes: &Routes,
        (x, rows): (&Operand, usize),
        window: Window<'_>,
    ) -> Result<()> {
        let (Window { slab, layout, lists, .. }, Routes { inner, results, .. }) = (window, routes);
        // The ring is made for experts of the queue's shape.
        inner.holding(launcher.context(), 0, layout.inner)?;
        results.holding(launcher.context(), 0, layout.width)?;
        if let (Some(sorted), Some(ring)) = (&mut self.sorted, &self.ring) {
            // SAFETY: by the caller's promise.
            return unsafe { sorted.run(launcher, ring, routes, (x, rows), window) };
        }

        let [gated, down] = layout.matrices(slab);
        let gated = Product { rows, x: &x.0, weights: gated, out: Out::Gate(inner) };
        let down = Product { rows, x: inner, weights: down, out: Out::Store(results) };
        for (product, lists) in [(gated, lists), (down, Lists { fan: 1, ..lists })] {
            let suits =
                |ring: &&Ring| ring.suits(product.weights, rows * lists.per_row, lists.experts);
            let ring = self.ring.as_ref().filter(suits);
            // SAFETY: by the caller's promise.
            unsafe {
                match ring {
                    Some(ring) => ring.multiply(launcher, product, lists)?,
                    None => product.run_routed(launcher, Some(lists))?,
                }
            }
            self.tally.with(|counts| {
                counts.grouped += 1;
                counts.through_ring += u64::from(ring.is_some());
            });
        }
        Ok(())
    }

    /// Adds each row's results to `sum`, in the order of its choices.
    pub fn combine(
        &mut self,
        launcher: &Launcher,
        routes: &Routes,
        rows: usize,
        scale: f32,
        sum: &Hidden,
    ) -> Result<()> {
        self.forget();
        let (results, places) = self.sorted.as_ref().map_or((&routes.results, 0), Sorted::results);
        let (per_row, width) = (routes.shape.per_row, results.width);
        let results = results.holding(launcher.context(), rows * per_row, width)?;
        let sum = sum.0.holding(launcher.context(), rows, width)?;
        let arguments =
            arguments![results, places, &routes.weights, per_row, scale, sum, padded(width)];
        // SAFETY: `sum` holds the rows, each route has a weight, and its place is among the results.
        unsafe { launcher.launch(Kernel::Combine, rows, arguments) }
    }
}
