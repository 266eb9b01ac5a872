//! A model on a device.

use std::sync::Arc;

use laneway_core::{Bytes, TokenId};
use laneway_device::Device;

use crate::host_memory::HostMemory;
use crate::placement::{Placement, Placer};
use crate::weights::{Report, StageWeights};
use crate::{Checkpoint, Config, Limits, ModelBackend, ModelError, Progress, SplitModel, score};

/// A checkpoint's weights on a device. The model's clones, and every back end and `Probe` made from
/// it, share them.
#[derive(derive_more::Debug)]
#[debug("Model({}, {:?})", self.config().architecture(), self.config().shape())]
pub struct Model<D: Device>(Arc<Loaded<D>>);

struct Loaded<D: Device> {
    placement: Placement,
    weights: StageWeights<D>,
    device: D,
}

impl<D: Device> Model<D> {
    /// Puts `checkpoint` on `device`, calling `progress` as it goes. This blocks for seconds.
    ///
    /// If the experts don't all fit, they stay in host memory, and each back end or `Probe` that
    /// runs this model has its own expert cache in the device memory that is free.
    pub fn load(
        device: D,
        checkpoint: &Checkpoint,
        progress: impl FnMut(Progress),
    ) -> Result<Self, ModelError> {
        Self::load_with(device, checkpoint, None, progress)
    }

    /// As [`load`](Self::load), but if the experts take more than `expert_memory`, the device keeps
    /// only an expert cache of that size.
    pub fn load_with(
        mut device: D,
        checkpoint: &Checkpoint,
        expert_memory: Option<Bytes>,
        mut progress: impl FnMut(Progress),
    ) -> Result<Self, ModelError> {
        let layers = 0..checkpoint.config().spec.layers.len();
        let placement = Placer::new(checkpoint, expert_memory, HostMemory::find())
            .place(&mut device, &layers)?;
        Self::load_stage(device, checkpoint, placement, &mut |so_far| {
            progress(so_far);
            Ok(())
        })
    }

    /// Loads the layers of `placement`. Only a [`SplitModel`] holds models with fewer than all
    /// their layers, and users never see those.
    pub(crate) fn load_stage(
        device: D,
        checkpoint: &Checkpoint,
        placement: Placement,
        progress: Report<'_>,
    ) -> Result<Self, ModelError> {
        let weights = StageWeights::load(&device, checkpoint, &placement, progress)?;
        Ok(Self(Arc::new(Loaded { placement, weights, device })))
    }

    /// Allocates a KV pool and two lanes, and runs a first step on each. This blocks.
    pub fn backend(&self, limits: Limits) -> Result<ModelBackend, ModelError> {
        SplitModel::from(self.clone()).backend(limits)
    }

    /// The log-probability of each of `ids[first..]`, given the ids before it. `ids[0]` has no
    /// log-probability, and is skipped. This blocks.
    pub fn logprobs(&self, ids: &[TokenId], first: usize) -> Result<Vec<f32>, ModelError> {
        score::pass(self, ids, first, &[])
    }

    /// The checkpoint's config.
    pub fn config(&self) -> &Config {
        &self.0.placement.config
    }

    /// The device that holds the weights.
    pub fn device(&self) -> &D {
        &self.0.device
    }

    pub(crate) fn weights(&self) -> &StageWeights<D> {
        &self.0.weights
    }

    pub(crate) fn placement(&self) -> &Placement {
        &self.0.placement
    }
}

impl<D: Device> Clone for Model<D> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
