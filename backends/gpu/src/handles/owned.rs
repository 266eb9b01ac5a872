//! Ownership of anything that a driver makes: memory, a module, a GPU stream or an event.

use std::ptr::{self, null_mut};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use laneway_device::{Bytes, DeviceError, Result, check};

use super::Context;
use crate::driver::{Call, Card, Handle, Resource, Status};

/// A driver's resource. Dropping it waits for all GPU streams, and then frees it.
#[derive(Debug)]
pub(super) struct Owned {
    pub context: Arc<Context>,
    pub handle: Handle,
    kind: Resource,
}

// SAFETY: a resource belongs to no thread, and any thread may make any call of a driver.
unsafe impl Send for Owned {}
// SAFETY: a resource belongs to no thread, and any thread may make any call of a driver.
unsafe impl Sync for Owned {}

impl Owned {
    /// # Safety
    ///
    /// `call` must make a resource of this `kind`, and must keep the driver's contract.
    pub unsafe fn new(context: &Arc<Context>, kind: Resource, call: Call<'_>) -> Result<Self> {
        // SAFETY: by the caller's promise.
        Ok(Self { handle: unsafe { context.driver.make(call)? }, context: context.clone(), kind })
    }

    /// Allocates or pins `size` bytes by a `call`, and counts that as an allocation. If the memory
    /// has run out, the error says that it was wanted for `purpose`.
    ///
    /// # Safety
    ///
    /// As for [`new`](Self::new). Memory that is pinned must stay mapped until this is dropped.
    pub unsafe fn memory(
        context: &Arc<Context>,
        kind: Resource,
        call: Call<'_>,
        purpose: &'static str,
        size: usize,
    ) -> Result<Self> {
        let (what, mut handle) = (call.what(), null_mut());
        // The limit is far more than any GPU has. A driver may call larger sizes invalid, rather
        // than report that it is out of memory.
        let is_possible = (size as u64) < 1 << 44;
        // SAFETY: by the caller's promise.
        let status = is_possible.then(|| unsafe { context.driver.attempt(call, &mut handle) });
        let full = DeviceError::OutOfMemory { purpose, size: Bytes::of(size) };
        let status = status.filter(|&status| status != Status::OUT_OF_MEMORY).ok_or(full)?;
        context.driver.check(what, status)?;
        context.allocations.fetch_add(1, Relaxed);
        Ok(Self { context: context.clone(), handle, kind })
    }

    /// The handle, for use in `context`. Fails with `cause` if that is another GPU's.
    pub fn handle_in(&self, context: &Context, cause: &str) -> Result<Handle> {
        let identity = |card: &Card| (card.ordinal, card.interface);
        let ours = &*self.context;
        let is_same_gpu = ptr::eq(ours, context) || identity(&ours.card) == identity(&context.card);
        check::that(is_same_gpu, || cause.into()).map(|()| self.handle)
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // Errors are dropped: destructors can't return them, and a lost GPU has freed everything.
        let _ = self.context.wait_for_all();
        // SAFETY: the resource is ours, and no GPU stream has work left.
        let _ = unsafe { self.context.driver.call(Call::Free(self.kind, self.handle)) };
    }
}
