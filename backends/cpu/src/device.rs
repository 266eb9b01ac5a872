//! The device: its threads, and everything that it allocates.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use laneway_device::groups::{ExpertMatmul, Slack};
use laneway_device::slots::{ExpertSource, RowRoom, SlotDevice};
use laneway_device::{
    Batching, Bytes, CacheSize, Counts, Device, DeviceError, Dtype, ExpertShape, Guards, Info,
    Lane, Lanes, Program, Result, Rows, Tensor, Workspace, check,
};

use crate::Isa;
use crate::cache::{Cache, PAGE_SIZE};
use crate::grid::{Grid, Hidden, Operand};
use crate::kernels::Kernels;
use crate::memory::Heap;
use crate::ops::Machine;
use crate::pool::Pool;
use crate::queue::{CpuQueue, ExpertCacheState, RingSlot};
use crate::slab::{Slab, Stored};
use crate::weights::{self, Experts, Matrix};

const MOST_THREADS: usize = 1024;

/// This machine's processor, as a [`Device`].
///
/// An operation runs before its call returns, and the calling thread does a share of it.
#[derive(derive_more::Debug)]
#[debug("Cpu {{ isa: {isa:?}, threads: {} }}", self.threads())]
pub struct Cpu {
    isa: Isa,
    pub(crate) machine: Arc<Machine>,
    pub(crate) heap: Heap,
    pub(crate) batching: Batching,
    allocations: AtomicU64,
}

impl Cpu {
    /// Uses the fastest kernels that the processor has, on `threads` threads or, by default, on as
    /// many as this process may run at once.
    pub fn new(threads: Option<NonZeroUsize>) -> Result<Self> {
        Self::with_isa(Isa::available()[0], threads)
    }

    /// Like [`Cpu::new`], with the kernels for `isa`. Fails if the processor lacks it.
    pub fn with_isa(isa: Isa, threads: Option<NonZeroUsize>) -> Result<Self> {
        let unavailable = |cause| DeviceError::Unavailable { device: "the CPU device", cause };
        let kernels =
            Kernels::of(isa).ok_or_else(|| unavailable(format!("this processor has no {isa}")))?;
        check::that(threads.is_none_or(|threads| threads.get() <= MOST_THREADS), || {
            format!("a CPU device can have at most {MOST_THREADS} threads")
        })?;
        let threads = threads.or(std::thread::available_parallelism().ok());
        let pool = Pool::new(threads.unwrap_or(NonZeroUsize::MIN))
            .map_err(|error| unavailable(format!("its threads didn't start: {error}")))?;
        let machine = Arc::new(Machine { kernels, pool });
        let (heap, batching) = Default::default();
        Ok(Self { isa, machine, heap, batching, allocations: 0.into() })
    }

    /// The instruction set in use.
    pub fn isa(&self) -> Isa {
        self.isa
    }

    /// How many threads run an operation, the calling one included.
    pub fn threads(&self) -> usize {
        self.machine.pool.threads()
    }

    fn packer(&self) -> (&Heap, &Pool) {
        (&self.heap, &self.machine.pool)
    }

    fn count<T>(&self, allocation: Result<T>) -> Result<T> {
        self.allocations.fetch_add(allocation.is_ok().into(), Ordering::Relaxed);
        allocation
    }
}

impl Device for Cpu {
    type Matrix = Matrix;
    type Experts = Experts;
    type Stored = Stored;
    type Slab = Slab;
    type Vector = Vec<f32>;
    type Cache = Cache;
    type Hidden = Hidden;
    type Operand = Operand;
    type Pinned = RingSlot;
    type Queue = CpuQueue;

    fn info(&self) -> Info {
        let threads = self.threads();
        // These are estimates for a server core at about 3 GHz. The scheduler's cost model starts
        // from them, and corrects them by timing real steps.
        let flops_each = match self.isa {
            Isa::Avx512Bf16 => 200e9,
            Isa::Avx512 => 125e9,
            Isa::Avx2 => 80e9,
            Isa::Portable => 25e9,
        };
        let plural = if threads == 1 { "" } else { "s" };
        Info {
            name: format!("CPU ({}, {threads} thread{plural})", self.isa),
            lanes: Lanes::Shared,
            same_answer: true,
            page_size: PAGE_SIZE,
            best_rows: Rows(512),
            free_memory: None,
            flops: flops_each * threads as f64,
            bandwidth: 15e9 * threads.min(6) as f64,
        }
    }

