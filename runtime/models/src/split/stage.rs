//! Trait objects that hide the type of a stage's device, so that one split can mix kinds of device.

use laneway_core::{Capabilities, Pages, Rows, TokenId};
use laneway_device::{Counts, Device, Info};

use crate::backend::{Buffers, Roofline, Unpooled};
use crate::error::Result;
use crate::placement::Placement;
use crate::target::Target;
use crate::weights::Report;
use crate::{Checkpoint, Model, score};

/// A stage's device before it has any weights.
pub(super) trait StageDevice: Target + Send {
    fn load(
        self: Box<Self>,
        checkpoint: &Checkpoint,
        placement: Placement,
        progress: Report<'_>,
    ) -> Result<Box<dyn LoadedStage>>;
}

impl<D: Device> StageDevice for D {
    fn load(
        self: Box<Self>,
        checkpoint: &Checkpoint,
        placement: Placement,
        progress: Report<'_>,
    ) -> Result<Box<dyn LoadedStage>> {
        Ok(Box::new(Model::load_stage(*self, checkpoint, placement, progress)?))
    }
}

/// A device with some of a model's layers placed on it: all that sizing a back end needs to know.
pub(crate) trait PlacedStage {
    fn placement(&self) -> &Placement;

    fn info(&self) -> Info;

    fn roofline(&self) -> Roofline {
        Roofline::of(&self.info())
    }

    /// The largest KV pool that the device's driver can allocate, however much memory is free.
    fn most_pages(&self) -> Pages {
        Pages::MAX
    }

    /// The most recurrent states that the device's driver can allocate.
    fn most_states(&self) -> u32 {
        u32::MAX
    }

    /// The tallest step whose buffers the device's driver can allocate.
    fn most_rows(&self) -> Rows {
        Rows::MAX
    }
}

/// A device that holds the weights of some of a model's layers.
pub(crate) trait LoadedStage: PlacedStage + Send + Sync {
    fn matmul_counts(&self) -> Counts;

    /// Allocates the buffers of both lanes. `index` is the stage's number in the split.
    fn allocate(&self, index: usize, capabilities: &Capabilities) -> Result<Box<dyn Unpooled>>;

    /// Takes a text through this stage to compute its log-probabilities, as [`score::pass`]
    /// describes.
    fn score(&self, ids: &[TokenId], first: usize, rows: &[f32]) -> Result<Vec<f32>>;
}

impl<D: Device> PlacedStage for Model<D> {
    fn placement(&self) -> &Placement {
        self.placement()
    }

    fn info(&self) -> Info {
        self.device().info()
    }

    fn most_pages(&self) -> Pages {
        self.placement().program().kv().map_or(Pages::MAX, |kv| self.device().most_pages(kv))
    }

    fn most_states(&self) -> u32 {
        self.device().most_states(self.placement().program())
    }

    fn most_rows(&self) -> Rows {
        self.device().most_rows(self.placement().program())
    }
}

impl<D: Device> LoadedStage for Model<D> {
    fn matmul_counts(&self) -> Counts {
        self.device().counts()
    }

    fn allocate(&self, index: usize, capabilities: &Capabilities) -> Result<Box<dyn Unpooled>> {
        Ok(Box::new(Buffers::new(self, index, capabilities)?))
    }

    fn score(&self, ids: &[TokenId], first: usize, rows: &[f32]) -> Result<Vec<f32>> {
        score::pass(self, ids, first, rows)
    }
}
