//! The operations of a forward pass.

use std::ops::Range;

use crate::slots::SlotQueue;
use crate::{Batch, Device, DeviceError, Draw, Drawn, Result, Tokens};

/// Which of a queue's own buffers an upload fills.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// The token id of each row.
    Ids,
    /// The batch's [table](Batch::table).
    Table,
}

/// What [`Queue::bias`] does to each number last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    /// Nothing.
    Identity,
    /// `x / 2 * (1 + tanh(sqrt(2 / π) * (x + 0.044715 x³)))`.
    Gelu,
}

/// Runs one lane's operations, in order.
///
/// A step is [`begin`](Self::begin), the uploads, the operations, and [`finish`](Self::finish).
/// An operation works on the first `batch.rows()` rows of its buffers, and may return before the
/// device has run it. Arguments that don't fit each other give an error, never a stray access.
pub trait Queue<D: Device>: Send + 'static {
    /// Starts a step. A read that runs `beside` streams leaves part of the device to their queue.
    fn begin(&mut self, batch: &Batch, beside: bool) -> Result<()>;

    /// Copies `words` through `slot` to word `at` of `target`, once the slot's last copy is done.
    /// Fails if they don't fit the slot.
    fn upload(
        &mut self,
        slot: &mut D::Pinned,
        words: &[u32],
        target: Target,
        at: usize,
    ) -> Result<()>;

    /// Copies whole rows through `slot` into `to`, starting at row `at`, as [`upload`](Self::upload)
    /// copies words.
    fn upload_rows(
        &mut self,
        slot: &mut D::Pinned,
        values: &[f32],
        to: &mut D::Hidden,
        at: usize,
    ) -> Result<()>;

    /// Waits for the queue, then fills `values` through `slot` with whole rows of `from`, starting
    /// at row `at`. It is called between steps, and leaves the other queues running.
    fn download_rows(
        &mut self,
        slot: &mut D::Pinned,
        from: &D::Hidden,
        at: usize,
        values: &mut [f32],
    ) -> Result<()>;

    /// Copies one byte for each number of the step's rows through `slot`, and sets
    /// `out = byte - 127.5`, which bf16 holds exactly. A step does so at most once.
    fn upload_pixels(
        &mut self,
        slot: &mut D::Pinned,
        bytes: &[u8],
        out: &mut D::Operand,
    ) -> Result<()>;

    /// `out[row] = scale * table[id of row]`.
    fn embed(&mut self, table: &D::Matrix, scale: f32, out: &mut D::Hidden) -> Result<()>;

    /// Copies `rows` of `from` into `to`, starting at row `at`.
    fn copy(
        &mut self,
        from: &D::Hidden,
        rows: Range<usize>,
        to: &mut D::Hidden,
        at: usize,
    ) -> Result<()>;

    /// `out = gains * x / sqrt(mean(x²) + epsilon)`, row by row.
    fn norm(
        &mut self,
        x: &D::Hidden,
        gains: &D::Vector,
        epsilon: f32,
        out: &mut D::Operand,
    ) -> Result<()>;

    /// `out = gains * (x - mean(x)) / sqrt(variance(x) + epsilon) + bias`, row by row.
    fn layer_norm(
        &mut self,
        x: &D::Hidden,
        gains: &D::Vector,
        bias: &D::Vector,
        epsilon: f32,
        out: &mut D::Operand,
    ) -> Result<()>;

    /// [Norms](Self::norm) each query head and each key head of `qkv` by itself, in place. Both
    /// lists of gains are as long as a head.
    fn norm_heads(
        &mut self,
        qkv: &mut D::Operand,
        query_gains: &D::Vector,
        key_gains: &D::Vector,
        epsilon: f32,
    ) -> Result<()>;

    /// `out = x · Wᵀ`.
    fn matmul(&mut self, x: &D::Operand, weights: &D::Matrix, out: &mut D::Operand) -> Result<()>;

    /// `sum += scale * x · Wᵀ`.
    fn matmul_add(
        &mut self,
        x: &D::Operand,
        weights: &D::Matrix,
        scale: f32,
        sum: &mut D::Hidden,
    ) -> Result<()>;

    /// `x = activation(x + bias)`, row by row.
    fn bias(&mut self, x: &mut D::Operand, bias: &D::Vector, activation: Activation) -> Result<()>;

    /// `sum += bias`, row by row.
    fn bias_add(&mut self, bias: &D::Vector, sum: &mut D::Hidden) -> Result<()>;

    /// `out = silu(x · Gateᵀ) * (x · Upᵀ)`.
    fn gated(&mut self, x: &D::Operand, weights: &D::Gated, out: &mut D::Operand) -> Result<()>;

    /// Rotates the queries of `qkv` in place, and writes its rotated keys and its values to the
    /// cache. Numbers `i` and `i + size / 2` of a head turn by the f32 product of the row's
    /// position and `frequencies[i]`.
    fn rope_and_cache(
        &mut self,
        qkv: &mut D::Operand,
        frequencies: &D::Vector,
        cache: &D::Cache,
        layer: usize,
    ) -> Result<()>;

    /// Attends from each row's queries in `qkv` to its request's cache, up to and including the
    /// row's own position. Scores are multiplied by `scale` before the softmax.
    fn attention(
        &mut self,
        qkv: &D::Operand,
        cache: &D::Cache,
        layer: usize,
        scale: f32,
        out: &mut D::Operand,
    ) -> Result<()>;

    /// As [`attention`](Self::attention), but every row attends to the first `length` positions of
    /// its request, whatever its own. Each span's page list must reach that far.
    fn full_attention(
        &mut self,
        qkv: &D::Operand,
        cache: &D::Cache,
        layer: usize,
        scale: f32,
        length: Tokens,
        out: &mut D::Operand,
    ) -> Result<()>;

    /// Routes each row to the experts with the highest `x · Routerᵀ`, the lower index on a tie,
    /// weighted by the softmax over those alone. The queue keeps the routes for
    /// [`experts`](Self::experts).
    fn route(&mut self, x: &D::Operand, router: &D::Matrix) -> Result<()>;

    /// `sum += scale * Σ weight * gated(x) · Downᵀ` over each row's routes, in a fixed order.
    fn experts(
        &mut self,
        x: &D::Operand,
        experts: &D::Experts,
        scale: f32,
        sum: &mut D::Hidden,
    ) -> Result<()>;

    /// Its operations on an expert cache, if it is a
    /// [`slot_queue`](crate::slots::SlotDevice::slot_queue).
    fn slots(&mut self) -> Result<&mut dyn SlotQueue<D>> {
        Err(DeviceError::BadArguments("the queue was not opened for an expert cache".into()))
    }

    /// For each span with an output, [norms](Self::norm) its last row and computes
    /// `scale * row · Headᵀ` in f32. [`finish`](Self::finish) returns the results.
    fn logits(
        &mut self,
        x: &D::Hidden,
        gains: &D::Vector,
        epsilon: f32,
        head: &D::Matrix,
        scale: f32,
    ) -> Result<()>;

    /// Waits for the step's [`logits`](Self::logits), and returns a token for each row in their
    /// place: [`finish`](Self::finish) then returns nothing. There is one of `draws` for each row.
    ///
    /// It may instead return `None` and leave the logits to `finish`. By default it does, which suits
    /// a device whose logits are as quickly read on the host.
    fn sample(&mut self, draws: &[Draw]) -> Result<Option<&[Drawn]>> {
        let _ = draws;
        Ok(None)
    }

    /// The step's fence: waits for all its operations. Returns one row of logits for each output,
    /// or nothing if [`logits`](Self::logits) was not called.
    fn finish(&mut self) -> Result<&[f32]>;

    /// For tests: waits for the queue, then overwrites the first rows of `x` with `values`.
    fn write(&mut self, x: &mut D::Hidden, values: &[f32]) -> Result<()>;

    /// Waits for the queue, then returns all of `x`. It leaves the other queues running.
    fn read(&mut self, x: &D::Hidden) -> Result<Vec<f32>>;

    /// For tests: waits for the queue, then returns all of `x`.
    fn read_operand(&mut self, x: &D::Operand) -> Result<Vec<f32>>;
}
