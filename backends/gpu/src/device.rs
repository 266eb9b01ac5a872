//! The GPU as a [`Device`]: what it can run, and its allocations.

use std::marker::PhantomData;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use laneway_device::groups::{ExpertMatmul, Slack};
use laneway_device::host::HostCores;
use laneway_device::slots::SlotDevice;
use laneway_device::{
    Bytes, Counts, Device, DeviceError, Dtype, Guards, Info, Lane, Lanes, Pages, Result, Rows,
    Shape, Tensor, Tokens, Workspace, check,
};
use laneway_kernels::{HEAD_SIZES, MOST_EXPERTS, MOST_ROUTES, PAGE};

use crate::driver::Card;
use crate::handles::{Buffer, Context, Module};
use crate::queue::Setup;
use crate::{Driver, Experts, Gated, GpuQueue, Matrix, Pinned, Slab, Stored, host_allocations};

/// One GPU, through the driver `D`.
#[derive(Debug)]
pub struct Gpu<D> {
    pub(crate) context: Arc<Context>,
    pub(crate) link_rate: OnceLock<f64>,
    modules: Vec<Arc<Module>>,
    pub(crate) setup: Setup,
    driver: PhantomData<D>,
}

impl<D: Driver> Gpu<D> {
    /// How many GPUs the driver finds.
    ///
    /// # Errors
    ///
    /// [`DeviceError::Unavailable`], with the cause, if it finds none.
    pub fn count() -> Result<usize> {
        D::count().map_err(Self::unavailable)
    }

    /// Opens the GPU that the driver numbers `ordinal`.
    ///
    /// It gives [the same answer](laneway_device#the-same-answer) to the bit, however a request is
    /// cut or batched, unless its experts are [left to a library](Device::group_experts).
    ///
    /// # Errors
    ///
    /// [`DeviceError::Unavailable`], with the cause, unless this machine has that GPU, and a driver
    /// and a kernel compiler that suit it.
    pub fn new(ordinal: usize) -> Result<Self> {
        Self::posing(ordinal, |_| {})
    }

    /// For tests: opens a GPU that is treated as an older or a smaller one.
    #[doc(hidden)]
    pub fn posing(ordinal: usize, change: impl FnOnce(&mut Card)) -> Result<Self> {
        let driver = D::open(ordinal).map_err(Self::unavailable)?;
        let mut card = driver.card().clone();
        change(&mut card);
        let context = Arc::new(Context::new(driver, card));
        let (link_rate, setup) = (OnceLock::new(), Setup::default());
        Ok(Self { context, link_rate, modules: Vec::new(), setup, driver: PhantomData })
    }

    /// Keeps compiled kernels in `folder`, which saves later processes some seconds. Without one,
    /// each process compiles its own.
    ///
    /// A damaged file or a folder that can't be written only costs those seconds. Whoever can write
    /// there chooses the code that the GPU runs.
    #[must_use]
    pub fn kernel_cache(self, folder: impl Into<Option<PathBuf>>) -> Self {
        self.context.set_kernel_cache(folder.into());
        self
    }

    /// Lets a decode step have `cores` compute the experts that the cache lacks, where that is
    /// quicker than uploading them. The answer then depends, in its rounding, on where each ran.
    #[must_use]
    pub fn host_cores(mut self, cores: Option<Arc<dyn HostCores>>) -> Self {
        self.setup.cores = cores;
        self
    }

    /// For tests: gives every batch of experts an argument that the library refuses.
    #[must_use]
    pub fn failing_batches(mut self) -> Self {
        self.setup.batching.fails = true;
        self
    }

    /// A GPU that fails while it is being found or opened is one that can't be had.
    fn unavailable(error: DeviceError) -> DeviceError {
        match error {
            DeviceError::Failed(cause) | DeviceError::Lost(cause) => {
                DeviceError::Unavailable { device: D::interface(), cause }
            }
            error => error,
        }
    }

    pub(crate) fn open_queue(
        &self,
        lane: Lane,
        shape: &Shape,
        workspace: &Workspace,
        with_slots: bool,
    ) -> Result<GpuQueue> {
        check_shape(shape)?;
        let Some(module) = self.module(shape) else {
            return Err(DeviceError::BadArguments("the shape has not been prepared".into()));
        };
        // The kernels count positions, routes and a step's queries in 32 bits.
        let per_row = shape.heads.query.max(MOST_ROUTES);
        let Workspace { rows, spans, context, table_words } = *workspace;
        let most =
            rows.get().saturating_mul(per_row).max(spans).max(context.get()).max(table_words);
        if most >= 1 << 30 {
            let size = Bytes::of(most.saturating_mul(4));
            return Err(DeviceError::OutOfMemory { purpose: "a queue's largest step", size });
        }
        GpuQueue::new(
            &self.context,
            module.clone(),
            &self.setup,
            lane,
            shape,
            workspace,
            with_slots,
        )
    }

    fn module(&self, shape: &Shape) -> Option<&Arc<Module>> {
        self.modules.iter().find(|module| module.head_size == shape.heads.size)
    }
}

