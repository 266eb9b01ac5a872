//! A SYCL device as a [`Device`]: its settings, what it can run, and its allocations.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use laneway_device::groups::{ExpertMatmul, Slack};
use laneway_device::{
    Batching, Bytes, Counts, Device, DeviceError, Guards, Info, Lane, Lanes, Pages, Result, Rows,
    Shape, Tensor, Tokens, Workspace, check,
};
use laneway_gpu::host_allocations;

use super::buffers::Raw;
use super::driver::Context;
use super::native::{self, LARGEST_HEAD, PAGE};
use super::queue::route_size;
use super::{Experts, Gated, Pinned, SyclQueue};
use crate::Kind;

/// One SYCL device.
#[derive(Debug)]
pub struct Sycl {
    context: Arc<Context>,
    batching: Batching,
}

impl Sycl {
    /// Opens the device that [`devices`](crate::devices) numbers `ordinal`.
    ///
    /// # Errors
    ///
    /// [`DeviceError::Unavailable`], with the cause, unless this machine has that device.
    pub fn new(ordinal: usize) -> Result<Self> {
        Ok(Self { context: Arc::new(Context::open(ordinal)?), batching: Batching::default() })
    }

    /// Sets how the experts' matmuls are issued. On a CPU, `Auto` is always one by one.
    #[must_use]
    pub fn expert_matmul(mut self, matmul: ExpertMatmul) -> Self {
        self.batching.matmul = matmul;
        self
    }

    /// Sets the room that the experts' buffers keep for padding.
    #[must_use]
    pub fn slack(mut self, slack: Slack) -> Self {
        self.batching.slack = slack;
        self
    }

    /// For tests: gives every `gemm_batch` an argument on which oneMKL throws.
    #[must_use]
    pub fn failing_batches(mut self) -> Self {
        self.batching.fails = true;
        self
    }

    /// For tests: treats the driver as one that allocates at most `size` at once.
    #[must_use]
    pub fn largest_allocation(self, size: Bytes) -> Self {
        self.context.limit_allocations(size);
        self
    }

    fn is_cpu(&self) -> bool {
        self.context.card.found.kind == Kind::Cpu
    }
}

impl Device for Sycl {
    type Gated = Gated;
    type Experts = Experts;
    type Stored = ();
    type Slab = ();
    type Pinned = Pinned;
    type Queue = SyclQueue;

    host_allocations!(Raw);

    fn info(&self) -> Info {
        let card = &self.context.card;
        // SYCL tells neither rate, so these are guesses: a compute unit's operations in a cycle,
        // and the bytes in a second.
        let (per_cycle, bandwidth) = if self.is_cpu() { (16.0, 10e9) } else { (128.0, 400e9) };
        // A driver that doesn't know the clock says zero.
        let hertz = f64::from(card.facts.megahertz.max(1000)) * 1e6;
        Info {
            name: format!("{} (SYCL)", card.found.name),
            // No part of the device can be kept for one queue, so a long kernel holds up the other.
            lanes: Lanes::Shared,
            // oneMKL orders its sums by the sizes of the matrices.
            same_answer: false,
            page_size: Tokens::of(PAGE),
            best_rows: Rows(if self.is_cpu() { 512 } else { 4096 }),
            free_memory: self.context.free_memory(),
            flops: f64::from(card.facts.compute_units) * per_cycle * hertz,
            bandwidth,
        }
    }

    fn most_rows(&self, shape: &Shape) -> Rows {
        let routes = shape.experts.map_or(1, |experts| experts.per_row);
        let widest = (routes * route_size(shape)).max(2 * shape.heads.qkv_width());
        Rows::of(self.context.largest() / widest.max(1))
    }

    fn guard(&mut self, guards: Guards) {
        self.context.guard(guards);
    }

    fn group_experts(&mut self, matmul: ExpertMatmul, slack: Slack) -> Result<()> {
        (self.batching.matmul, self.batching.slack) = (matmul, slack);
        Ok(())
    }

    fn counts(&self) -> Counts {
        self.batching.tally.with(|counts| *counts)
    }

    fn prepare(&mut self, shape: &Shape) -> Result<()> {
        check_shape(shape)?;
        self.context.copier.run(native::load_kernels)?;
        self.context.copier.wait()
    }

    fn gated(&self, gate: Tensor<'_>, up: Tensor<'_>) -> Result<Gated> {
        Gated::new(&self.context, gate, up)
    }

    fn experts(&self, experts: &[[Tensor<'_>; 3]]) -> Result<Experts> {
        Experts::new(&self.context, experts)
    }

    fn pinned(&self, size: Bytes) -> Result<Pinned> {
        Pinned::new(&self.context, size)
    }

    fn queue(&self, _: Lane, shape: &Shape, workspace: &Workspace) -> Result<SyclQueue> {
        check_shape(shape)?;
        let mut batching = self.batching.clone();
        // On a CPU, oneMKL's batches are slower at every height.
        if self.is_cpu() && batching.matmul == ExpertMatmul::Auto {
            batching.matmul = ExpertMatmul::OneByOne;
        }
        SyclQueue::new(&self.context, &batching, shape, workspace)
    }

    fn allocations(&self) -> u64 {
        self.context.allocations.load(Relaxed)
    }
}

/// Refuses, by name, what the kernels can't run.
fn check_shape(shape: &Shape) -> Result<()> {
    check::shape(shape)?;
    match shape.heads.size {
        ..=LARGEST_HEAD => Ok(()),
        size => Err(DeviceError::Unsupported(format!(
            "its head size is {size}, and SYCL takes at most {LARGEST_HEAD}"
        ))),
    }
}
