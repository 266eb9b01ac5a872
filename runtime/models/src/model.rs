//! A model on a device.

use std::fmt;
use std::sync::Arc;

use laneway_device::Device;
use laneway_engine::{Rows, TokenId, Tokens};

use crate::weights::Weights;
use crate::{Checkpoint, Config, Limits, ModelBackend, ModelError, Probe, Progress, room, score};

/// A checkpoint's weights on a device. Clones, back ends and probes all share them.
pub struct Model<D: Device>(Arc<Loaded<D>>);

struct Loaded<D: Device> {
    config: Config,
    random: bool,
    weights: Weights<D>,
    device: D,
}

impl<D: Device> Model<D> {
    /// Puts `checkpoint` on `device`, calling `progress` as it goes. This blocks for seconds.
    pub fn load(
        mut device: D,
        checkpoint: &Checkpoint,
        mut progress: impl FnMut(Progress),
    ) -> Result<Self, ModelError> {
        let config = checkpoint.config().clone();
        device.prepare(&config.shape())?;
        config.vision.iter().try_for_each(|vision| device.prepare(&vision.shape))?;
        room::check(&device, checkpoint)?;
        let weights = Weights::load(&device, checkpoint, &mut progress)?;
        Ok(Self(Arc::new(Loaded { config, random: checkpoint.is_random(), weights, device })))
    }

    /// Allocates a KV pool and two lanes, and runs a first step on each. This blocks.
    pub fn backend(&self, limits: Limits) -> Result<ModelBackend, ModelError> {
        ModelBackend::new(self, limits)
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
        score::logprobs(self, ids, first)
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
