//! Checks that experts which pass through a very small expert cache give the same sums as experts
//! that stay on the device.

use std::rc::Rc;
use std::sync::Arc;

use super::case::{Case, SpanSpec};
use super::experts;
use super::harness::{Harness, ROWS};
use super::outcome::{Fault, Verdict, require};
use super::refusals::refused;
use super::seeded::Matrix;
use crate::slots::{ExpertSource, Placed, SlotDevice};
use crate::{
    Device, Dtype, ExpertShape, HiddenId, Lane, Op, OperandId, Queue, Result, Rows, Tensor,
};

/// How many experts go in one call of `SlotQueue::run`.
const WINDOW: u32 = 2;
/// How many expert slots hold experts. A window is fetched into the first half of them, and some
/// windows are then relocated to the second half. A read borrows the slots after these.
const RING: u32 = 2 * WINDOW;

/// The numbers of the program's two sections. Both normalise and route the rows. `RESIDENT` also
/// runs experts that stay on the device, and `CACHED` leaves them to the expert cache.
const RESIDENT: usize = 0;
const CACHED: usize = 1;

struct Source(Vec<[Matrix; 3]>);

impl ExpertSource for Source {
    fn count(&self) -> usize {
        self.0.len()
    }

    fn dtypes(&self, expert: usize) -> [Dtype; 3] {
        self.0[expert].each_ref().map(|matrix| matrix.tensor().dtype())
    }

    /// Reads through `buffer`, as a checkpoint does, to catch a device that keeps a pointer into
    /// it.
    fn read<'a>(&self, expert: usize, buffer: &'a mut Vec<u8>) -> Result<[Tensor<'a>; 3]> {
        let tensors = self.0[expert].each_ref().map(Matrix::tensor);
        *buffer = tensors.map(|tensor| tensor.bytes()).concat();
        let mut rest = &buffer[..];
        let [gate, up, down] = tensors.map(|like| {
            let bytes = rest.split_off(..like.bytes().len()).unwrap_or_default();
            Tensor::new(like.dtype(), like.rows(), like.columns(), bytes)
        });
        Ok([gate?, up?, down?])
    }
}

/// One layer's experts behind a cache, and the buffers that they read and write.
struct Layer<D: Device> {
    shape: ExpertShape,
    x: OperandId,
    sum: HiddenId,
    stored: D::Stored,
    slab: D::Slab,
}

fn slot_device<D: Device>(device: &D) -> Verdict<&dyn SlotDevice<D>> {
    device.slots().ok_or_else(|| Fault::Skipped("the device has no expert cache".into()))
}

