//! Turns each [`Op`] into calls to oneMKL or to the kernels in `native/`.
//!
//! To add an operation, write its kernel in `native/`. Then declare it in the bridge below, and give
//! it an arm in both matches.

use std::ptr;

use laneway_device::{
    Activation, Heads, HiddenId, Op, OperandId, Result, RowBuffer, RowBuffers, Sizes, VectorId,
    Weights,
};

use super::SyclQueue;
use crate::oneapi::native::{self, Paged};
use crate::{Cache, Sycl};

/// The kernels of single operations. They follow the safety rules of [`native`].
#[allow(clippy::missing_safety_doc, clippy::too_many_arguments)]
#[cxx::bridge(namespace = "laneway")]
mod kernels {
    unsafe extern "C++" {
        include!("laneway-sycl/native/all.cpp");

        #[namespace = "sycl_shims"]
        type Queue = sycl_rs_sys::types::ffi::Queue;
        type Paged = crate::oneapi::native::Paged;

        /// Looks up each row's embedding. Every token id must have a row in `table`.
        unsafe fn embed(
            queue: &Queue,
            ids: *const u32,
            table: *const u16,
            scale: f32,
            out: *mut f32,
            rows: usize,
            width: usize,
        ) -> Result<()>;

        /// A layer norm, or an RMS norm if `bias` is null.
        unsafe fn norm(
            queue: &Queue,
            x: *const f32,
            gains: *const f32,
            bias: *const f32,
            epsilon: f32,
            out: *mut u16,
            rows: usize,
            width: usize,
        ) -> Result<()>;

        /// Norms the last row of each span that has an output, into that row of `out`.
        unsafe fn norm_outputs(
            queue: &Queue,
            table: *const u32,
            spans: usize,
            x: *const f32,
            gains: *const f32,
            epsilon: f32,
            out: *mut u16,
            width: usize,
        ) -> Result<()>;

        unsafe fn bias(
            queue: &Queue,
            x: *mut u16,
            bias: *const f32,
            gelu: bool,
            rows: usize,
            width: usize,
        ) -> Result<()>;

        unsafe fn bias_add(
            queue: &Queue,
            sum: *mut f32,
            bias: *const f32,
            rows: usize,
            width: usize,
        ) -> Result<()>;

        unsafe fn sigmoid_gate(
            queue: &Queue,
            x: *const u16,
            weights: *const f32,
            out: *mut u16,
            rows: usize,
            x_width: usize,
            out_width: usize,
        ) -> Result<()>;

        unsafe fn norm_heads(
            queue: &Queue,
            qkv: *mut u16,
            query_gains: *const f32,
            key_gains: *const f32,
            epsilon: f32,
            rows: usize,
            query_heads: usize,
            kv_heads: usize,
            size: usize,
        ) -> Result<()>;

        unsafe fn rope_and_cache(
            queue: &Queue,
            step: Paged,
            qkv: *mut u16,
            frequencies: *const f32,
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
        weights: &Weights<Sycl>,
        buffers: &RowBuffers<Sycl>,
        cache: Option<&Cache>,
    ) -> Result<()> {
        const CHECKED: &str = "the step has checked what this operation needs";
        let (launcher, Sizes { rows, spans, outputs, .. }) = (&self.launcher, self.step.sizes()?);
        let (device, stream, table) = (&*launcher.context, &launcher.stream, self.table.start());
        let vector = |id: VectorId| weights[id].on(device).map(<*mut u8>::cast::<f32>);
        let hidden = |id: HiddenId| buffers[id].on(device).map(<*mut u8>::cast::<f32>);
        let operand = |id: OperandId| buffers[id].on(device).map(<*mut u8>::cast::<u16>);
        let paged = |Heads { query, kv, size }, layer| -> Result<Paged> {
            let cache = cache.expect(CHECKED).layer(device, layer)?.cast();
            Ok(Paged { table, cache, rows, spans, query_heads: query, kv_heads: kv, size })
        };
        // SAFETY: by the caller's promise. The queue's own buffers hold any step in its workspace.
        unsafe {
            match *op {
                Op::Embed { table, scale, out } => {
                    let (ids, width) = (self.ids.start(), buffers[out].size().1);
                    let (table, out) = (weights[table].on(device)?.cast(), hidden(out)?);
                    stream.run(|queue| kernels::embed(queue, ids, table, scale, out, rows, width))
                }
                Op::Norm { x, gains, epsilon, out }
                | Op::LayerNorm { x, gains, epsilon, out, .. } => {
                    let bias = if let Op::LayerNorm { bias, .. } = *op {
                        vector(bias)?
                    } else {
                        ptr::null_mut()
                    };
                    let (width, x, gains, out) =
                        (buffers[x].size().1, hidden(x)?, vector(gains)?, operand(out)?);
                    stream.run(|queue| {
                        kernels::norm(queue, x, gains, bias, epsilon, out, rows, width)
                    })
                }
                Op::NormHeads { qkv, heads, query_gains, key_gains, epsilon } => {
                    let (qkv, Heads { query, kv, size }) = (operand(qkv)?, heads);
                    let (queries, keys) = (vector(query_gains)?, vector(key_gains)?);
                    stream.run(|it| {
                        kernels::norm_heads(it, qkv, queries, keys, epsilon, rows, query, kv, size)
                    })
                }
                Op::Matmul { x, weights: id, out } => {
                    let (product, out) =
                        (launcher.product(rows, &buffers[x], &weights[id])?, operand(out)?);
                    stream.run(|queue| native::gemm(queue, product, out))
                }
                Op::MatmulAdd { x, weights: id, scale, sum } => {
                    let (product, sum) =
                        (launcher.product(rows, &buffers[x], &weights[id])?, hidden(sum)?);
                    stream.run(|queue| native::gemm_f32(queue, product, scale, true, sum))
                }
                Op::Gated { x, weights: id, out } => {
                    let product = launcher.product(rows, &buffers[x], &weights[id])?;
                    let (pairs, out) = (self.pairs.start(), operand(out)?);
                    stream.run(|queue| native::gemm_f32(queue, product, 1.0, false, pairs))?;
                    stream.run(|queue| native::gate(queue, pairs, out, rows, product.outputs / 2))
                }
                Op::Bias { x, bias, activation } => {
                    let (width, x, bias) = (buffers[x].size().1, operand(x)?, vector(bias)?);
                    let gelu = match activation {
                        Activation::Identity => false,
                        Activation::Gelu => true,
                    };
                    stream.run(|queue| kernels::bias(queue, x, bias, gelu, rows, width))
                }
                Op::BiasAdd { bias, sum } => {
                    let (width, sum, bias) = (buffers[sum].size().1, hidden(sum)?, vector(bias)?);
                    stream.run(|queue| kernels::bias_add(queue, sum, bias, rows, width))
                }
                Op::SigmoidGate { x, weights, out } => {
                    let (inputs, width) = (buffers[x].size().1, buffers[out].size().1);
                    let (x, weights, out) = (operand(x)?, vector(weights)?, operand(out)?);
                    stream.run(|it| kernels::sigmoid_gate(it, x, weights, out, rows, inputs, width))
                }
                Op::RopeAndCache { qkv, heads, frequencies, kv_layer } => {
                    let (step, qkv) = (paged(heads, kv_layer)?, operand(qkv)?);
                    let frequencies = vector(frequencies)?;
                    stream.run(|queue| kernels::rope_and_cache(queue, step, qkv, frequencies))
                }
                Op::Attention { qkv, heads, kv_layer, scale, length, out } => {
                    let (step, qkv, out) = (paged(heads, kv_layer)?, operand(qkv)?, operand(out)?);
                    let length = length.map_or(0, |length| length.0);
                    stream.run(|queue| kernels::attention(queue, step, qkv, scale, length, out))
                }
                Op::Route { x, router, renormalise, .. } => {
                    let routes = self.routes.as_ref().expect(CHECKED);
                    routes.choose(launcher, rows, &buffers[x], &weights[router], renormalise)
                }
                Op::Experts { x, experts, scale, sum } => {
                    let routes = self.routes.as_mut().expect(CHECKED);
                    routes.follow(
                        launcher,
                        rows,
                        operand(x)?,
                        &weights[experts],
                        scale,
                        hidden(sum)?,
                    )
                }
                Op::Logits { .. } if outputs == 0 => Ok(()),
                Op::Logits { x, gains, epsilon, head, scale } => {
                    let (x, gains, head) = (hidden(x)?, vector(gains)?, &weights[head]);
                    let (vocabulary, width) = head.size();
                    let (out, logits) = (self.last_rows.start(), self.logits.start());
                    let weights = head.on(device)?.cast();
                    let product = native::Product {
                        x: out,
                        weights,
                        rows: outputs,
                        outputs: vocabulary,
                        inputs: width,
                    };
                    stream.run(|queue| {
                        kernels::norm_outputs(queue, table, spans, x, gains, epsilon, out, width)?;
                        native::gemm_f32(queue, product, scale, false, logits)
                    })?;
                    stream.copy(logits, self.host_logits.start(), outputs * vocabulary)?;
                    self.step.logits = outputs * vocabulary;
                    Ok(())
                }
                _ => Err(op.unsupported()),
            }
        }
    }
}
