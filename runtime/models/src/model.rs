//! A model on a device.

use std::sync::Arc;
use std::{fmt, fs};

use laneway_device::Device;
use laneway_engine::{Bytes, Rows, Tokens};

use crate::weights::Weights;
use crate::{Checkpoint, Config, Limits, ModelBackend, ModelError, Probe, Progress};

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
        let (info, weights) = (device.info(), checkpoint.size());
        if let Some(room) = info.free_memory.or_else(host_memory).filter(|&room| room < weights) {
            return Err(ModelError::TooLarge { weights, room, device: info.name });
        }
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

/// All of the machine's memory and swap. Linux grants more than that, and later kills the process
/// without a word.
fn host_memory() -> Option<Bytes> {
    let table = fs::read_to_string("/proc/meminfo").ok()?;
    let size = |name| {
        let line = table.lines().find_map(|line| line.strip_prefix(name))?;
        Some(Bytes(line.strip_suffix("kB")?.trim().parse::<u64>().ok()? << 10))
    };
    Some(size("MemTotal:")? + size("SwapTotal:")?)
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