pub fn check<D: Device>(harness: &mut Harness<D>) -> Verdict {
    slot_device(harness.device)?;
    let shape @ ExpertShape { count, width, .. } = experts::shape(harness)?;
    harness.dtypes.truncate(1);
    let ((sum, numbers), (x, _)) = (harness.hidden(width), harness.operand(0, width));
    let ((gains, _), (router, _)) = (harness.vector(width, 1.0), harness.matrix(count, width));
    let (experts, weights) = harness.experts(shape);
    let norm = Op::Norm { x: sum, gains, epsilon: 1e-5, out: x };
    let route = Op::Route { x, router, shape, renormalise: true };
    harness.builder.section([norm, route, Op::Experts { x, experts, scale: 16.0, sum }]);
    harness.builder.section([norm, route]);
    let loaded = harness.load()?.loaded;

    let source = Source(weights.into_iter().map(|it| it.map(Rc::unwrap_or_clone)).collect());
    let cache = slot_device(harness.device)?;
    let (size, room) = (cache.slot_size(shape, source.dtypes(0)), cache.row_room(&loaded.program));
    let slots = RING + (room.fixed.0 + ROWS as u64 * room.per_row.0).div_ceil(size.0) as u32;
    let (stored, slab) = (cache.store(shape, Arc::new(source))?, cache.slab(slots, size)?);
    let layer = Layer::<D> { shape, x, sum, stored, slab };

    for (lane, rows) in [(Lane::Decode, 3), (Lane::Read, 70)] {
        let (mut case, span) = (harness.open(&loaded, Lane::Read)?, harness.span(rows));
        case.step(std::slice::from_ref(&span), RESIDENT)?;
        let wanted = case.read(sum)?[..rows].to_vec();

        let (device, cache) = (&*harness.device, slot_device(harness.device)?);
        case.queue = cache.slot_queue(lane, &loaded.program, &harness.workspace)?;
        let allocations = device.allocations();
        let own_buffers = if lane == Lane::Read {
            // Start fetches into the slots that are about to be borrowed. Their bytes must not show
            // in the borrowed buffers, however late the copies finish.
            (RING..slots).try_for_each(|slot| layer.fetch(&mut case.queue, 0, slot))?;
            let lent = case.queue.slots()?.borrow(&layer.slab, RING..slots, Rows::of(ROWS))?;
            Some(std::mem::replace(&mut case.buffers, lent))
        } else {
            None
        };
        let on_host = lane == Lane::Decode && cache.runs_on_host();
        case.write(sum, &numbers[..rows])?;
        layer.run(&mut case, span, on_host)?;
        let found = case.read(sum)?;
        require(device.allocations() == allocations, || "an expert cache's step allocated".into())?;
        harness.judge("`run` and `combine`", &found, &wanted, 4.0)?;
        let same = !device.info().same_answer || on_host || found[..rows] == wanted;
        require(same, || format!("experts in slots changed some bits on the {lane:?} lane"))?;

        if let Some(buffers) = own_buffers {
            case.buffers = buffers;
        }
        let Case { queue, buffers, .. } = &mut case;
        queue.slots()?.repay();
        refused("a slot past the slab", layer.fetch(queue, 0, slots))?;
        refused("an expert past the layer", layer.fetch(queue, count as u32, 0))?;
        refused("a move past the slab", queue.slots()?.relocate(&layer.slab, 0, slots))?;
        refused("a loan of no slots", queue.slots()?.borrow(&layer.slab, 0..0, Rows(1)))?;
        refused("`combine` outside a step", queue.slots()?.combine(1.0, &mut buffers[sum]))?;
    }
    Ok(())
}

impl<D: Device> Layer<D> {
    fn fetch(&self, queue: &mut D::Queue, expert: u32, slot: u32) -> Result<()> {
        queue.slots()?.fetch(&self.stored, &self.slab, Placed { expert, slot })
    }

    /// Runs a step whose experts come through the expert cache, last expert first. The host doesn't
    /// wait between a fetch and its use, so the device alone must keep them in order.
    fn run(&self, case: &mut Case<D>, span: SpanSpec, on_host: bool) -> Verdict {
        let (count, routes) = (self.shape.count as u32, span.rows * self.shape.per_row);
        case.begin(&[span], &[])?;
        case.run(CACHED..CACHED + 1)?;
        let (queue, x) = (&mut case.queue, &case.buffers[self.x]);
        match on_host {
            true => queue.slots()?.offer(CACHED, x)?,
            false => queue.slots()?.tally(CACHED)?,
        }

        let (hosted, experts): (Vec<u32>, Vec<u32>) =
            (0..count).rev().partition(|expert| on_host && expert % 2 == 1);
        let windows = experts.chunks(WINDOW as usize);
        let half = windows.len() / 2;
        for (index, experts) in windows.enumerate() {
            // A device may run experts differently once the host knows how many rows each has.
            // Reading the tallies halfway through tests both ways.
            if index == half {
                let found =
                    queue.slots()?.tallies()?[count as usize..].iter().sum::<u32>() as usize;
                require(found == routes, || format!("the tally has {found} of {routes} routes"))?;
            }
            let mut window = Vec::new();
            for (slot, &expert) in (0..).zip(experts) {
                self.fetch(queue, expert, slot)?;
                let to = if index % 3 == 2 { slot + WINDOW } else { slot };
                if to != slot {
                    queue.slots()?.relocate(&self.slab, slot, to)?;
                }
                window.push(Placed { expert, slot: to });
            }
            queue.slots()?.run(x, &self.stored, &self.slab, &window)?;
        }
        if on_host {
            queue.slots()?.run_on_host(&self.stored, &hosted)?;
            refused("a second run on the host", queue.slots()?.run_on_host(&self.stored, &hosted))?;
        }
        // This fetch reuses slot 0. Even if copies run ahead of the matmuls, it must not overwrite
        // an expert that an earlier call has yet to use.
        self.fetch(queue, count - 1, 0)?;
        queue.slots()?.settle()?;
        queue.slots()?.combine(16.0, &mut case.buffers[self.sum])?;
        Ok(queue.finish().map(drop)?)
    }
}
