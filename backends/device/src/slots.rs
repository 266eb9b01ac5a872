//! What a device adds in order to run a model whose experts don't all fit in its memory.
//!
//! The experts stay in host memory. The expert cache is a slab of equal slots on the device, each
//! of which holds one expert; in this module, "slot" always means such an expert slot. The device
//! only copies and multiplies. The caller decides which expert lies where, and when it moves.
//!
//! Within one queue, the device keeps each slot's copies and uses in the order of the calls.
//! Between queues, the caller must keep order by two rules:
//!
//! - A queue may use a slot that another queue filled only after that other queue has called
//!   [`settle`](SlotQueue::settle), or has used the slot and called
//!   [`finish`](crate::Queue::finish).
//! - A queue may fill a slot only after every other queue that used the slot has called `finish`.

use std::ops::Range;
use std::sync::Arc;

use crate::{
    Bytes, Device, DeviceError, Dtype, ExpertShape, Lane, Program, Result, RowBuffers, Rows,
    Tensor, Workspace,
};

/// One layer's experts in a checkpoint. Several threads may load experts from it at once.
pub trait ExpertSource: Send + Sync {
    /// How many experts there are.
    fn count(&self) -> usize;

    /// The dtypes of an expert's gate, up and down matrices.
    fn dtypes(&self, expert: usize) -> [Dtype; 3];

    /// An expert's gate, up and down matrices. Unless they are in memory already, they are read
    /// into `buffer`, which grows to hold them.
    fn read<'a>(&'a self, expert: usize, buffer: &'a mut Vec<u8>) -> Result<[Tensor<'a>; 3]>;
}

/// The memory that [`SlotQueue::borrow`] takes from the expert cache: `fixed + rows * per_row`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RowRoom {
    /// The bytes for each row of a step.
    pub per_row: Bytes,
    /// The bytes that a step needs however many rows it has, on top of `per_row` for each.
    pub fixed: Bytes,
}

/// An expert, and the slot that holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placed {
    /// The expert's index in its layer.
    pub expert: u32,
    /// The slot's index in the slab.
    pub slot: u32,
}

/// The methods that size and allocate an expert cache. [`Device::slots`] returns this trait.
pub trait SlotDevice<D: Device> {
    /// The bytes that one expert takes in a slot, given the dtypes of its gate, up and down
    /// matrices. Any multiple of the result keeps the alignment that the device needs.
    fn slot_size(&self, shape: ExpertShape, dtypes: [Dtype; 3]) -> Bytes;

    /// The host memory that [`store`](Self::store) takes for an expert of `slot_size`.
    fn stored_size(&self, slot_size: Bytes) -> Bytes {
        slot_size
    }

    /// Roughly how many bytes of experts are copied from the host into slots in a second.
    fn link_rate(&self) -> f64;

    /// Whether queues for [`Lane::Decode`] can [run experts on the host](SlotQueue::run_on_host).
    fn runs_on_host(&self) -> bool {
        false
    }

    /// The memory that [`SlotQueue::borrow`] needs for the row buffers and routes of `program`.
    fn row_room(&self, program: &Program) -> RowRoom;

    /// Keeps one layer's experts where [`SlotQueue::fetch`] can copy them from.
    fn store(&self, shape: ExpertShape, source: Arc<dyn ExpertSource>) -> Result<D::Stored>;

    /// Allocates `slots` slots. `slot_size` is the largest [`slot_size`](Self::slot_size) of any
    /// expert in the model.
    fn slab(&self, slots: u32, slot_size: Bytes) -> Result<D::Slab>;

    /// Opens a queue like [`Device::queue`], which also has [`slots`](crate::Queue::slots) and a
    /// link: a separate channel on which experts are copied while the queue computes.
    ///
    /// A queue for [`Lane::Read`] gets no scratch memory for routes. It must
    /// [borrow](SlotQueue::borrow) that memory before it routes any rows.
    fn slot_queue(&self, lane: Lane, program: &Program, workspace: &Workspace) -> Result<D::Queue>;
}

