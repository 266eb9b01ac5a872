//! Turns each [`Op`] into calls to oneMKL or to the kernels in `native/`.
//!
//! To add an operation, write its kernel in `native/`. Then declare it in the bridge below, and
//! give it an arm in both matches.

use std::ptr;

use laneway_device::{
    Activation, Columns, DeltaHeads, Gate, Heads, HiddenId, Op, OperandId, Program, Result,
    RowBuffer, RowBuffers, Sizes, VectorId, Weights,
};

use super::SyclQueue;
use crate::oneapi::native;
use crate::oneapi::shared::{Bf16Rows, DeltaNet, F32Rows, Paged, Rope, States};
use crate::{Cache, Matrix, Sycl};

/// The kernels of single operations. They follow the safety rules of [`native`].
#[allow(clippy::missing_safety_doc, clippy::too_many_arguments)]
#[cxx::bridge(namespace = "laneway")]
pub(super) mod kernels {
    #[namespace = "sycl_shims"]
    extern "C++" {
        type Event = sycl_rs_sys::types::ffi::Event;
        type Queue = sycl_rs_sys::types::ffi::Queue;
    }

    unsafe extern "C++" {
        include!("laneway-sycl/native/attention.cpp");
        include!("laneway-sycl/native/recurrent.cpp");
        include!("laneway-sycl/native/rows.cpp");

        type Bf16Rows = crate::oneapi::shared::Bf16Rows;
        type DeltaNet = crate::oneapi::shared::DeltaNet;
        type F32Rows = crate::oneapi::shared::F32Rows;
        type Paged = crate::oneapi::shared::Paged;
        type Rope = crate::oneapi::shared::Rope;
        type States = crate::oneapi::shared::States;

        /// `out = bytes - 127.5`. The caller may reuse `bytes` once the returned event has
        /// completed.
        unsafe fn widen_pixels(
            queue: &Queue,
            bytes: *const u8,
            out: Bf16Rows,
        ) -> Result<UniquePtr<Event>>;

        /// Looks up each row's embedding. Every token id must have a row in `table`.
        unsafe fn embed(
            queue: &Queue,
            ids: *const u32,
            table: *const u16,
            scale: f32,
            out: F32Rows,
        ) -> Result<()>;

        /// A layer norm, or an RMS norm if `bias` is null.
        unsafe fn norm(
            queue: &Queue,
            x: F32Rows,
            gains: *const f32,
            bias: *const f32,
            epsilon: f32,
            out: Bf16Rows,
        ) -> Result<()>;

        /// Norms the last row of each span that has an output, into that row of `out`.
        unsafe fn norm_outputs(
            queue: &Queue,
            table: *const u32,
            spans: usize,
            x: F32Rows,
            gains: *const f32,
            epsilon: f32,
            out: *mut u16,
        ) -> Result<()>;

        /// Adds `bias` to each row of `x`, and then applies GELU if `gelu` is set.
        unsafe fn bias(queue: &Queue, x: Bf16Rows, bias: *const f32, gelu: bool) -> Result<()>;

        unsafe fn bias_add(queue: &Queue, x: F32Rows, bias: *const f32) -> Result<()>;

        /// `out = silu(gate) * up`. A row of `pairs` is a row of gate values and then a row of up
        /// values.
        unsafe fn gate(queue: &Queue, pairs: *const f32, out: Bf16Rows) -> Result<()>;

        unsafe fn sigmoid_gate(
            queue: &Queue,
            x: Bf16Rows,
            weights: *const f32,
            out: Bf16Rows,
        ) -> Result<()>;

        unsafe fn gate_each(queue: &Queue, gates: *const u16, out: Bf16Rows) -> Result<()>;

        /// Norms each head of `size` in `x`, and multiplies it by the silu or the sigmoid of the first
        /// numbers in a row of `gates`.
        unsafe fn gated_norm(
            queue: &Queue,
            x: Bf16Rows,
            gates: Bf16Rows,
            silu: bool,
            gains: *const f32,
            size: usize,
            epsilon: f32,
        ) -> Result<()>;

        unsafe fn round_rows(queue: &Queue, x: *const f32, out: Bf16Rows) -> Result<()>;

        unsafe fn add_rows(queue: &Queue, x: *const u16, sum: F32Rows) -> Result<()>;

        unsafe fn convolve(
            queue: &Queue,
            step: States,
            x: Bf16Rows,
            weights: *const f32,
            taps: usize,
            dilation: usize,
            out: Bf16Rows,
        ) -> Result<()>;

        /// A row of `gates` starts with the numbers `b` and `a`.
        unsafe fn delta_rule(
            queue: &Queue,
            step: States,
            qkv: Bf16Rows,
            gates: Bf16Rows,
            net: DeltaNet,
            out: Bf16Rows,
        ) -> Result<()>;

        unsafe fn norm_heads(
            queue: &Queue,
            qkv: Bf16Rows,
            query_gains: *const f32,
            key_gains: *const f32,
            epsilon: f32,
            query_heads: usize,
            kv_heads: usize,
            size: usize,
        ) -> Result<()>;

        unsafe fn rope_and_cache(
            queue: &Queue,
            step: Paged,
            qkv: *mut u16,
            rope: Rope,
        ) -> Result<()>;

        /// Each row attends to the first `length` positions. If `length` is 0, attention is causal:
        /// a row attends up to its own position.
        unsafe fn attention(
            queue: &Queue,
            step: Paged,
            qkv: *const u16,
            scale: f32,
            length: u32,
            out: *mut u16,
        ) -> Result<()>;
    }
}

