//! Turns each [`Op`] into kernel launches.
//!
//! To add an operation, write its kernel in `laneway-kernels`, and give it an arm in both
//! `most_launches` and `GpuQueue::launch`.

use laneway_device::{Activation, Buffers, Op, Program, Result, WeightTables};
use laneway_kernels::{
    BiasHiddenArgs, BiasOperandArgs, EmbedArgs, EmbedQuantisedArgs, Kernel, LayerNormArgs,
    NormRowsArgs, SigmoidGateArgs,
};

use super::launcher::Order;
use super::product::{Out, Product};
use super::scope::Scope;
use super::{GpuQueue, delta, rope, streams};
use crate::packed::PlainTail;
use crate::{Cache, Experts, Hidden, Matrix, Operand, Vector};

/// The most kernels that `op` launches in a decode step, or `None` if the GPU can't run it.
///
/// The sum over a program decides how many graphs a decode queue gets. If a step launched more
/// kernels than that, the rest would still run, but would be launched one by one.
pub fn most_launches(op: &Op) -> Option<usize> {
    match op {
        Op::Embed { .. }
        | Op::Norm { .. }
        | Op::LayerNorm { .. }
        | Op::NormHeads { .. }
        | Op::MatmulAdd { .. }
        | Op::Bias { .. }
        | Op::BiasAdd { .. }
        | Op::Gated { .. }
        | Op::SigmoidGate { .. }
        | Op::GateEach { .. }
        | Op::Convolve { .. }
        | Op::DeltaRule { .. }
        | Op::GatedNorm { .. }
        | Op::RopeAndCache { .. } => Some(1),
        Op::Silu { .. }
        | Op::Round { .. }
        | Op::Add { .. }
        | Op::Spread { .. }
        | Op::NormStreams { .. }
        | Op::MixStreams { .. }
        | Op::InjectStreams { .. }
        | Op::GateNgrams { .. } => Some(1),
        Op::Route { .. } | Op::Logits { .. } | Op::BareLogits { .. } | Op::CacheIndex { .. } => {
            Some(2)
        }
        Op::SparseAttention { .. } => Some(4),
        // A matmul takes one launch for each dtype in its weights, and the weights for queries,
        // keys and values may have three different dtypes.
        Op::Matmul { .. } | Op::Attention { .. } | Op::Experts { .. } => Some(3),
        _ => None,
    }
}

/// A program, and the memory that its operations name.
#[derive(Clone, Copy)]
pub struct Memory<'a> {
    pub program: &'a Program,
    pub weights: &'a WeightTables<Vector, Matrix, Experts>,
    pub buffers: &'a Buffers<Hidden, Operand>,
    pub cache: Option<&'a Cache>,
}

impl GpuQueue {
    /// Starts `op` on the step's rows.
    ///
    /// # Safety
    ///
    /// [`Step::check`](laneway_device::Step::check) must have returned `op` for these arguments, in
    /// the current step. That shows that every buffer, weight and page that `op` touches exists.
    pub(super) unsafe fn launch(&mut self, op: &Op, memory: Memory<'_>) -> Result<()> {
        // SAFETY: by the caller's promise.
        unsafe { self.launch_in(Order::After, op, memory) }
    }

