//! Guard bytes, which show whether a kernel strayed outside its buffers.

use std::sync::Arc;

use parking_lot::Mutex;

/// Collects the state of the guard bytes around a device's allocations. Clones share their
/// findings.
///
/// A device that is given `Guards` through [`Device::guard`](crate::Device::guard) puts [`SIZE`]
/// bytes of [`BYTE`] on either side of each allocation. When the allocation is dropped, the device
/// waits for the operations that use it, reads both sides back, and hands them to
/// [`inspect`](Self::inspect).
///
/// [`SIZE`]: Self::SIZE
/// [`BYTE`]: Self::BYTE
#[derive(Clone, Debug, Default)]
pub struct Guards(Arc<Mutex<Findings>>);

#[derive(Debug, Default)]
struct Findings {
    inspected: u64,
    first_fault: Option<String>,
}

impl Guards {
    /// How many guard bytes lie on each side of an allocation.
    pub const SIZE: usize = 4096;
    /// The value of every guard byte. It reads as NaN in any float type, so a stray load shows in
    /// the results.
    pub const BYTE: u8 = 0xff;

    /// Checks the guard bytes `before` and `after` an allocation that was made for `purpose`, and
    /// records a fault if any is missing or has changed.
    pub fn inspect(&self, purpose: &str, before: &[u8], after: &[u8]) {
        let changed = |&byte: &u8| byte != Self::BYTE;
        let fault = if before.len() < Self::SIZE || after.len() < Self::SIZE {
            Some(format!("the guards of {purpose} are shorter than {} bytes", Self::SIZE))
        } else if let Some(at) = after.iter().position(changed) {
            Some(format!("byte {} after the end of {purpose} was overwritten", at + 1))
        } else {
            let at = before.iter().rev().position(changed);
            at.map(|at| format!("byte {} before the start of {purpose} was overwritten", at + 1))
        };
        let mut findings = self.0.lock();
        findings.inspected += 1;
        findings.first_fault = findings.first_fault.take().or(fault);
    }

    /// How many allocations have been inspected.
    pub fn inspected(&self) -> u64 {
        self.0.lock().inspected
    }

    /// The first fault that `inspect` has found in any guard bytes since this method was last
    /// called.
    pub fn take_fault(&self) -> Option<String> {
        self.0.lock().first_fault.take()
    }
}
