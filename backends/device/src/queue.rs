//! The queue: how one lane gives work to a device.

use std::ops::Range;

use crate::slots::SlotQueue;
use crate::{Batch, Device, DeviceError, Draw, Drawn, Program, Result, RowBuffers, Weights};

/// Which of a queue's own buffers an upload fills.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// The token id of each row.
    Ids,
    /// The batch's [table](Batch::table).
    Table,
}

/// Runs one lane's work, in the order of the calls.
///
/// A step is [`begin`](Self::begin), the uploads, any number of [`run`](Self::run)s, and
/// [`finish`](Self::finish). A call may return before the device has done the work. Arguments that
/// don't fit each other give an error, never a stray access: a queue keeps a [`Step`](crate::Step),
/// which does the checking.
pub trait Queue<D: Device>: Send + 'static {
    /// Starts a step. If `beside` is set, the step is a read that runs while other requests decode,
    /// so the queue should leave part of the device free for the decode queue.
    fn begin(&mut self, batch: &Batch, beside: bool) -> Result<()>;

    /// Copies `words` into `target`, starting at index `at`, through the ring slot `slot`. The call
    /// first waits until the ring slot's previous copy is done. It fails if the words don't fit in
    /// the ring slot.
    fn upload(
        &mut self,
        slot: &mut D::Pinned,
        words: &[u32],
        target: Target,
        at: usize,
    ) -> Result<()>;

    /// Copies whole rows through a ring slot into `to`, starting at row `at`. It may be called in a
    /// step or between two.
    fn upload_rows(
        &mut self,
        slot: &mut D::Pinned,
        values: &[f32],
        to: &mut D::Hidden,
        at: usize,
    ) -> Result<()>;

    /// Waits for this queue's work, then copies whole rows of `from`, starting at row `at`, through
    /// a ring slot into `values`. Call it between steps. It doesn't hold up the other queues.
    fn download_rows(
        &mut self,
        slot: &mut D::Pinned,
        from: &D::Hidden,
        at: usize,
        values: &mut [f32],
    ) -> Result<()>;

    /// Uploads pixels through a ring slot, and sets `out = byte - 127.5`, which bf16 holds exactly.
    /// `bytes` has one byte for each number in the step's rows of `out`. Call it at most once in a
    /// step.
    fn upload_pixels(
        &mut self,
        slot: &mut D::Pinned,
        bytes: &[u8],
        out: &mut D::Operand,
    ) -> Result<()>;

    /// Copies `rows` of `from` into `to`, starting at row `at`.
    fn copy(
        &mut self,
        from: &D::Hidden,
        rows: Range<usize>,
        to: &mut D::Hidden,
        at: usize,
    ) -> Result<()>;

    /// Runs some `sections` of the program that the queue was opened for, on the step's rows.
    ///
    /// Every one of `buffers` must hold the step's rows. `cache` is needed only if those sections
    /// use the KV cache. The device sees all the operations at once, and may fuse them.
    fn run(
        &mut self,
        program: &Program,
        sections: Range<usize>,
        weights: &Weights<D>,
        buffers: &mut RowBuffers<D>,
        cache: Option<&D::Cache>,
    ) -> Result<()>;

    /// The queue's operations on an expert cache. Fails unless the queue was opened by
    /// [`slot_queue`](crate::slots::SlotDevice::slot_queue).
    fn slots(&mut self) -> Result<&mut dyn SlotQueue<D>> {
        Err(DeviceError::BadArguments("the queue was not opened for an expert cache".into()))
    }

    /// Starts any work that the queue is holding back, without waiting for it. The caller has
    /// queued all of the step's operations, and is about to spend time on something else.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    /// Chooses tokens from the step's [logits](crate::Op::Logits) on the device, and waits for
    /// them.
    ///
    /// `draws` and the result have an entry for each row of logits. A result is exactly what the
    /// host's [`Sampler`](laneway_core::Sampler) gives for that draw, which never has a hook. It is
    /// `None` for a row with no draw, and for any other row that the device leaves to the host.
    ///
    /// The default leaves every row, which suits a device whose logits the host can read at no
    /// cost.
    fn sample(&mut self, draws: &[Option<&Draw>]) -> Result<Vec<Option<Drawn>>> {
        Ok(vec![None; draws.len()])
    }

    /// Ends the step, and waits for all its work: this is the step's fence. Returns one row of
    /// logits for each span that wants an output, except for those that [`sample`](Self::sample)
    /// gave a result for. Returns nothing if no logits were computed.
    fn finish(&mut self) -> Result<&[f32]>;
}
