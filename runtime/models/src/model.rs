//! A model on a device.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use laneway_core::{Bytes, Rows, TokenId, Tokens};
use laneway_device::{Device, Shape};

use crate::experts::Budget;
use crate::room::{Allotment, Room};
use crate::weights::Weights;
use crate::{
    Checkpoint, Config, Limits, ModelBackend, ModelError, Probe, Progress, SplitModel, score,
};

/// A checkpoint's weights on a device. Clones, back ends and probes all share them.
pub struct Model<D: Device>(Arc<Loaded<D>>);

struct Loaded<D: Device> {
    config: Config,
    random: bool,
    /// All of them, except in the parts of a [`SplitModel`], which users never see.
    layers: Range<usize>,
    weights: Weights<D>,
    allotment: Allotment,
    device: D,
}

impl<D: Device> Model<D> {
    /// Puts `checkpoint` on `device`, calling `progress` as it goes. This blocks for seconds.
    ///
    /// If the experts don't all fit, they stay in host memory, and each back end or probe has a
    /// cache of them in the memory that is free.
    pub fn load(
        device: D,
        checkpoint: &Checkpoint,
        progress: impl FnMut(Progress),
    ) -> Result<Self, ModelError> {
        Self::load_with(device, checkpoint, None, progress)
    }

    /// As [`load`](Self::load), with the experts behind a cache of `expert_memory` if they take more.
    pub fn load_with(
        mut device: D,
        checkpoint: &Checkpoint,
        expert_memory: Option<Bytes>,
        mut progress: impl FnMut(Progress),
    ) -> Result<Self, ModelError> {
        let layers = 0..checkpoint.config().shape().layers;
        let allotment =
            Self::admit(&mut device, checkpoint, &layers, &mut Room::new(expert_memory))?;
        Self::load_layers(device, checkpoint, layers, allotment, &mut progress)
    }

    /// Checks that `device` can run `layers` and has room for them, and readies its kernels.
    pub(crate) fn admit(
        device: &mut D,
        checkpoint: &Checkpoint,
        layers: &Range<usize>,
        room: &mut Room,
    ) -> Result<Allotment, ModelError> {
        let config = checkpoint.config();
        device.prepare(&config.shape())?;
        if let Some(vision) = config.vision.filter(|_| layers.start == 0) {
            device.prepare(&vision.shape)?;
        }
        room.take(device, checkpoint, layers)
    }

    /// Loads the layers that `device` has been [admitted](Self::admit) to.
    pub(crate) fn load_layers(
        device: D,
        checkpoint: &Checkpoint,
        layers: Range<usize>,
        allotment: Allotment,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Self, ModelError> {
        let (config, random) = (checkpoint.config().clone(), checkpoint.is_random());
        let cache = device.slots().filter(|_| allotment.budget.is_some());
        let weights = Weights::load(&device, checkpoint, &layers, cache, progress)?;
        Ok(Self(Arc::new(Loaded { config, random, layers, weights, allotment, device })))
    }

    /// Allocates a KV pool and two lanes, and runs a first step on each. This blocks.
    pub fn backend(&self, limits: Limits) -> Result<ModelBackend, ModelError> {
        SplitModel::from(self.clone()).backend(limits)
    }

    /// Allocates a probe for one sequence of at most `context`, read `chunk` rows at a time.
    pub fn probe(&self, context: Tokens, chunk: Rows) -> Result<Probe<D>, ModelError> {
        self.batch_probe(1, context, chunk)
    }

    /// Allocates a probe for several `sequences` that share their steps.
    pub fn batch_probe(
        &self,
        sequences: u32,
        context: Tokens,
        chunk: Rows,
    ) -> Result<Probe<D>, ModelError> {
        Probe::new(self, sequences, context, chunk)
    }

    /// The log-probability of each of `ids[first..]`, given those before it. The very first id has
    /// none. This blocks.
    pub fn logprobs(&self, ids: &[TokenId], first: usize) -> Result<Vec<f32>, ModelError> {
        score::pass(self, ids, first, &[])
    }

    /// Its config.
    pub fn config(&self) -> &Config {
        &self.0.config
    }

    /// Whether its weights came from [`Checkpoint::random`].
    pub fn is_random(&self) -> bool {
        self.0.random
    }

    /// The device that holds it.
    pub fn device(&self) -> &D {
        &self.0.device
    }

    pub(crate) fn weights(&self) -> &Weights<D> {
        &self.0.weights
    }

    /// The sizes of its expert cache, unless all its experts are resident.
    pub(crate) fn budget(&self) -> Option<&Budget> {
        self.0.allotment.budget.as_ref()
    }

    pub(crate) fn allotment(&self) -> &Allotment {
        &self.0.allotment
    }

    /// Which of the config's layers it holds.
    pub(crate) fn layers(&self) -> Range<usize> {
        self.0.layers.clone()
    }

    /// The config's shape, with only its own layers.
    pub(crate) fn shape(&self) -> Shape {
        Shape { layers: self.0.layers.len(), ..self.config().shape() }
    }

    pub(crate) fn is_first(&self) -> bool {
        self.0.layers.start == 0
    }

    pub(crate) fn is_last(&self) -> bool {
        self.0.layers.end == self.config().shape().layers
    }
}

impl<D: Device> Clone for Model<D> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<D: Device> fmt::Debug for Model<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model")
            .field("architecture", &self.config().architecture())
            .field("shape", &self.config().shape())
            .field("random", &self.is_random())
            .finish_non_exhaustive()
    }
}
