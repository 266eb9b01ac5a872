//! Chooses how each matmul runs, from the weights' dtypes, the number of rows, and
//! `--expert-matmul`.

use std::sync::Arc;

use laneway_device::groups::ExpertMatmul;
use laneway_device::host::HostCores;
use laneway_device::{Batching, Lane, Program, Result, Tally};
use laneway_kernels::CombineArgs;

use super::launcher::{Launcher, Order};
use super::product::{Lists, Product};
use super::routes::{Routes, Window};
use super::sorted::Sorted;
use super::weight_scratch::WeightScratch;
use crate::buffers::padded;
use crate::handles::Context;
use crate::modules::QuantisedModules;
use crate::{Hidden, Operand};

/// The settings and kernels that a device's queues share.
#[derive(Clone, Debug, Default)]
pub struct Setup {
    pub batching: Batching,
    pub quantised: QuantisedModules,
    pub cores: Option<Arc<dyn HostCores>>,
    #[cfg(feature = "hooks")]
    pub fails_batches: bool,
}

/// A norm of the hidden states that the experts have added to.
#[derive(Clone, Copy)]
pub struct Norm<'a> {
    /// The address of as many gains as a row has numbers.
    pub gains: u64,
    pub epsilon: f32,
    pub out: &'a Operand,
}

/// One queue's matmuls.
#[derive(Debug)]
pub struct Matmuls {
    tally: Tally,
    /// Scratch memory for weights that have been widened (dequantised) to bf16. Without it, the
    /// matmul itself widens quantised weights, however many rows there are.
    scratch: Option<WeightScratch>,
    /// Runs experts through the vendor's BLAS library. If this is `None`, one launch of our own
    /// kernel multiplies all the experts.
    sorted: Option<Sorted>,
}

impl Matmuls {
    pub fn new(
        context: &Arc<Context>,
        setup: &Setup,
        lane: Lane,
        program: &Program,
        rows: usize,
    ) -> Result<Self> {
        let (Setup { batching, quantised, .. }, reads) = (setup, lane == Lane::Read);
        let experts = program.experts().filter(|_| reads && batching.matmul != ExpertMatmul::Auto);
        let sorted = experts.map(|shape| Sorted::new(context, setup, shape, rows));
        let needs_scratch = reads && (sorted.is_some() || !quantised.is_empty());
        Ok(Self {
            tally: batching.tally.clone(),
            scratch: needs_scratch.then(|| WeightScratch::new(context, program)).transpose()?,
            sorted: sorted.transpose()?,
        })
    }

    /// Multiplies every row by one matrix.
    ///
    /// # Safety
    ///
    /// The product must meet the conditions of the `order`.
    pub unsafe fn dense(&self, order: Order, launcher: &Launcher, it: Product<'_>) -> Result<()> {
        match self.scratch.as_ref().filter(|scratch| scratch.suits(it.weights, it.rows, 1)) {
            Some(scratch) => {
                // SAFETY: `suits` has checked that the weights are quantised, and that they fit in
                // `scratch` once widened to bf16.
                let weights = unsafe { scratch.fill(launcher, it.weights, None)? };
                Product { weights, ..it }.run(launcher)
            }
            // SAFETY: by the caller's promise.
            None => unsafe { it.run_in(order, launcher) },
        }
    }

    /// Discards what is known about the current routes, before a layer's experts start or after
    /// they end.
    pub fn forget(&mut self) {
        self.sorted.iter_mut().for_each(Sorted::forget);
    }

    /// Runs a window, which is the set of experts that are multiplied in one go. Each route to one
    /// of them gets its own row of the results.
    ///
    /// # Safety
    ///
    /// The window must list `routes`, for a step of `rows` rows. Its experts' slots must lie within
    /// its slab.
    pub unsafe fn run(
        &mut self,
        launcher: &Launcher,
        routes: &Routes,
        (x, rows): (&Operand, usize),
        window: Window<'_>,
    ) -> Result<()> {
        let (layout, Routes { inner, results, .. }) = (window.layout, routes);
        // The weight scratch, which holds bf16 weights, was sized for the program's experts, so
        // the window's experts must have the same widths.
        inner.holding(launcher.context(), 0, layout.inner)?;
        results.holding(launcher.context(), 0, layout.width)?;
        if let (Some(sorted), Some(scratch)) = (&mut self.sorted, &self.scratch) {
            // SAFETY: by the caller's promise.
            return unsafe { sorted.run(launcher, scratch, routes, (x, rows), window) };
        }

        // SAFETY: by the caller's promise.
        let multiply = |(product, lists)| unsafe { self.routed(launcher, product, lists) };
        routes.products((x, rows), &window).into_iter().try_for_each(multiply)
    }

    /// Whether experts are multiplied by [`routed`](Self::routed), and not by a BLAS library.
    pub fn uses_own_kernels(&self) -> bool {
        self.sorted.is_none()
    }

    /// Runs one of a window's two [products](Routes::products).
    ///
    /// # Safety
    ///
    /// As for [`run`](Self::run), and the experts must have the program's widths.
    pub unsafe fn routed(
        &self,
        launcher: &Launcher,
        product: Product<'_>,
        lists: Lists<'_>,
    ) -> Result<()> {
        let routes = product.rows * lists.per_row;
        let scratch = self.scratch.as_ref();
        let scratch = scratch.filter(|it| it.suits(product.weights, routes, lists.experts));
        // SAFETY: by the caller's promise.
        unsafe {
            match scratch {
                Some(scratch) => scratch.multiply(launcher, product, lists)?,
                None => product.run_routed(launcher, lists)?,
            }
        }
        self.tally.with(|counts| {
            counts.grouped += 1;
            counts.through_scratch += u64::from(scratch.is_some());
        });
        Ok(())
    }

    /// Adds each row's weighted results to `sum`, best expert first, and then applies any `norm` to
    /// `sum`.
    pub fn combine(
        &mut self,
        launcher: &Launcher,
        routes: &Routes,
        rows: usize,
        scale: f32,
        sum: &Hidden,
        norm: Option<Norm<'_>>,
    ) -> Result<()> {
        self.forget();
        let (results, places) = self.sorted.as_ref().map_or((&routes.results, 0), Sorted::results);
        let (per_row, width) = (routes.shape.per_row, results.width);
        let results = results.holding(launcher.context(), rows * per_row, width)?;
        let sum = sum.holding(launcher.context(), rows, width)?;
        let mut arguments = CombineArgs {
            results,
            places,
            weights: routes.weights.address(),
            per_row: per_row as i32,
            scale,
            sum,
            width: width as i32,
            stride: padded(width) as i32,
            gains: 0,
            epsilon: 0.0,
            normed: 0,
        };
        if let Some(Norm { gains, epsilon, out }) = norm {
            let normed = out.holding(launcher.context(), rows, width)?;
            arguments = CombineArgs { gains, epsilon, normed, ..arguments };
        }
        // SAFETY: `sum` holds the rows, and each route has a weight and a row among the results.
        unsafe { launcher.launch(rows, arguments) }
    }
}
