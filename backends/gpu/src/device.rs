//! The GPU as a [`Device`]: what it can run, and its allocations.

use std::marker::PhantomData;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use laneway_device::groups::{ExpertMatmul, Slack};
use laneway_device::host::HostCores;
use laneway_device::slots::SlotDevice;
use laneway_device::{
    Bytes, CacheSize, Counts, Device, DeviceError, Dtype, Guards, Info, Lane, Lanes, Program,
    Result, Rows, Tensor, Tokens, Workspace,
};
use laneway_kernels::attention::INDEX_HEAD_SIZES;
use laneway_kernels::{HEAD_SIZES, MOST_EXPERTS, MOST_ROUTES, PAGE};

use crate::driver::Card;
use crate::handles::{Context, Module};
use crate::queue::{Setup, check_delta_nets, most_launches, streams};
use crate::{
    Cache, Driver, Experts, GpuQueue, Hidden, Matrix, Operand, Pinned, Slab, Stored, Vector,
};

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
    /// The GPU gives [the same answer](laneway_device#the-same-answer) to the bit, however a
    /// request is cut or batched, unless its experts are [left to a
    /// library](Device::group_experts).
    ///
    /// # Errors
    ///
    /// [`DeviceError::Unavailable`], with the cause, unless this machine has that GPU, and a driver
    /// and a kernel compiler that suit it.
    pub fn new(ordinal: usize) -> Result<Self> {
        let (driver, card) = D::open(ordinal).map_err(Self::unavailable)?;
        Ok(Self::over(driver, card))
    }

    pub(crate) fn over(driver: D, card: Card) -> Self {
        let context = Arc::new(Context::new(driver, card));
        let (link_rate, setup) = (OnceLock::new(), Setup::default());
        Self { context, link_rate, modules: Vec::new(), setup, driver: PhantomData }
    }

    /// Keeps compiled kernels in `folder`, which saves later processes some seconds. Without one,
    /// each process compiles its own.
    ///
    /// A damaged file, or a folder that can't be written, only means that the kernels are compiled
    /// again. Anyone who can write to the folder can choose the code that the GPU runs.
    #[must_use]
    pub fn kernel_cache(self, folder: impl Into<Option<PathBuf>>) -> Self {
        *self.context.kernel_cache.lock() = folder.into();
        self
    }

    /// Lets a decode step use the host's `cores` for experts that the expert cache lacks, where
    /// that is quicker than uploading them. The answer's rounding then depends on where each expert
    /// ran.
    #[must_use]
    pub fn host_cores(mut self, cores: Option<Arc<dyn HostCores>>) -> Self {
        self.setup.cores = cores;
        self
    }

    /// Reports a failure while finding or opening a GPU as that GPU being unavailable.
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
        program: &Program,
        workspace: &Workspace,
        with_slots: bool,
    ) -> Result<GpuQueue> {
        check_program(program)?;
        let Some(module) = self.module(program).cloned() else {
            return Err(DeviceError::BadArguments("the program has not been prepared".into()));
        };
        // The kernels count positions, routes and a step's queries in 32 bits.
        let per_row = program.heads().map_or(0, |heads| heads.query).max(MOST_ROUTES);
        let Workspace { rows, spans, context, table_words } = *workspace;
        let most =
            rows.get().saturating_mul(per_row).max(spans).max(context.get()).max(table_words);
        if most >= 1 << 30 {
            let size = Bytes::of(most.saturating_mul(4));
            return Err(DeviceError::OutOfMemory { purpose: "a queue's largest step", size });
        }
        GpuQueue::new(&self.context, module, &self.setup, lane, program, workspace, with_slots)
    }

    /// The loaded kernels for the head size of `program`. A program without attention can use those
    /// of any head size.
    fn module(&self, program: &Program) -> Option<&Arc<Module>> {
        self.modules
            .iter()
            .find(|it| program.heads().is_none_or(|heads| heads.size == it.head_size))
    }
}

impl<D: Driver> Device for Gpu<D> {
    type Matrix = Matrix;
    type Experts = Experts;
    type Stored = Stored;
    type Slab = Slab;
    type Vector = Vector;
    type Cache = Cache;
    type Hidden = Hidden;
    type Operand = Operand;
    type Pinned = Pinned;
    type Queue = GpuQueue;

    fn info(&self) -> Info {
        let card = &self.context.card;
        Info {
            name: format!("{} ({})", card.name, card.architecture),
            // If a read can't be confined to part of the GPU, the lanes must alternate.
            lanes: if card.confined.is_some() { Lanes::Parallel } else { Lanes::Shared },
            same_answer: self.setup.batching.matmul == ExpertMatmul::Auto,
            page_size: Tokens::of(PAGE),
            best_rows: Rows(8192),
            free_memory: Some(self.context.free_memory().unwrap_or(Bytes::ZERO)),
            flops: card.flops,
            bandwidth: card.bandwidth,
        }
    }

    fn room_for(&self, dtype: Dtype, numbers: u64) -> Bytes {
        dtype.size_in_memory(numbers)
    }

    fn rounds(&self, _: Dtype) -> bool {
        true
    }

    fn guard(&mut self, guards: Guards) {
        *self.context.guards.lock() = Some(guards);
    }

    fn group_experts(&mut self, matmul: ExpertMatmul, slack: Slack) -> Result<()> {
        (self.setup.batching.matmul, self.setup.batching.slack) = (matmul, slack);
        Ok(())
    }

    fn counts(&self) -> Counts {
        self.setup.batching.tally.with(|counts| *counts)
    }