/// Whether the device can run `op`.
pub fn supports(op: &Op) -> bool {
    matches!(
        op,
        Op::Embed { .. }
            | Op::Norm { .. }
            | Op::LayerNorm { .. }
            | Op::NormHeads { .. }
            | Op::Matmul { .. }
            | Op::MatmulAdd { .. }
            | Op::Bias { .. }
            | Op::BiasAdd { .. }
            | Op::Gated { .. }
            | Op::SigmoidGate { .. }
            | Op::GateEach { .. }
            | Op::GatedNorm { .. }
            | Op::Round { .. }
            | Op::Add { .. }
            | Op::Convolve { .. }
            | Op::DeltaRule { .. }
            | Op::RopeAndCache { .. }
            | Op::Attention { .. }
            | Op::Route { .. }
            | Op::Experts { .. }
            | Op::Logits { .. }
    )
}

impl SyclQueue {
    /// Queues `op` for the step's rows.
    ///
    /// # Safety
    ///
    /// [`Step::check`](laneway_device::Step::check) must have returned `op` for these arguments, in
    /// the current step. That shows that every buffer, weight and page that `op` touches exists.
    pub(super) unsafe fn launch(
        &mut self,
        op: &Op,
        program: &Program,
        weights: &Weights<Sycl>,
        buffers: &RowBuffers<Sycl>,
        cache: Option<&Cache>,
    ) -> Result<()> {
        const CHECKED: &str = "the step has checked what this operation needs";
        let (launcher, Sizes { rows, spans, outputs, coordinates_at, states_at, .. }) =
            (&self.launcher, self.step.sizes()?);
        let (device, stream, table) = (&*launcher.context, &launcher.stream, self.table.start());
        let vector = |id: VectorId| weights[id].on(device).map(<*mut u8>::cast::<f32>);
        let hidden = |id: HiddenId| {
            let width = buffers[id].size().1;
            buffers[id].on(device).map(|start| F32Rows { start: start.cast(), rows, width })
        };
        let operand = |id: OperandId| launcher.operand(rows, &buffers[id]);
        let product = |x, matrix: &Matrix| launcher.product(operand(x)?, matrix);
        let paged = |Heads { query, kv, size }, layer| -> Result<Paged> {
            let cache = cache.expect(CHECKED).layer(device, layer)?.cast();
            Ok(Paged { table, cache, rows, spans, query_heads: query, kv_heads: kv, size })
        };
        let columns = |Columns { of, at }| {
            operand(of).map(|all| Bf16Rows { start: all.start.wrapping_add(at), ..all })
        };
        let states = |part| -> Result<States> {
            let first =
                cache.expect(CHECKED).states(device, program.state_part(part).start)?.cast();
            let (states_at, apart) = (states_at.expect(CHECKED), program.state_numbers());
            Ok(States { table, spans, states_at, first, apart })
        };
        // SAFETY: by the caller's promise. The queue's own buffers hold any step in its workspace.
        unsafe {
            match *op {
                Op::Embed { table, scale, out } => {
                    let (table, out) = (weights[table].on(device)?.cast(), hidden(out)?);
                    stream.run(|queue| kernels::embed(queue, self.ids.start(), table, scale, out))
                }
                Op::Norm { x, gains, epsilon, out } => {
                    let (x, gains, out) = (hidden(x)?, vector(gains)?, operand(out)?);
                    stream.run(|queue| kernels::norm(queue, x, gains, ptr::null(), epsilon, out))
                }
                Op::LayerNorm { x, gains, bias, epsilon, out } => {
                    let (x, gains, bias, out) =
                        (hidden(x)?, vector(gains)?, vector(bias)?, operand(out)?);
                    stream.run(|queue| kernels::norm(queue, x, gains, bias, epsilon, out))
                }
                Op::NormHeads { qkv, heads, query_gains, key_gains, epsilon } => {
                    let (qkv, Heads { query, kv, size }) = (operand(qkv)?, heads);
                    let (queries, keys) = (vector(query_gains)?, vector(key_gains)?);
                    stream.run(|it| {
                        kernels::norm_heads(it, qkv, queries, keys, epsilon, query, kv, size)
                    })
                }
                Op::Matmul { x, weights: id, out } => {
                    let (product, out) = (product(x, &weights[id])?, operand(out)?);
                    stream.run(|queue| native::gemm(queue, product, out.start))
                }
                Op::MatmulAdd { x, weights: id, scale, sum } => {
                    let (product, sum) = (product(x, &weights[id])?, hidden(sum)?);
                    stream.run(|queue| native::gemm_f32(queue, product, scale, true, sum.start))
                }
                Op::Gated { x, weights: id, out } => {
                    let product = product(x, &weights[id])?;
                    let (pairs, out) = (self.pairs.start(), operand(out)?);
                    stream.run(|queue| native::gemm_f32(queue, product, 1.0, false, pairs))?;
                    stream.run(|queue| kernels::gate(queue, pairs, out))
                }
                Op::Bias { x, bias, activation } => {
                    let (x, bias) = (operand(x)?, vector(bias)?);
                    let gelu = match activation {
                        Activation::Identity => false,
                        Activation::Gelu => true,
                    };
                    stream.run(|queue| kernels::bias(queue, x, bias, gelu))
                }
                Op::BiasAdd { bias, sum } => {
                    let (sum, bias) = (hidden(sum)?, vector(bias)?);
                    stream.run(|queue| kernels::bias_add(queue, sum, bias))
                }
                Op::SigmoidGate { x, weights, out } => {
                    let (x, weights, out) = (operand(x)?, vector(weights)?, operand(out)?);
                    stream.run(|queue| kernels::sigmoid_gate(queue, x, weights, out))
                }
                Op::GateEach { gates, out } => {
                    let (gates, out) = (operand(gates)?.start, operand(out)?);
                    stream.run(|queue| kernels::gate_each(queue, gates, out))
                }
                Op::GatedNorm { x, gates, gate, gains, epsilon } => {
                    let (x, gates, size) =
                        (operand(x)?, columns(gates)?, program.vector_size(gains));
                    let (silu, gains) = (gate == Gate::Silu, vector(gains)?);
                    stream.run(|it| kernels::gated_norm(it, x, gates, silu, gains, size, epsilon))
                }
                Op::Round { x, out } => {
                    let (x, out) = (hidden(x)?.start, operand(out)?);
                    stream.run(|queue| kernels::round_rows(queue, x, out))
                }
                Op::Add { x, sum } => {
                    let (x, sum) = (operand(x)?.start, hidden(sum)?);
                    stream.run(|queue| kernels::add_rows(queue, x, sum))
                }
                Op::Convolve { x, weights, taps, dilation, state, out } => {
                    let (step, weights) = (states(state)?, vector(weights)?);
                    let (x, out) = (operand(x)?, operand(out)?);
                    stream.run(|it| kernels::convolve(it, step, x, weights, taps, dilation, out))
                }
                Op::DeltaRule { qkv, gates, heads, decay, bias, state, out } => {
                    let DeltaHeads { keys, values, key_size, value_size, rotates } = heads;
                    let (step, decay, bias) = (states(state)?, vector(decay)?, vector(bias)?);
                    let net = DeltaNet { keys, values, key_size, value_size, rotates, decay, bias };
                    let (qkv, gates, out) = (operand(qkv)?, columns(gates)?, operand(out)?);
                    stream.run(|queue| kernels::delta_rule(queue, step, qkv, gates, net, out))
                }
                Op::RopeAndCache { qkv, heads, frequencies, axes, kv_layer } => {
                    let (step, qkv) = (paged(heads, kv_layer)?, operand(qkv)?.start);
                    let (pairs, frequencies) =
                        (program.vector_size(frequencies), vector(frequencies)?);
                    let coordinates =
                        axes.and(coordinates_at).map_or(ptr::null(), |at| table.add(at));
                    let (height, width) = axes.map_or((0, 0), |axes| (axes.height, axes.width));
                    let rope = Rope { frequencies, pairs, coordinates, height, width };
                    stream.run(|queue| kernels::rope_and_cache(queue, step, qkv, rope))
                }
                Op::Attention { qkv, heads, kv_layer, scale, length, out } => {
                    let (qkv, out) = (operand(qkv)?.start, operand(out)?.start);
                    let (step, length) = (paged(heads, kv_layer)?, length.map_or(0, |it| it.0));
                    stream.run(|queue| kernels::attention(queue, step, qkv, scale, length, out))
                }
                Op::Route { x, router, renormalise, .. } => {
                    let routes = self.routes.as_ref().expect(CHECKED);
                    routes.choose(launcher, product(x, &weights[router])?, renormalise)
                }
                Op::Experts { x, experts, scale, sum } => {
                    let routes = self.routes.as_mut().expect(CHECKED);
                    routes.follow(launcher, operand(x)?, &weights[experts], scale, hidden(sum)?)
                }
                Op::Logits { .. } if outputs == 0 => Ok(()),
                Op::Logits { x, gains, epsilon, head, scale } => {
                    let (x, gains, logits) = (hidden(x)?, vector(gains)?, self.logits.start());
                    let out =
                        Bf16Rows { start: self.last_rows.start(), rows: outputs, width: x.width };
                    let product = launcher.product(out, &weights[head])?;
                    stream.run(|queue| {
                        kernels::norm_outputs(queue, table, spans, x, gains, epsilon, out.start)?;
                        native::gemm_f32(queue, product, scale, false, logits)
                    })?;
                    stream.copy(logits, self.host_logits.start(), outputs * product.outputs)?;
                    self.step.logits = outputs * product.outputs;
                    Ok(())
                }
                _ => Err(op.unsupported()),
            }
        }
    }
}
