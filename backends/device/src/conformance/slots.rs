//! An expert cache gives the sums of resident experts, through as few slots as can be.

use std::array;
use std::sync::Arc;

use super::outcome::{Fault, Verdict, require};
use super::reference::{self, Table};
use super::rig::{self, ROWS, Rig};
use super::weights::Weights;
use crate::slots::{ExpertSource, Placed, RowBuffers};
use crate::{Device, DeviceError, Dtype, Lane, Queue, Result, Rows, Tensor};

/// Windows are fetched into the first two slots, and may be moved on to the next two.
const WINDOW: u32 = 2;
const RING: u32 = 2 * WINDOW;

struct Source(Vec<[Weights; 3]>);

impl ExpertSource for Source {
    fn count(&self) -> usize {
        self.0.len()
    }

    fn dtypes(&self, expert: usize) -> [Dtype; 3] {
        self.0[expert].each_ref().map(|weights| weights.tensor().dtype())
    }

    fn read<'a>(&self, expert: usize, buffer: &'a mut Vec<u8>) -> Result<[Tensor<'a>; 3]> {
        let tensors = self.0[expert].each_ref().map(Weights::tensor);
        *buffer = tensors.map(|tensor| tensor.bytes()).concat();
        let mut rest = &buffer[..];
        let [gate, up, down] = array::from_fn(|at| {
            let like = tensors[at];
            let bytes;
            (bytes, rest) = rest.split_at(like.bytes().len());
            Tensor::new(like.dtype(), like.rows(), like.columns(), bytes)
        });
        Ok([gate?, up?, down?])
    }
}

/// One layer, both resident and stored.
struct Layer<D: Device> {
    count: u32,
    gains: D::Vector,
    router: D::Matrix,
    resident: D::Experts,
    stored: D::Stored,
    slab: D::Slab,
}

pub fn check<D: Device>(rig: &mut Rig<D>) -> Verdict {
    let (device, shape) = (rig.device, rig.shape);
    let moot = |why: &str| Fault::Moot(why.into());
    let cache = device.slots().ok_or_else(|| moot("the device has no expert cache"))?;
    let count = shape.experts.ok_or_else(|| moot("the device took no shape with experts"))?.count;
    rig.dtypes.truncate(1);
    let (resident, weights) = rig.experts(count)?;
    let source = Arc::new(Source(weights));
    let (size, room) = (cache.slot_size(&shape, source.dtypes(0)), cache.row_room(&shape));
    let slots = RING + (room.fixed.0 + ROWS as u64 * room.per_row.0).div_ceil(size.0) as u32;
    let layer = Layer::<D> {
        count: count as u32,
        gains: rig.vector(shape.width, 1.0)?.0,
        router: rig.matrix(count, shape.width)?,
        resident,
        stored: cache.store(&shape, source)?,
        slab: cache.slab(slots, size)?,
    };
    let (mut hidden, mut normed) = (rig.hidden(shape.width)?.0, rig.blank_operand(shape.width)?);

    for (lane, rows) in [(Lane::Decode, 3), (Lane::Read, 70)] {
        let numbers = rig.dice.numbers(rows * shape.width, 1.0);
        rig.queue.write(&mut hidden, &numbers)?;
        rig.begin(&[rig.part(rows)])?;
        layer.route(&mut rig.queue, &hidden, &mut normed)?;
        rig.queue.experts(&normed, &layer.resident, 16.0, &mut hidden)?;
        rig.queue.finish()?;
        let wanted = rig.read(&hidden, shape.width)?[..rows].to_vec();

        let mut queue = cache.slot_queue(lane, &shape, &rig.workspace)?;
        let allocations = device.allocations();
        let found = if lane == Lane::Read {
            // What the slots held must not show in the buffers, however late it arrives.
            (RING..slots).try_for_each(|slot| layer.fetch(&mut queue, 0, slot))?;
            let RowBuffers { mut hidden, mut normed, .. } =
                queue.slots()?.borrow(&layer.slab, RING..slots, Rows::of(ROWS))?;
            layer.run(rig, (&mut queue, lane), &numbers, &mut hidden, &mut normed)?
        } else {
            layer.run(rig, (&mut queue, lane), &numbers, &mut hidden, &mut normed)?
        };
        require(device.allocations() == allocations, || "an expert cache's step allocated".into())?;
        rig.judge("`run` and `combine`", &found, &wanted, 4.0)?;
        let on_host = lane == Lane::Decode && cache.runs_on_host();
        let same = !device.info().same_answer || on_host || found[..rows] == wanted;
        require(same, || format!("experts in slots changed some bits on the {lane:?} lane"))?;

        queue.slots()?.repay();
        refused("a slot past the slab", layer.fetch(&mut queue, 0, slots))?;
        refused("an expert past the layer", layer.fetch(&mut queue, layer.count, 0))?;
        refused("a move past the slab", queue.slots()?.relocate(&layer.slab, 0, slots))?;
        refused("a loan of no slots", queue.slots()?.borrow(&layer.slab, 0..0, Rows(1)).map(drop))?;
        refused("`combine` outside a step", queue.slots()?.combine(1.0, &mut hidden))?;
    }
    Ok(())
}

