//! Chooses how a window of experts is multiplied: by their dtypes, their rows and the user's wish.

use std::sync::Arc;

use laneway_device::groups::ExpertMatmul;
use laneway_device::host::HostCores;
use laneway_device::{Batching, Lane, Result, Shape, Tally};
use laneway_kernels::{BAND_HEIGHT, BAND_ROWS, Bands, Ending, Kernel};

use super::launcher::{Launcher, arguments};
use super::product::{Lists, Out, Product};
use super::ring::Ring;
use super::routes::{Routes, Window};
use super::sorted::Sorted;
use crate::buffers::{Grid, padded};
use crate::handles::{Buffer, Context, Module};
use crate::programs::Programs;
use crate::{Hidden, Operand};

/// The mean routes for each expert from which quantised weights go through the ring. With fewer,
/// widening them again for each [`BAND_HEIGHT`] routes costs less than writing them out.
const WORTH_THE_RING: usize = 48;

/// What a device's queues share for their experts' matmuls.
#[derive(Clone, Debug, Default)]
pub struct ExpertSetup {
    pub batching: Batching,
    pub programs: Programs,
    pub cores: Option<Arc<dyn HostCores>>,
}

/// One queue's way through the experts.
#[derive(Debug)]
pub struct ExpertMatmuls {
    programs: Programs,
    tally: Tally,
    way: Way,
}

#[derive(Debug)]
enum Way {
    /// One launch takes every expert, without padding. Without a ring, quantised weights are
    /// widened as they are multiplied, however many routes they have.
    Grouped(Option<Ring>),
    /// A library's matmuls take a group or an expert each.
    Sorted(Box<Sorted>),
}

impl ExpertMatmuls {
    pub fn new(
        context: &Arc<Context>,
        setup: &ExpertSetup,
        lane: Lane,
        shape: &Shape,
        rows: usize,
    ) -> Result<Self> {
        let ExpertSetup { batching, programs, .. } = setup.clone();
        let tally = batching.tally.clone();
        let way = match shape.experts.filter(|_| lane == Lane::Read) {
            Some(experts) if batching.matmul != ExpertMatmul::Auto => {
                Way::Sorted(Box::new(Sorted::new(context, batching, shape, experts, rows)?))
            }
            Some(experts) if !programs.is_empty() => {
                Way::Grouped(Some(Ring::new(context, shape, experts.count)?))
            }
            _ => Way::Grouped(None),
        };
        Ok(Self { programs, tally, way })
    }

    /// Notes that the windows so far, and their routes, are done with.
    pub fn forget(&mut self) {
        if let Way::Sorted(sorted) = &mut self.way {
            sorted.forget();
        }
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
        let Window { slab, layout, lists, .. } = window;
        let [gated, down] = layout.matrices(slab);
        // Both are checked before either runs, and before the ring is trusted to hold them.
        routes.inner.holding(launcher.context(), 0, layout.inner)?;
        routes.results.holding(launcher.context(), 0, layout.width)?;
        let module = |bands: Option<Bands>| bands.map(|it| self.programs.get(it)).transpose();
        let modules = [module(layout.gated)?, module(layout.down)?];
        let modules = modules.each_ref().map(Option::as_deref);
        let ring = match &mut self.way {
            Way::Sorted(sorted) => {
                // SAFETY: by the caller's promise, and the modules are those of the layout.
                return unsafe { sorted.run(launcher, routes, (x, rows), window, modules) };
            }
            Way::Grouped(ring) => {
                ring.as_ref().filter(|_| rows * lists.per_row >= WORTH_THE_RING * lists.experts)
            }
        };

        let gated = Product { rows, x: &x.0, weights: gated, out: Out::Gate(&routes.inner) };
        let down =
            Product { rows, x: &routes.inner, weights: down, out: Out::Store(&routes.results) };
        let products = [(gated, lists), (down, Lists { fan: 1, ..lists })];
        for ((product, lists), module) in products.into_iter().zip(modules) {
            // SAFETY: as above.
            unsafe {
                match (module, ring) {
                    (None, _) => product.run_routed(launcher, Some(lists))?,
                    (Some(module), Some(ring)) => {
                        ring.multiply(launcher, module, product, lists)?
                    }
                    (Some(module), None) => widening(launcher, module, product, lists)?,
                }
            }
            self.tally.with(|counts| {
                counts.grouped += 1;
                counts.through_ring += u64::from(module.is_some() && ring.is_some());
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
        let (results, places) = match &self.way {
            Way::Sorted(sorted) => sorted.results(),
            Way::Grouped(_) => (&routes.results, 0),
        };
        let (per_row, width) = (routes.shape.per_row, results.width);
        let results = results.holding(launcher.context(), rows * per_row, width)?;
        let sum = sum.0.holding(launcher.context(), rows, width)?;
        let arguments =
            arguments![results, places, &routes.weights, per_row, scale, sum, padded(width)];
        // SAFETY: `sum` holds the rows, each route has a weight, and its place is among the results.
        unsafe { launcher.launch(Kernel::Combine, rows, arguments) }
    }
}

/// Runs `product` with the kernel that widens its weights as it multiplies.
///
/// # Safety
///
/// As for [`Product::run_routed`], with weights of the module's dtypes.
unsafe fn widening(
    launcher: &Launcher,
    module: &Module,
    product: Product<'_>,
    lists: Lists<'_>,
) -> Result<()> {
    let Product { rows, x, weights, out } = product;
    let Lists { counts, lists, experts, per_row, fan, slots, stride, active, routes } = lists;
    let (context, results) = (launcher.context(), rows * per_row);
    let holding = |out: &Grid<2>, width| out.holding(context, results, width);
    let (ending, out, columns) = match out {
        Out::Gate(out) => (Ending::Gate, holding(out, weights.outputs / 2)?, 2 * padded(out.width)),
        Out::Store(out) => (Ending::Store, holding(out, weights.outputs)?, padded(out.width)),
        Out::Add(..) | Out::Scores(..) => unreachable!("experts' results stay in bf16"),
    };
    let arguments = arguments![
        x.holding(context, results / fan, weights.inputs)?,
        weights.buffer.address_in(context)? + weights.at as u64,
        out,
        rows,
        padded(weights.inputs),
        columns,
        ending as usize,
        counts,
        lists,
        experts,
        fan,
        slots.map_or(0, Buffer::address),
        stride,
    ];
    let blocks = laneway_kernels::shares(routes, active, BAND_HEIGHT) * (columns / BAND_ROWS);
    // SAFETY: `x` and `out` hold their rows, and the caller answers for the rest.
    unsafe { launcher.launch_from(module, Kernel::MatmulBands, blocks, arguments) }
}