/// A queue's operations on an expert cache. [`Queue::slots`](crate::Queue::slots) returns this
/// trait.
///
/// They take the place of [`Op::Experts`](crate::Op::Experts). After a section that ends with
/// [`Op::Route`](crate::Op::Route), [`run`](Self::run) each expert that has rows exactly once, and
/// then [`combine`](Self::combine). A window is the set of experts in one call of `run`; any
/// windows in any order give the same sums, to the bit on a device that promises the same answer.
///
/// A `layer` here counts only the program's [expert layers](Program::expert_layers).
pub trait SlotQueue<D: Device> {
    /// Borrows `slots` from the expert cache as memory for a step of up to `rows` rows. The
    /// program's row buffers, which are returned, and the queue's scratch memory are placed there.
    /// The slots must be [large enough](SlotDevice::row_room). Call it between steps.
    ///
    /// The call allocates no device memory, clears what must be zero, and ends any earlier loan.
    /// Under this module's rules for ordering queues, it counts as a use of the slots.
    fn borrow(&mut self, slab: &D::Slab, slots: Range<u32>, rows: Rows) -> Result<RowBuffers<D>>;

    /// Gives up the borrowed scratch memory, between steps. The slots can hold experts again once
    /// the borrowed row buffers are dropped too. Neither this call nor that drop waits for another
    /// queue.
    fn repay(&mut self);

    /// Starts to copy an expert into a slot, on the queue's link, in a step or between two.
    ///
    /// Only a use of that slot waits for the copy. Other operations and the step's fence don't.
    fn fetch(&mut self, stored: &D::Stored, slab: &D::Slab, placed: Placed) -> Result<()>;

    /// Copies an expert from one slot to another. This counts as a use of both slots.
    fn relocate(&mut self, slab: &D::Slab, from: u32, to: u32) -> Result<()>;

    /// Waits until every fetch and relocation that this queue has started is done.
    fn settle(&mut self) -> Result<()>;

    /// Counts how many of the rows that were just routed go to each expert, and keeps those counts
    /// as the *tally* of `layer`. It doesn't wait for the device.
    fn tally(&mut self, layer: usize) -> Result<()>;

    /// Returns each layer's latest tally (the number of rows routed to each expert), one layer
    /// after another. It waits for the queue's operations, but not for the uploads that `fetch`
    /// started. It may be called in a step or after it.
    fn tallies(&mut self) -> Result<&[u32]>;

    /// Computes `gated(x) · Downᵀ` for each route to an expert of `window`, and keeps the results
    /// for `combine`. The window may include experts that have no rows.
    fn run(
        &mut self,
        x: &D::Operand,
        stored: &D::Stored,
        slab: &D::Slab,
        window: &[Placed],
    ) -> Result<()>;

    /// Counts each expert's rows as [`tally`](Self::tally) does, and also starts to copy `x` and
    /// its routes to the host, ready for [`run_on_host`](Self::run_on_host).
    fn offer(&mut self, _layer: usize, _x: &D::Operand) -> Result<()> {
        Err(no_host())
    }

    /// Like [`run`](Self::run), but the host's cores multiply by the `experts` where they are
    /// stored.
    ///
    /// Call [`offer`](Self::offer) and then [`tallies`](Self::tallies) first, and call this at most
    /// once for each offer. It returns when the host is done, and the device keeps working
    /// meanwhile. The host's results differ from the device's in their rounding.
    fn run_on_host(&mut self, _stored: &D::Stored, _experts: &[u32]) -> Result<()> {
        Err(no_host())
    }

    /// `sum += scale * Σ weight * result` over each row's routes, in a fixed order.
    fn combine(&mut self, scale: f32, sum: &mut D::Hidden) -> Result<()>;
}

fn no_host() -> DeviceError {
    DeviceError::Unsupported("this device runs no experts on the host's cores".into())
}
