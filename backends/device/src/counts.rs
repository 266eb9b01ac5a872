//! Counters of how a device has issued its experts' matmuls.

use std::sync::Arc;

use parking_lot::Mutex;

/// Totals over all of a device's queues. An expert, or a group of experts, takes two matmuls: one
/// for gate and up, and one for down.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// The matmuls in which one GPU kernel multiplied, without padding, all the experts of a layer
    /// or all those of one `SlotQueue::run` call.
    pub grouped: u64,
    /// The `grouped` matmuls whose quantised weights were first converted to bf16 in a scratch
    /// buffer.
    pub through_scratch: u64,
    /// The batched matmul calls that succeeded. Each multiplies a group of experts.
    pub batches: u64,
    /// The batched calls that failed. Their experts then ran one by one.
    pub failed_batches: u64,
    /// The matmul calls that multiplied a single expert.
    pub singles: u64,
    /// How often experts ran one by one because the padding for batches didn't fit the buffers.
    pub no_room: u64,
    /// The rows that were routed to experts.
    pub routed_rows: u64,
    /// The rows of padding that were added so that all experts in a group have the same height.
    pub padding_rows: u64,
}

/// The counts that a device shares with its queues.
#[derive(Clone, Debug, Default)]
pub struct Tally(Arc<Mutex<Counts>>);

impl Tally {
    /// Reads or changes the counts.
    pub fn with<T>(&self, act: impl FnOnce(&mut Counts) -> T) -> T {
        act(&mut self.0.lock())
    }
}
