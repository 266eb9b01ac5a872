//! A SYCL device as a [`Device`]: its settings, what it can run, and its allocations.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use laneway_device::groups::{ExpertMatmul, Slack};
use laneway_device::{
    Batching, Bytes, CacheSize, Counts, Device, DeviceError, Guards, Info, KvShape, Lane, Lanes,
    Pages, Program, Result, Rows, Tensor, Tokens, Workspace, check,
};

use super::driver::Context;
use super::native::{self, LARGEST_HEAD, PAGE};
use super::queue::{largest_row, supports};
use super::{Cache, Experts, Hidden, Matrix, Operand, Pinned, SyclQueue, Vector};
use crate::Kind;

/// One SYCL device.
#[derive(Debug)]
pub struct Sycl {
    pub(super) context: Arc<Context>,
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

    fn is_cpu(&self) -> bool {
        self.context.card.found.kind == Kind::Cpu
    }
}

impl Device for Sycl {
    type Matrix = Matrix;
    type Experts = Experts;
    type Stored = ();
    type Slab = ();
    type Vector = Vector;
    type Cache = Cache;
    type Hidden = Hidden;
    type Operand = Operand;
    type Pinned = Pinned;
    type Queue = SyclQueue;

    fn info(&self) -> Info {
        let card = &self.context.card;
        // SYCL reports neither rate, so these are guesses: the operations that a compute unit does
        // in a cycle, and the bytes of memory read in a second.
        let (per_cycle, bandwidth) = if self.is_cpu() { (16.0, 10e9) } else { (128.0, 400e9) };
        // A driver that doesn't know the device's clock rate reports zero, so assume at least 1
        // GHz.
        let hertz = f64::from(card.facts.megahertz.max(1000)) * 1e6;
        Info {
            name: format!("{} (SYCL)", card.found.name),
            // No part of the device can be reserved for one queue, so a long kernel on one lane
            // holds up the other lane.
            lanes: Lanes::Shared,
            // The order of oneMKL's additions depends on the sizes of the matrices, so batching can
            // change an answer's rounding.
            same_answer: false,
            page_size: Tokens::of(PAGE),
            best_rows: Rows(if self.is_cpu() { 512 } else { 4096 }),
            free_memory: self.context.free_memory(),
            flops: f64::from(card.facts.compute_units) * per_cycle * hertz,
            bandwidth,
        }
    }

    fn most_pages(&self, shape: KvShape) -> Pages {
        Cache::most_pages(&self.context, shape)
    }

    fn most_states(&self, program: &Program) -> u32 {
        (self.context.largest() / (4 * program.state_numbers()).max(1))
            .try_into()
            .unwrap_or(u32::MAX)
    }

    fn most_rows(&self, program: &Program) -> Rows {
        Rows::of(self.context.largest() / largest_row(program))
    }

    fn guard(&mut self, guards: Guards) {
        *self.context.guards.lock() = Some(guards);
    }

    fn group_experts(&mut self, matmul: ExpertMatmul, slack: Slack) -> Result<()> {
        (self.batching.matmul, self.batching.slack) = (matmul, slack);
        Ok(())
    }

    fn counts(&self) -> Counts {
        self.batching.tally.with(|counts| *counts)
    }

    fn prepare(&mut self, program: &Program) -> Result<()> {
        check_program(program)?;
        self.context.copier.run(native::load_kernels)?;
        self.context.copier.wait()
    }

    fn matrix(&self, tensors: &[Tensor<'_>]) -> Result<Matrix> {
        Matrix::new(&self.context, tensors)
    }

    /// The matrix has the rows of `gate`, and then the rows of `up`.
    fn gated(&self, gate: Tensor<'_>, up: Tensor<'_>) -> Result<Matrix> {
        check::gated(gate, up)?;
        self.matrix(&[gate, up])
    }

    fn experts(&self, experts: &[[Tensor<'_>; 3]]) -> Result<Experts> {
        Experts::new(&self.context, experts)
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

    fn queue(&self, _: Lane, program: &Program, workspace: &Workspace) -> Result<SyclQueue> {
        check_program(program)?;
        let mut batching = self.batching.clone();
        // On a CPU, oneMKL's batched matmul is slower than one call for each expert, however many
        // rows a step has.
        if self.is_cpu() && batching.matmul == ExpertMatmul::Auto {
            batching.matmul = ExpertMatmul::OneByOne;
        }
        SyclQueue::new(&self.context, &batching, program, workspace)
    }

    fn allocations(&self) -> u64 {
        self.context.allocations.load(Relaxed)
    }
}

/// Refuses, by name, any operation or size that the kernels can't run.
fn check_program(program: &Program) -> Result<()> {
    program.require(supports)?;
    match program.heads().map_or(0, |heads| heads.size) {
        ..=LARGEST_HEAD => Ok(()),
        size => Err(DeviceError::Unsupported(format!(
            "its head size is {size}, and SYCL takes at most {LARGEST_HEAD}"
        ))),
    }
}