impl<D: Device> Layer<D> {
    fn route(&self, queue: &mut D::Queue, x: &D::Hidden, normed: &mut D::Operand) -> Result<()> {
        queue.norm(x, &self.gains, 1e-5, normed)?;
        queue.route(normed, &self.router)
    }

    fn fetch(&self, queue: &mut D::Queue, expert: u32, slot: u32) -> Result<()> {
        queue.slots()?.fetch(&self.stored, &self.slab, Placed { expert, slot })
    }

    /// Takes `numbers` through the stored experts, last first. Only the device orders the work.
    fn run(
        &self,
        rig: &mut Rig<D>,
        (queue, lane): (&mut D::Queue, Lane),
        numbers: &[f32],
        hidden: &mut D::Hidden,
        normed: &mut D::Operand,
    ) -> Verdict<Table> {
        let rows = numbers.len() / rig.shape.width;
        queue.write(hidden, numbers)?;
        let parts = [rig.part(rows)];
        rig::begin::<D>(queue, &mut rig.slot, &parts, false)?;
        self.route(queue, hidden, normed)?;
        let on_host =
            lane == Lane::Decode && rig.device.slots().is_some_and(|it| it.runs_on_host());
        match on_host {
            true => queue.slots()?.offer(1, normed)?,
            false => queue.slots()?.tally(1)?,
        }

        let (hosted, experts): (Vec<u32>, Vec<u32>) =
            (0..self.count).rev().partition(|expert| on_host && expert % 2 == 1);
        let windows = experts.chunks(WINDOW as usize);
        let half = windows.len() / 2;
        for (index, experts) in windows.enumerate() {
            // A device may run windows differently once the host knows their rows.
            if index == half {
                let tally = &queue.slots()?.tallies()?[self.count as usize..];
                let routes = rig.shape.experts.map_or(0, |experts| rows * experts.per_row);
                let found = tally.iter().sum::<u32>() as usize;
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
            queue.slots()?.run(normed, &self.stored, &self.slab, &window)?;
        }
        if on_host {
            queue.slots()?.run_on_host(&self.stored, &hosted)?;
            refused("a second run on the host", queue.slots()?.run_on_host(&self.stored, &hosted))?;
        }
        // A link that runs ahead must not overwrite an expert before its use.
        self.fetch(queue, self.count - 1, 0)?;
        queue.slots()?.settle()?;
        queue.slots()?.combine(16.0, hidden)?;
        queue.finish()?;
        Ok(reference::table(&queue.read(hidden)?, rig.shape.width))
    }
}

fn refused(what: &str, outcome: Result<()>) -> Verdict {
    require(matches!(outcome, Err(DeviceError::BadArguments(_))), || {
        format!("{what} gave {outcome:?}, not an error about its arguments")
    })
}
