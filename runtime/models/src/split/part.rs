//! Hides the type of one stage's device, before it has its weights and after.

use std::ops::Range;

use laneway_core::{Capabilities, Pages, Rows, TokenId};
use laneway_device::{Counts, Device, Info};

use crate::backend::{self, Unpooled};
use crate::error::Result;
use crate::experts::Budget;
use crate::room::{Allotment, Room};
use crate::{Checkpoint, Config, Model, Progress, score};

/// A device with no weights yet.
pub(super) trait Vacant: Send {
    fn describe(&self) -> Info;

    fn admit(
        &mut self,
        checkpoint: &Checkpoint,
        layers: &Range<usize>,
        room: &mut Room,
    ) -> Result<Allotment>;

    fn load(
        self: Box<Self>,
        checkpoint: &Checkpoint,
        layers: Range<usize>,
        allotment: Allotment,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Box<dyn Part>>;
}

impl<D: Device> Vacant for D {
    fn describe(&self) -> Info {
        self.info()
    }

    fn admit(
        &mut self,
        checkpoint: &Checkpoint,
        layers: &Range<usize>,
        room: &mut Room,
    ) -> Result<Allotment> {
        Model::admit(self, checkpoint, layers, room)
    }

    fn load(
        self: Box<Self>,
        checkpoint: &Checkpoint,
        layers: Range<usize>,
        allotment: Allotment,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Box<dyn Part>> {
        Ok(Box::new(Model::load_layers(*self, checkpoint, layers, allotment, progress)?))
    }
}

/// Some of a model's layers on a device.
pub(crate) trait Part: Send + Sync {
    fn config(&self) -> &Config;

    fn is_random(&self) -> bool;

    fn layers(&self) -> Range<usize>;

    fn info(&self) -> Info;

    fn allotment(&self) -> &Allotment;

    fn budget(&self) -> Option<&Budget> {
        self.allotment().budget.as_ref()
    }

    /// The largest KV pool that its device can allocate, however much memory is free.
    fn most_pages(&self) -> Pages;

    /// The tallest step, likewise.
    fn most_rows(&self) -> Rows;

    fn matmul_counts(&self) -> Counts;

    /// Allocates the buffers of the stage with this `index`.
    fn allocate(&self, index: usize, capabilities: &Capabilities) -> Result<Box<dyn Unpooled>>;

    fn score(&self, ids: &[TokenId], first: usize, rows: &[f32]) -> Result<Vec<f32>>;
}

impl<D: Device> Part for Model<D> {
    fn config(&self) -> &Config {
        self.config()
    }

    fn is_random(&self) -> bool {
        self.is_random()
    }

    fn layers(&self) -> Range<usize> {
        self.layers()
    }

    fn info(&self) -> Info {
        self.device().info()
    }

    fn allotment(&self) -> &Allotment {
        self.allotment()
    }

    fn most_pages(&self) -> Pages {
        self.device().most_pages(&self.shape())
    }

    fn most_rows(&self) -> Rows {
        self.device().most_rows(&self.shape())
    }

    fn matmul_counts(&self) -> Counts {
        self.device().counts()
    }

    fn allocate(&self, index: usize, capabilities: &Capabilities) -> Result<Box<dyn Unpooled>> {
        Ok(Box::new(backend::Buffers::new(self, index, capabilities)?))
    }

    fn score(&self, ids: &[TokenId], first: usize, rows: &[f32]) -> Result<Vec<f32>> {
        score::pass(self, ids, first, rows)
    }
}
