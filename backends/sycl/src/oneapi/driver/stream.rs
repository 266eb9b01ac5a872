//! SYCL's in-order queue. It is named after CUDA's streams, because `Queue` means a lane's queue.

use cxx::{Exception, UniquePtr};
use laneway_device::{DeviceError, Result};
use sycl_rs_sys::queue::ffi as sys;

use super::Card;
use crate::oneapi::native;

#[derive(derive_more::Debug)]
pub struct SyclStream(#[debug(skip)] UniquePtr<sys::Queue>);

/// Marks the end of one command.
#[derive(derive_more::Debug)]
pub struct Event(#[debug(skip)] pub UniquePtr<sys::Event>);

impl SyclStream {
    pub fn open(card: &Card) -> Result<Self> {
        native::open_queue(&card.handle).map(Self).map_err(failed)
    }

    pub fn handle(&self) -> &sys::Queue {
        &self.0
    }

    /// Makes a native call on this queue.
    pub fn run<T>(
        &self,
        call: impl FnOnce(&sys::Queue) -> oneapi_rs::sycl::Result<T>,
    ) -> Result<T> {
        call(&self.0).map_err(|cause| self.judge(cause))
    }

    /// Starts to copy `count` items.
    ///
    /// # Safety
    ///
    /// Both ends must hold that many, apart from each other, until the copy is done.
    pub unsafe fn copy<T>(&self, from: *const T, to: *mut T, count: usize) -> Result<Event> {
        let (from, to, size) = (from.cast(), to.cast(), count * size_of::<T>());
        // SAFETY: by the caller's promise.
        self.run(|queue| unsafe { sys::memcpy(&mut sys::clone(queue), to, from, size, Vec::new()) })
            .map(Event)
    }

    /// Starts to set `size` bytes.
    ///
    /// # Safety
    ///
    /// The bytes must be unified shared memory, and stay allocated until they have been set.
    pub unsafe fn fill(&self, to: *mut u8, byte: u8, size: usize) -> Result<Event> {
        let byte = byte.into();
        // SAFETY: by the caller's promise.
        self.run(|queue| unsafe { sys::memset(&mut sys::clone(queue), to, byte, size, Vec::new()) })
            .map(Event)
    }

    /// Waits for the queued commands, and returns the first failure among them.
    pub fn wait(&self) -> Result<()> {
        self.run(native::wait)
    }

    /// Waits for the queued commands, and leaves their failures for [`wait`](Self::wait) to return.
    pub fn drain(&self) {
        // On a lost device this fails, and then nothing is running either.
        let _ = sys::wait(&mut sys::clone(&self.0));
    }

    /// Turns an exception into an error. SYCL has no error for a lost device, so a device counts as
    /// lost if it can no longer run an empty kernel.
    fn judge(&self, cause: Exception) -> DeviceError {
        match native::load_kernels(&self.0).and_then(|()| native::wait(&self.0)) {
            Ok(()) => failed(cause),
            Err(_) => DeviceError::Lost(cause.to_string()),
        }
    }
}

impl Event {
    pub fn wait(&mut self) -> Result<()> {
        sycl_rs_sys::event::ffi::wait(&mut self.0).map_err(failed)
    }
}

fn failed(cause: Exception) -> DeviceError {
    DeviceError::Failed(cause.to_string())
}
