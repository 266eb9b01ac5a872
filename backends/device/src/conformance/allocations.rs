//! Allocations that no machine can make.

use super::outcome::{Fault, Verdict, require};
use super::products;
use super::rig::Rig;
use crate::{Bytes, Device, DeviceError, Lane, Pages, Result, Rows, Shape, Workspace};

pub fn check<D: Device>(rig: &mut Rig<D>) -> Verdict {
    let (device, shape, before) = (rig.device, rig.shape, rig.device.allocations());
    // The first is more than any address space holds, and the second overflows.
    for (rows, width) in [(Rows(1 << 31), 1 << 25), (Rows::MAX, usize::MAX)] {
        failed("huge hidden states", device.hidden(rows, width))?;
        failed("huge operands", device.operand(rows, width))?;
    }
    failed("a huge cache", device.cache(&Shape { layers: 1 << 24, ..shape }, Pages::MAX))?;
    require(device.allocations() == before, || "a failed allocation was counted".into())?;

    let workspace = Workspace { table_words: 1 << 56, ..rig.workspace };
    failed("a huge queue", device.queue(Lane::Read, &shape, &workspace))?;
    // A device that shares the host's memory needs none for a slot.
    if let Err(error) = device.pinned(Bytes::MAX) {
        failed::<()>("a huge slot", Err(error))?;
    }
    // The device goes on, with old queues and with new ones.
    rig.step(7, products::matmul)?;
    Rig::new(device, &shape)?.step(7, products::matmul)
}

fn failed<T>(what: &str, outcome: Result<T>) -> Verdict {
    match outcome {
        Err(DeviceError::OutOfMemory { .. }) => Ok(()),
        Err(other) => Err(Fault::Wrong(format!("{what} must run out of memory, not: {other}"))),
        Ok(_) => Err(Fault::Wrong(format!("the device says that it allocated {what}"))),
    }
}
