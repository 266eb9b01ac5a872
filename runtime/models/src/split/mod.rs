//! A model whose layers are spread over several devices, of any kinds.

mod part;
mod shares;

use std::fmt;
use std::sync::Arc;

use laneway_core::{Bytes, TokenId};
use laneway_device::{Counts, Device};

pub(crate) use self::part::Part;
use self::part::Vacant;
use crate::room::Room;
use crate::{Checkpoint, Config, Limits, Model, ModelBackend, ModelError, Progress};

/// Devices that wait for a checkpoint's layers. Each is a **stage**, and they go in order.
///
/// The first stage also takes the embedding table and any encoder, and the last takes the head.
///
/// ```no_run
/// use laneway_device::Device;
/// use laneway_models::{Checkpoint, Limits, ModelBackend, ModelError, Split};
///
/// fn open(card: impl Device, cpu: impl Device) -> Result<ModelBackend, ModelError> {
///     let split = Split::default().stage(card, Some(20)).stage(cpu, None);
///     let model = split.load(&Checkpoint::open("models/granite")?, |_| {})?;
///     model.backend(Limits::default().batch_groups(2))
/// }
/// ```
#[derive(Default)]
#[must_use]
pub struct Split {
    devices: Vec<Box<dyn Vacant>>,
    wishes: Vec<Option<u32>>,
    expert_memory: Option<Bytes>,
}

impl Split {
    /// Adds a stage of so many `layers`. Those that don't say share the remaining layers equally.
    pub fn stage(mut self, device: impl Device, layers: Option<u32>) -> Self {
        self.devices.push(Box::new(device));
        self.wishes.push(layers);
        self
    }

    /// Puts the experts of each stage behind a cache of this size, if they take more.
    pub fn expert_memory(self, size: impl Into<Option<Bytes>>) -> Self {
        Self { expert_memory: size.into(), ..self }
    }

    /// Gives each device its own layers, calling `progress` as it goes. This blocks for seconds.
    ///
    /// No weight is read unless every stage can run the model and has room for its part.
    pub fn load(
        mut self,
        checkpoint: &Checkpoint,
        mut progress: impl FnMut(Progress),
    ) -> Result<SplitModel, ModelError> {
        let shares = shares::of(&self.wishes, checkpoint.config().shape().layers)?;
        self.check_page_sizes()?;
        let blame = |stage: usize| ModelError::on_stage(stage, shares[stage].clone(), shares.len());
        let (mut room, mut allotments) = (Room::new(self.expert_memory), Vec::new());
        for (stage, device) in self.devices.iter_mut().enumerate() {
            allotments
                .push(device.admit(checkpoint, &shares[stage], &mut room).map_err(blame(stage))?);
        }

        let total = shares.iter().map(|layers| checkpoint.size_of_stage(layers)).sum();
        let (mut parts, mut before) = (Vec::new(), Bytes::ZERO);
        for (stage, (device, allotment)) in self.devices.into_iter().zip(allotments).enumerate() {
            let mut report = |own: Progress| progress(Progress { done: before + own.done, total });
            let part = device.load(checkpoint, shares[stage].clone(), allotment, &mut report);
            parts.push(part.map_err(blame(stage))?);
            before += checkpoint.size_of_stage(&shares[stage]);
        }
        Ok(SplitModel(parts.into()))
    }

    /// A request has one list of pages for all stages.
    fn check_page_sizes(&self) -> Result<(), ModelError> {
        let infos: Vec<_> = self.devices.iter().map(|device| device.describe()).collect();
        let Some(odd) = infos.iter().find(|info| info.page_size != infos[0].page_size) else {
            return Ok(());
        };
        Err(ModelError::BadSplit(format!(
            "the KV pages of {} hold {}, and those of {} hold {}",
            infos[0].name, infos[0].page_size, odd.name, odd.page_size
        )))
    }
}

impl fmt::Debug for Split {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.devices.iter().map(|device| device.describe().name);
        f.debug_map().entries(names.zip(&self.wishes)).finish()
    }
}

/// A checkpoint's weights on one device or several, whose types it hides. Clones share them.
///
/// [`Split::load`] makes one, and any [`Model`] converts into one.
#[derive(Clone)]
pub struct SplitModel(Arc<[Box<dyn Part>]>);

impl SplitModel {
    /// Allocates a KV pool and two lanes on each stage, and runs a first step on each. This blocks.
    pub fn backend(&self, limits: Limits) -> Result<ModelBackend, ModelError> {
        ModelBackend::new(&self.0, limits)
    }

    /// As [`Model::logprobs`]. All of `ids` go through one stage before the next.
    pub fn logprobs(&self, ids: &[TokenId], first: usize) -> Result<Vec<f32>, ModelError> {
        self.0.iter().try_fold(Vec::new(), |rows, part| part.score(ids, first, &rows))
    }

    /// Its config.
    pub fn config(&self) -> &Config {
        self.0[0].config()
    }

    /// Whether its weights came from [`Checkpoint::random`].
    pub fn is_random(&self) -> bool {
        self.0[0].is_random()
    }

    /// How each stage's device has issued its experts' matmuls, where it was told a way.
    pub fn matmul_counts(&self) -> Vec<Counts> {
        self.0.iter().map(|part| part.matmul_counts()).collect()
    }

    /// For people: its devices and, if there are several, how many layers each holds.
    pub fn device_names(&self) -> String {
        if let [whole] = &self.0[..] {
            return whole.info().name;
        }
        let each = self.0.iter().map(|part| match part.layers().len() {
            1 => format!("{} with 1 layer", part.info().name),
            layers => format!("{} with {layers} layers", part.info().name),
        });
        each.collect::<Vec<_>>().join(", then ")
    }
}

impl<D: Device> From<Model<D>> for SplitModel {
    fn from(model: Model<D>) -> Self {
        Self(Arc::new([Box::new(model) as Box<dyn Part>]))
    }
}

impl fmt::Debug for SplitModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SplitModel")
            .field("architecture", &self.config().architecture())
            .field("devices", &self.device_names())
            .finish_non_exhaustive()
    }
}