    /// Like [`launch`](Self::launch), but a dense matmul or a sigmoid gate runs in this `order` with
    /// the previous kernel.
    ///
    /// # Safety
    ///
    /// As for `launch`, and `op` must meet the conditions of the `order`.
    pub(super) unsafe fn launch_in(
        &mut self,
        order: Order,
        op: &Op,
        memory: Memory<'_>,
    ) -> Result<()> {
        const CHECKED: &str = "the queue was made for a program with this operation";
        let Memory { weights, buffers, .. } = memory;
        let Self { launcher, step, matmuls, .. } = self;
        let scope = Scope::new(launcher, step, &self.table, memory)?;
        let (gpu, rows, vector) = (launcher.context(), scope.sizes.rows, |id| scope.vector(id));
        let multiply = |x, matrix: &Matrix, out| {
            let product = Product { rows, x, weights: matrix.into(), out };
            // SAFETY: by the caller's promise.
            unsafe { matmuls.dense(order, launcher, product) }
        };
        // SAFETY: by the caller's promise. The queue's own buffers hold any step in its workspace.
        unsafe {
            match *op {
                Op::Embed { table, scale, out } => {
                    let (Matrix { stored, ranges }, ids) = (&weights[table], self.ids.address());
                    let (table, (out, _, stride)) = (stored.on(gpu)?, buffers[out].layout(gpu)?);
                    let tail = PlainTail::after(ranges, stored.size());
                    if ranges.is_empty() || tail.is_some() {
                        let (at, first) = tail.map_or((0, 0), |it| (it.at as u64, it.first as u32));
                        let table = table + at;
                        launcher
                            .launch(rows, EmbedArgs { ids, table, first, scale, out, stride })?;
                    }
                    ranges.iter().try_for_each(|range| {
                        let (table, depth) = (table + range.at as u64, stride as u32);
                        let (first, count) = (range.first as u32, range.rows as u32);
                        let it = EmbedQuantisedArgs { ids, table, first, count, scale, out, depth };
                        launcher.launch_kernel(
                            Kernel::EmbedQuantised,
                            Some(range.packing),
                            rows,
                            it,
                        )
                    })
                }
                Op::Norm { x, gains, epsilon, out } => {
                    let (x, width, stride) = buffers[x].layout(gpu)?;
                    let (gains, out) = (vector(gains)?, buffers[out].on(gpu)?);
                    launcher.launch(rows, NormRowsArgs { x, gains, epsilon, out, width, stride })
                }
                Op::LayerNorm { x, gains, bias, epsilon, out } => {
                    let (x, width, stride) = buffers[x].layout(gpu)?;
                    let (gains, bias, out) = (vector(gains)?, vector(bias)?, buffers[out].on(gpu)?);
                    let arguments = LayerNormArgs { x, gains, bias, epsilon, out, width, stride };
                    launcher.launch(rows, arguments)
                }
                Op::Matmul { x, weights: id, out } => {
                    multiply(&buffers[x], &weights[id], Out::Store(&buffers[out]))
                }
                Op::MatmulAdd { x, weights: id, scale, sum } => {
                    multiply(&buffers[x], &weights[id], Out::Add(&buffers[sum], scale))
                }
                Op::Gated { x, weights: id, out } => {
                    multiply(&buffers[x], &weights[id], Out::Gate(&buffers[out]))
                }
                Op::Bias { x, bias, activation } => {
                    let ((x, _, stride), bias) = (buffers[x].layout(gpu)?, vector(bias)?);
                    let with_gelu = match activation {
                        Activation::Identity => 0,
                        Activation::Gelu => 1,
                    };
                    launcher.launch(rows, BiasOperandArgs { x, bias, with_gelu, stride })
                }
                Op::BiasAdd { bias, sum } => {
                    let ((x, _, stride), bias) = (buffers[sum].layout(gpu)?, vector(bias)?);
                    launcher.launch(rows, BiasHiddenArgs { x, bias, stride })
                }
                Op::SigmoidGate { x, weights, out } => {
                    let ((x, _, x_stride), weights) = (buffers[x].layout(gpu)?, vector(weights)?);
                    let (out, _, out_stride) = buffers[out].layout(gpu)?;
                    let alongside = order as i32;
                    let it = SigmoidGateArgs { x, weights, out, x_stride, out_stride, alongside };
                    launcher.launch(rows, it)
                }
                Op::NormHeads { .. } | Op::RopeAndCache { .. } | Op::CacheIndex { .. } => {
                    rope::launch(scope, None, op)
                }
                Op::Attention { .. } | Op::SparseAttention { .. } => {
                    self.attention.as_ref().expect(CHECKED).launch(scope, op)
                }
                Op::Convolve { .. }
                | Op::DeltaRule { .. }
                | Op::GatedNorm { .. }
                | Op::GateEach { .. } => delta::launch(scope, op),
                Op::Silu { .. }
                | Op::Round { .. }
                | Op::Add { .. }
                | Op::Spread { .. }
                | Op::NormStreams { .. }
                | Op::MixStreams { .. }
                | Op::InjectStreams { .. }
                | Op::GateNgrams { .. } => streams::launch(scope, None, op),
                Op::Route { .. } => self.route(op, None, memory),
                Op::Experts { .. } => self.experts(op, None, None, memory),
                Op::Logits { .. } | Op::BareLogits { .. } => {
                    step.logits = self.outputs.as_ref().expect(CHECKED).launch(scope, op)?;
                    Ok(())
                }
                _ => Err(op.unsupported()),
            }
        }
    }
}
