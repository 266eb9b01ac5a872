//! What placing a model asks of a device: which programs it can run, and how much room weights take
//! on it. A card that is known only from its data sheet can answer these too.

use std::ops::Range;

use laneway_core::Bytes;
use laneway_device::{Device, DeviceError, Dtype, ExpertShape, Info, Program};

use crate::Checkpoint;
use crate::error::Result;
use crate::offload::Budget;

pub(crate) trait Target {
    fn describe(&self) -> Info;

    /// Readies the kernels for `program`, or refuses it.
    fn accept(&mut self, program: &Program) -> Result<(), DeviceError>;

    /// The memory that `numbers` weights of `dtype` take.
    fn weights_size(&self, dtype: Dtype, numbers: u64) -> Bytes;

    /// The sizes of an expert cache for `layers`, or `None` if the device can't have one.
    fn budget(
        &self,
        checkpoint: &Checkpoint,
        layers: &Range<usize>,
        program: &Program,
        shape: ExpertShape,
    ) -> Result<Option<Budget>>;

    /// The host memory that an expert takes, if it takes `slot_size` in the cache.
    fn host_size(&self, slot_size: Bytes) -> Bytes;
}

impl<D: Device> Target for D {
    fn describe(&self) -> Info {
        self.info()
    }

    fn accept(&mut self, program: &Program) -> Result<(), DeviceError> {
        self.prepare(program)
    }

    fn weights_size(&self, dtype: Dtype, numbers: u64) -> Bytes {
        self.room_for(dtype, numbers)
    }

    fn budget(
        &self,
        checkpoint: &Checkpoint,
        layers: &Range<usize>,
        program: &Program,
        shape: ExpertShape,
    ) -> Result<Option<Budget>> {
        let Some(slots) = self.slots() else { return Ok(None) };
        let (row_room, link_rate) = (slots.row_room(program), slots.link_rate());
        let slot_size = |dtypes| slots.slot_size(shape, dtypes);
        Budget::new(checkpoint, layers, shape, slot_size, row_room, link_rate).map(Some)
    }

    fn host_size(&self, slot_size: Bytes) -> Bytes {
        self.slots().map_or(Bytes::ZERO, |slots| slots.stored_size(slot_size))
    }
}
