//! Checks that an impossibly large allocation gives an error, and leaves the device usable.

use super::harness::Harness;
use super::outcome::{Fault, Verdict, require};
use super::products;
use crate::{Bytes, CacheSize, Device, DeviceError, KvShape, Lane, Pages, Result, Rows, Workspace};

pub fn check<D: Device>(harness: &mut Harness<D>) -> Verdict {
    // This first matmul makes the harness open the queues with which it fills and reads operands.
    // The matmul at the end checks that they still work after the failed allocations.
    products::matmul(harness, 7)?;
    let program = harness.load()?.loaded.program.clone();
    let (device, before) = (&*harness.device, harness.device.allocations());
    // The first size is more than any address space holds, and the second overflows.
    for (rows, width) in [(Rows(1 << 31), 1 << 25), (Rows::MAX, usize::MAX)] {
        failed("huge hidden states", device.hidden(rows, width))?;
        failed("huge operands", device.operand(rows, width))?;
    }
    let deep = KvShape { layers: 1 << 24, ..harness.shape.kv() };
    failed("a huge cache", device.cache(CacheSize::paged(deep, Pages::MAX)))?;
    require(device.allocations() == before, || "a failed allocation was counted".into())?;

    let workspace = Workspace { table_words: 1 << 56, ..harness.workspace };
    failed("a huge queue", device.queue(Lane::Read, &program, &workspace))?;
    // A device that computes in host memory needs no memory for a ring slot, so this call may
    // succeed.
    if let Err(error) = device.pinned(Bytes::MAX) {
        failed::<()>("a huge slot", Err(error))?;
    }
    products::matmul(harness, 7)
}

pub fn failed<T>(what: &str, outcome: Result<T>) -> Verdict {
    match outcome {
        Err(DeviceError::OutOfMemory { .. }) => Ok(()),
        Err(other) => Err(Fault::Wrong(format!("{what} must run out of memory, not: {other}"))),
        Ok(_) => Err(Fault::Wrong(format!("the device says that it allocated {what}"))),
    }
}