    fn prepare(&mut self, program: &Program) -> Result<()> {
        check_program(program)?;
        if self.module(program).is_none() {
            let head_size = program.heads().map_or(HEAD_SIZES[0], |heads| heads.size);
            self.modules.push(Arc::new(Module::load(&self.context, head_size)?));
        }
        Ok(())
    }

    fn matrix(&self, tensors: &[Tensor<'_>]) -> Result<Matrix> {
        let matrix = Matrix::new(&self.context, tensors)?;
        self.setup.quantised.ready(&self.context, &matrix.ranges).map(|()| matrix)
    }

    fn gated(&self, gate: Tensor<'_>, up: Tensor<'_>) -> Result<Matrix> {
        let gated = Matrix::gated(&self.context, gate, up)?;
        self.setup.quantised.ready(&self.context, &gated.ranges).map(|()| gated)
    }

    fn experts(&self, experts: &[[Tensor<'_>; 3]]) -> Result<Experts> {
        let experts = Experts::new(&self.context, experts)?;
        self.setup.quantised.ready(&self.context, &experts.layout.ranges()).map(|()| experts)
    }

    fn vector(&self, values: &[f32]) -> Result<Vector> {
        Vector::new(&self.context, values)
    }

    fn cache(&self, size: CacheSize) -> Result<Cache> {
        Cache::new(&self.context, size)
    }

    fn hidden(&self, rows: Rows, width: usize) -> Result<Hidden> {
        Hidden::new(&self.context, "hidden states", rows.get(), width)
    }

    fn operand(&self, rows: Rows, width: usize) -> Result<Operand> {
        Operand::new(&self.context, "operands", rows.get(), width)
    }

    fn pinned(&self, size: Bytes) -> Result<Pinned> {
        Pinned::new(&self.context, size)
    }

    fn queue(&self, lane: Lane, program: &Program, workspace: &Workspace) -> Result<GpuQueue> {
        self.open_queue(lane, program, workspace, false)
    }

    fn slots(&self) -> Option<&dyn SlotDevice<Self>> {
        Some(self)
    }

    fn allocations(&self) -> u64 {
        self.context.allocations.load(Relaxed)
    }
}

/// Refuses, by name, any operation or size that the kernels can't run.
fn check_program(program: &Program) -> Result<()> {
    program.require(|op| most_launches(op).is_some())?;
    check_delta_nets(program)?;
    let size = program.heads().map_or(HEAD_SIZES[0], |heads| heads.size);
    let (count, per_row) = program.experts().map_or((0, 0), |it| (it.count, it.per_row));
    let index_size = program.indexer().map_or(INDEX_HEAD_SIZES[0], |indexer| indexer.size);
    let cause = if !HEAD_SIZES.contains(&size) {
        format!("its head size is {size}, and there are GPU kernels for {HEAD_SIZES:?}")
    } else if !INDEX_HEAD_SIZES.contains(&index_size) {
        let sizes = INDEX_HEAD_SIZES;
        format!("its indexer's head size is {index_size}, and there are GPU kernels for {sizes:?}")
    } else if let Some(cause) = streams::refusal(program) {
        cause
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
    use laneway_device::{ExpertShape, Heads, Indexer, Op, ProgramBuilder};

    use super::*;

    /// Checks a program with these query heads, KV heads and head size, and these experts.
    fn check([query, kv, size]: [usize; 3], count: usize, per_row: usize) -> Result<()> {
        let (mut it, heads) = (ProgramBuilder::default(), Heads { query, kv, size });
        let (qkv, out) = (it.operand(heads.qkv_width()), it.operand(heads.query_width()));
        it.push(Op::Attention { qkv, heads, kv_layer: 0, scale: 1.0, length: None, out });
        let shape = ExpertShape { count, per_row, width: heads.query_width(), inner: 1408 };
        let router = it.matrix((count, shape.width));
        it.push(Op::Route { x: out, router, shape, renormalise: false });
        check_program(&it.build().unwrap())
    }

    /// Checks a program with an indexer of this head size, and four residual streams of this width.
    fn check_sparse(size: usize, width: usize) -> Result<()> {
        let (mut it, heads) = (ProgramBuilder::default(), Heads { query: 24, kv: 2, size: 256 });
        let indexer = Indexer { heads: 4, size, group: 4, groups: 512 };
        let widths = [heads.qkv_width(), indexer.width(), heads.query_width()];
        let [qkv, index, out] = widths.map(|width| it.operand(width));
        it.push(Op::SparseAttention { qkv, heads, index, indexer, kv_layer: 0, scale: 1.0, out });
        let (x, out) = (it.hidden(width), it.hidden(4 * width));
        it.push(Op::Spread { x, out });
        check_program(&it.build().unwrap())
    }

    #[test]
    fn the_indexer_and_the_residual_streams_of_qwen_are_accepted() {
        assert_eq!(check_sparse(128, 2560), Ok(()));
    }

    #[test]
    fn the_heads_of_qwen_and_mistral_and_sixty_experts_are_accepted() {
        for heads in [[14, 2, 64], [12, 2, 128], [28, 4, 128], [40, 8, 128], [32, 8, 128]] {
            assert_eq!(check(heads, 60, 4), Ok(()), "{heads:?}");
        }
    }

    #[test]
    fn shapes_without_kernels_are_refused_by_name() {
        for (checked, cause) in [
            (check([9, 3, 80], 8, 2), "head size is 80"),
            (check([9, 3, 64], 2048, 8), "2048 experts"),
            (check([9, 3, 64], 64, 33), "33 experts"),
            (check_sparse(256, 2560), "indexer's head size is 256"),
            (check_sparse(128, 2562), "residual streams are 2562 wide"),
        ] {
            let refusal = checked.unwrap_err().to_string();
            assert!(refusal.contains(cause), "{refusal}");
        }
    }
}
