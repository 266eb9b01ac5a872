//! What a device adds to run a model whose experts don't all fit.
//!
//! The experts stay in host memory, and a slab of equal slots holds some of them. The device only
//! copies and multiplies: which expert lies where, and when it moves, is the caller's plan.
//!
//! Within one queue, the device keeps each slot's copies and uses in the order of the calls.
//! Between queues the caller does: a queue may use a slot that another has filled once that one has
//! [settled](SlotQueue::settle), or has used it and [finished](crate::Queue::finish), and may fill
//! a slot once every other queue that used it has finished.

use std::ops::Range;
use std::sync::Arc;

use crate::{Bytes, Device, DeviceError, Dtype, Lane, Result, Rows, Shape, Tensor, Workspace};

/// One layer's experts, where a checkpoint keeps them. Several threads may read at once.
pub trait ExpertSource: Send + Sync {
    /// How many there are.
    fn count(&self) -> usize;

    /// The dtypes of one's gate, up and down matrices.
    fn dtypes(&self, expert: usize) -> [Dtype; 3];

    /// Reads those three matrices into `buffer`, which grows to hold them.
    fn read<'a>(&self, expert: usize, buffer: &'a mut Vec<u8>) -> Result<[Tensor<'a>; 3]>;
}

/// The room that a borrowing queue's buffers take: `fixed + rows * per_row`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RowRoom {
    /// For each row of a step.
    pub per_row: Bytes,
    /// For a step of any height.
    pub fixed: Bytes,
}

/// The buffers that a step's rows pass through.
pub struct RowBuffers<D: Device> {
    /// The residual stream.
    pub hidden: D::Hidden,
    /// As wide as `hidden`.
    pub normed: D::Operand,
    /// For queries, keys and values.
    pub qkv: D::Operand,
    /// For attention's result.
    pub attended: D::Operand,
}

impl<D: Device> RowBuffers<D> {
    /// Allocates them, for a queue that doesn't [borrow](SlotQueue::borrow).
    pub fn new(device: &D, shape: &Shape, rows: Rows) -> Result<Self> {
        Ok(Self {
            hidden: device.hidden(rows, shape.width)?,
            normed: device.operand(rows, shape.width)?,
            qkv: device.operand(rows, shape.heads.qkv_width())?,
            attended: device.operand(rows, shape.heads.query_width())?,
        })
    }
}

/// An expert, and the slot that holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placed {
    /// Its id in the layer.
    pub expert: u32,
    /// Its slot in the slab.
    pub slot: u32,
}

/// The allocations of an expert cache. [`Device::slots`] gives them.
pub trait SlotDevice<D: Device> {
    /// The room that one expert of `shape` takes in a slot, given its gate's, up's and down's
    /// dtypes. Any multiple of it keeps the alignment that the device needs.
    fn slot_size(&self, shape: &Shape, dtypes: [Dtype; 3]) -> Bytes;

    /// The host memory that [`store`](Self::store) takes for an expert of `slot_size`.
    fn stored_size(&self, slot_size: Bytes) -> Bytes {
        slot_size
    }

    /// Roughly how many bytes of experts reach their slots in a second.
    fn link_rate(&self) -> f64;

    /// Whether its queues for [`Lane::Decode`] can [run experts on the host](SlotQueue::run_on_host).
    fn runs_on_host(&self) -> bool {
        false
    }

    /// What [`SlotQueue::borrow`] takes for a model of `shape`.
    fn row_room(&self, shape: &Shape) -> RowRoom;

    /// Keeps one layer's experts where [`SlotQueue::fetch`] can copy them from.
    fn store(&self, shape: &Shape, source: Arc<dyn ExpertSource>) -> Result<D::Stored>;

    /// Allocates `slots` slots, each of the largest [`slot_size`](Self::slot_size) in the model.
    fn slab(&self, slots: u32, slot_size: Bytes) -> Result<D::Slab>;

    /// As [`Device::queue`], for a queue with a link of its own and [`slots`](crate::Queue::slots).
    ///
    /// One for [`Lane::Read`] has no large scratch memory for its rows, and must
    /// [borrow](SlotQueue::borrow) before it routes them.
    fn slot_queue(&self, lane: Lane, shape: &Shape, workspace: &Workspace) -> Result<D::Queue>;
}

/// The operations on a slab. [`Queue::slots`](crate::Queue::slots) gives them.
///
/// After [`route`](crate::Queue::route), [`run`](Self::run) each expert that has rows once, in any
/// windows and any order, and then [`combine`](Self::combine). The sums are those of
/// [`experts`](crate::Queue::experts), to the bit where the device gives the same answer.
pub trait SlotQueue<D: Device> {
    /// Between steps, lays buffers of `rows` rows over `slots`, which must have their
    /// [room](SlotDevice::row_room), and its own scratch memory beside them. It allocates nothing,
    /// clears what must be zero, and ends any earlier loan. This is a use of the slots.
    fn borrow(&mut self, slab: &D::Slab, slots: Range<u32>, rows: Rows) -> Result<RowBuffers<D>>;

    /// Between steps, gives up its borrowed scratch memory. The slots can hold experts again once
    /// the buffers are dropped too. Neither waits for any other queue.
    fn repay(&mut self);

    /// Starts to copy an expert into a slot, on the queue's link, in a step or between two.
    ///
    /// Only a use of that slot waits for it: the other operations and the step's fence don't.
    fn fetch(&mut self, stored: &D::Stored, slab: &D::Slab, placed: Placed) -> Result<()>;

    /// Copies an expert from one slot to another, which is a use of both.
    fn relocate(&mut self, slab: &D::Slab, from: u32, to: u32) -> Result<()>;

    /// Waits for every fetch and relocation so far.
    fn settle(&mut self) -> Result<()>;

    /// Notes how many of the rows just routed go to each expert, as those of `layer`. It doesn't
    /// wait.
    fn tally(&mut self, layer: usize) -> Result<()>;

    /// Waits for the queue's operations, in a step or after it, but not for its link. Returns the
    /// last tally of each layer, one layer after another.
    fn tallies(&mut self) -> Result<&[u32]>;

    /// Computes `gated(x) · Downᵀ` for each route to an expert of `window`, and keeps the results.
    /// The window may hold experts without rows.
    fn run(
        &mut self,
        x: &D::Operand,
        stored: &D::Stored,
        slab: &D::Slab,
        window: &[Placed],
    ) -> Result<()>;

    /// As [`tally`](Self::tally), and also starts `x` and its routes on their way to the host.
    fn offer(&mut self, _layer: usize, _x: &D::Operand) -> Result<()> {
        Err(no_host())
    }

    /// As [`run`](Self::run), but the host's cores compute, from where the `experts` are stored.
    ///
    /// It can follow each [`offer`](Self::offer) once, after [`tallies`](Self::tallies). It returns
    /// when the host is done, and the device goes on meanwhile. The sums differ in their rounding.
    fn run_on_host(&mut self, _stored: &D::Stored, _experts: &[u32]) -> Result<()> {
        Err(no_host())
    }

    /// `sum += scale * Σ weight * result` over each row's routes, in a fixed order.
    fn combine(&mut self, scale: f32, sum: &mut D::Hidden) -> Result<()>;
}

fn no_host() -> DeviceError {
    DeviceError::Unsupported("this device runs no experts on the host's cores".into())
}