impl<D: Driver> Device for Gpu<D> {
    type Matrix = Matrix;
    type Gated = Gated;
    type Experts = Experts;
    type Stored = Stored;
    type Slab = Slab;
    type Pinned = Pinned;
    type Queue = GpuQueue;

    host_allocations!(Buffer, except Matrix);

    fn info(&self) -> Info {
        let card = self.context.card();
        Info {
            name: format!("{} ({})", card.name, card.architecture),
            // On a GPU that can't be divided, the lanes take turns.
            lanes: if card.confined.is_some() { Lanes::Parallel } else { Lanes::Shared },
            same_answer: self.setup.batching.matmul == ExpertMatmul::Auto,
            page_size: Tokens::of(PAGE),
            best_rows: Rows(8192),
            free_memory: Some(self.context.driver.free_memory().unwrap_or(Bytes::ZERO)),
            flops: card.flops,
            bandwidth: card.bandwidth,
        }
    }

    fn room_for(&self, dtype: Dtype, numbers: u64) -> Bytes {
        let kept = if dtype.is_quantised() { dtype } else { Dtype::Bf16 };
        Bytes(numbers.div_ceil(kept.block() as u64).saturating_mul(kept.size() as u64))
    }

    fn rounds(&self, _: Dtype) -> bool {
        true
    }

    fn guard(&mut self, guards: Guards) {
        self.context.set_guards(guards);
    }

    fn group_experts(&mut self, matmul: ExpertMatmul, slack: Slack) -> Result<()> {
        (self.setup.batching.matmul, self.setup.batching.slack) = (matmul, slack);
        Ok(())
    }

    fn counts(&self) -> Counts {
        self.setup.batching.tally.with(|counts| *counts)
    }

    fn prepare(&mut self, shape: &Shape) -> Result<()> {
        check_shape(shape)?;
        if self.module(shape).is_none() {
            let module = Module::load(&self.context, shape.heads.size)?;
            self.modules.push(Arc::new(module));
        }
        Ok(())
    }

    fn matrix(&self, parts: &[Tensor<'_>]) -> Result<Matrix> {
        let matrix = Matrix::new(&self.context, parts)?;
        self.setup.programs.ready(&self.context, &matrix.parts).map(|()| matrix)
    }

    fn gated(&self, gate: Tensor<'_>, up: Tensor<'_>) -> Result<Gated> {
        let gated = Gated::new(&self.context, gate, up)?;
        self.setup.programs.ready(&self.context, &gated.0.parts).map(|()| gated)
    }

    fn experts(&self, experts: &[[Tensor<'_>; 3]]) -> Result<Experts> {
        let experts = Experts::new(&self.context, experts)?;
        self.setup.programs.ready(&self.context, &experts.layout.parts()).map(|()| experts)
    }

    fn pinned(&self, size: Bytes) -> Result<Pinned> {
        Pinned::new(&self.context, size)
    }

    fn queue(&self, lane: Lane, shape: &Shape, workspace: &Workspace) -> Result<GpuQueue> {
        self.open_queue(lane, shape, workspace, false)
    }

    fn slots(&self) -> Option<&dyn SlotDevice<Self>> {
        Some(self)
    }

    fn allocations(&self) -> u64 {
        self.context.allocations()
    }
}

/// Refuses, by name, what the kernels can't run.
fn check_shape(shape: &Shape) -> Result<()> {
    check::shape(shape)?;
    let size = shape.heads.size;
    let (count, per_row) = shape.experts.map_or((0, 0), |experts| (experts.count, experts.per_row));
    let cause = if !HEAD_SIZES.contains(&size) {
        format!("its head size is {size}, and there are GPU kernels for {HEAD_SIZES:?}")
    } else if count > MOST_EXPERTS {
        format!("it has {count} experts in a layer, and a GPU takes at most {MOST_EXPERTS}")
    } else if per_row > MOST_ROUTES {
        format!("it routes a row to {per_row} experts, and a GPU to at most {MOST_ROUTES}")
    } else {
        return Ok(());
    };
    Err(DeviceError::Unsupported(cause))
}

#[cfg(test)]
mod tests {
    use laneway_device::{ExpertShape, Heads};

    use super::*;

    #[test]
    fn shapes_without_kernels_are_refused_by_name() {
        let heads = Heads { query: 9, kv: 3, size: 64 };
        let fine = Shape { layers: 1, width: 37, inner: 5, heads, experts: None, vocabulary: 11 };
        assert_eq!(check_shape(&fine), Ok(()));
        let routed =
            |count, per_row| Shape { experts: Some(ExpertShape { count, per_row }), ..fine };
        for (shape, cause) in [
            (Shape { heads: Heads { size: 80, ..heads }, ..fine }, "head size is 80"),
            (routed(2048, 8), "2048 experts"),
            (routed(64, 33), "33 experts"),
        ] {
            let refusal = check_shape(&shape).unwrap_err().to_string();
            assert!(refusal.contains(cause), "{refusal}");
        }
    }
}