    fn room_for(&self, dtype: Dtype, numbers: u64) -> Bytes {
        weights::room_for(dtype, numbers)
    }

    fn guard(&mut self, guards: Guards) {
        self.heap.guards = Some(guards);
    }

    fn group_experts(&mut self, matmul: ExpertMatmul, slack: Slack) -> Result<()> {
        (self.batching.matmul, self.batching.slack) = (matmul, slack);
        Ok(())
    }

    fn counts(&self) -> Counts {
        self.batching.tally.with(|counts| *counts)
    }

    fn slots(&self) -> Option<&dyn SlotDevice<Self>> {
        Some(self)
    }

    fn prepare(&mut self, _program: &Program) -> Result<()> {
        // The CPU has a kernel for every operation, at any size.
        Ok(())
    }

    fn matrix(&self, tensors: &[Tensor<'_>]) -> Result<Matrix> {
        self.count(Matrix::pack(self.packer(), 1, check::stack(tensors)?, |_| tensors))
    }

    fn gated(&self, gate: Tensor<'_>, up: Tensor<'_>) -> Result<Matrix> {
        self.count(Matrix::pack_gated(self.packer(), 1, check::gated(gate, up)?, |_| [gate, up]))
    }

    fn experts(&self, experts: &[[Tensor<'_>; 3]]) -> Result<Experts> {
        self.count(Experts::pack(self.packer(), experts))
    }

    fn vector(&self, values: &[f32]) -> Result<Vec<f32>> {
        self.count(Ok(values.into()))
    }

    fn cache(&self, size: CacheSize) -> Result<Cache> {
        self.count(Cache::new(&self.heap, size))
    }

    fn hidden(&self, rows: Rows, width: usize) -> Result<Hidden> {
        self.count(Grid::new(&self.heap, "hidden states", rows.get(), width))
    }

    fn operand(&self, rows: Rows, width: usize) -> Result<Operand> {
        self.count(Operand::new(&self.heap, "operands", rows.get(), width))
    }

    fn pinned(&self, size: Bytes) -> Result<RingSlot> {
        self.count(Ok(RingSlot(size)))
    }

    fn queue(&self, lane: Lane, program: &Program, workspace: &Workspace) -> Result<CpuQueue> {
        self.count(CpuQueue::new(self, lane, program, workspace, None))
    }

    fn allocations(&self) -> u64 {
        self.allocations.load(Ordering::Relaxed)
    }
}

impl SlotDevice<Self> for Cpu {
    fn slot_size(&self, shape: ExpertShape, dtypes: [Dtype; 3]) -> Bytes {
        Bytes::of(Experts::size_of_one(shape, dtypes))
    }

    fn stored_size(&self, _slot_size: Bytes) -> Bytes {
        Bytes::ZERO
    }

    fn link_rate(&self) -> f64 {
        // The CPU has no link, so this estimates the bytes a second at which an expert is loaded
        // into its slot: one thread reads it from the system's file cache, and all threads then
        // pack it.
        2e9
    }

    fn row_room(&self, program: &Program) -> RowRoom {
        CpuQueue::row_room(program, &self.batching)
    }

    fn store(&self, _shape: ExpertShape, source: Arc<dyn ExpertSource>) -> Result<Stored> {
        Ok(source)
    }

    fn slab(&self, slots: u32, slot_size: Bytes) -> Result<Slab> {
        self.count(Slab::new(&self.heap, slots, slot_size))
    }

    fn slot_queue(&self, lane: Lane, program: &Program, workspace: &Workspace) -> Result<CpuQueue> {
        let state = ExpertCacheState::new(program, &self.batching)?;
        self.count(CpuQueue::new(self, lane, program, workspace, Some(state)))
    }
}
