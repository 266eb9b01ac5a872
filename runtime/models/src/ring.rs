//! The pinned host buffers through which a lane uploads to its device.

use laneway_core::{Bytes, Fault};
use laneway_device::{Device, DeviceError, Queue, Result, Target};
use laneway_engine::UploadRing;

/// An upload ring whose slots are pinned host buffers from device `D`.
pub(crate) struct Ring<D: Device>(UploadRing<D::Pinned>);

impl<D: Device> Ring<D> {
    /// A ring with no slots yet.
    pub(crate) fn new() -> Self {
        Self(UploadRing::default())
    }

    pub(crate) fn slot_size(&self) -> Bytes {
        self.0.slot_size()
    }

    pub(crate) fn resize(&mut self, device: &D, slot_size: Bytes) -> Result<()> {
        self.0.resize(slot_size, |size| device.pinned(size))
    }

    /// The next ring slot. Fails if `items` don't fit in it.
    pub(crate) fn lease<T>(&mut self, items: &[T]) -> Result<&mut D::Pinned> {
        self.lease_size(Bytes::of(size_of_val(items)))
    }

    /// The next ring slot. Fails if it is smaller than `size`.
    pub(crate) fn lease_size(&mut self, size: Bytes) -> Result<&mut D::Pinned> {
        self.0.lease(size).map_err(|fault| {
            DeviceError::BadArguments(match fault {
                Fault::Step(cause) => cause.to_string(),
                fault => fault.to_string(),
            })
        })
    }

    /// Uploads `words` through the next ring slot into the device's `target` buffer, from index
    /// `at` on.
    pub(crate) fn words(
        &mut self,
        queue: &mut D::Queue,
        words: &[u32],
        target: Target,
        at: usize,
    ) -> Result<()> {
        queue.upload(self.lease(words)?, words, target, at)
    }
}
