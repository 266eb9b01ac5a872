//! A model whose layers are spread over several devices, of any kinds.

mod shares;
mod stage;

use std::sync::Arc;

use laneway_core::{Bytes, TokenId};
use laneway_device::{Counts, Device};

use self::stage::StageDevice;
pub(crate) use self::stage::{LoadedStage, PlacedStage};
use crate::host_memory::HostMemory;
use crate::placement::Placer;
use crate::{Checkpoint, Config, Limits, Model, ModelBackend, ModelError, Progress};

/// A list of devices to spread a checkpoint's layers over, in order. Each device is a **stage**.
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
#[derive(derive_more::Debug, Default)]
#[must_use]
pub struct Split {
    #[debug("{:?}", Vec::from_iter(devices.iter().map(|device| device.describe().name)))]
    devices: Vec<Box<dyn StageDevice>>,
    layer_counts: Vec<Option<u32>>,
    expert_memory: Option<Bytes>,
}

impl Split {
    /// Adds `device` as the next stage, with `layers` as its number of layers. Stages given `None`
    /// share the remaining layers equally.
    pub fn stage(mut self, device: impl Device, layers: Option<u32>) -> Self {
        self.devices.push(Box::new(device));
        self.layer_counts.push(layers);
        self
    }

    /// Gives each stage an expert cache of this size, if the stage's experts take more memory than
    /// that.
    pub fn expert_memory(self, size: impl Into<Option<Bytes>>) -> Self {
        Self { expert_memory: size.into(), ..self }
    }

    /// Gives each device its own layers, calling `progress` as it goes. This blocks for seconds.
    ///
    /// No weight is read unless every stage can run the model and has room for its layers.
    pub fn load(
        self,
        checkpoint: &Checkpoint,
        mut progress: impl FnMut(Progress),
    ) -> Result<SplitModel, ModelError> {
        self.load_while(checkpoint, |so_far| {
            progress(so_far);
            true
        })
    }

    /// As [`load`](Self::load), but `goes_on` is asked after each tensor, or each layer's experts.
    /// If it returns `false`, what has been loaded is freed and the load fails.
    pub fn load_while(
        mut self,
        checkpoint: &Checkpoint,
        mut goes_on: impl FnMut(Progress) -> bool,
    ) -> Result<SplitModel, ModelError> {
        let shares = shares::of(&self.layer_counts, checkpoint.config().spec.layers.len())?;
        self.check_page_sizes()?;
        let blame = |stage: usize| ModelError::on_stage(stage, shares[stage].clone(), shares.len());
        let mut placer = Placer::new(checkpoint, self.expert_memory, HostMemory::find());
        let mut placements = Vec::new();
        for (stage, device) in self.devices.iter_mut().enumerate() {
            placements.push(placer.place(&mut **device, &shares[stage]).map_err(blame(stage))?);
        }

        let total = shares.iter().map(|layers| checkpoint.size_of_stage(layers)).sum();
        let (mut stages, mut before) = (Vec::new(), Bytes::ZERO);
        for (stage, (device, placement)) in self.devices.into_iter().zip(placements).enumerate() {
            let mut report = |own: Progress| {
                let so_far = Progress { done: before + own.done, total };
                goes_on(so_far).then_some(()).ok_or(ModelError::Cancelled)
            };
            stages.push(device.load(checkpoint, placement, &mut report).map_err(blame(stage))?);
            before += checkpoint.size_of_stage(&shares[stage]);
        }
        Ok(SplitModel(stages.into()))
    }

    /// All stages must have one page size, because they share each request's list of pages.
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

/// A checkpoint's weights on one device or several. Its type doesn't depend on the kinds of device.
/// Clones share the weights.
///
/// [`Split::load`] makes one, and any [`Model`] converts into one.
#[derive(Clone, derive_more::Debug)]
#[debug("SplitModel({} on {})", self.config().architecture(), self.device_names())]
pub struct SplitModel(Arc<[Box<dyn LoadedStage>]>);

impl SplitModel {
    /// Allocates a KV pool and two lanes on each stage, and runs a first step on each. This blocks.
    pub fn backend(&self, limits: Limits) -> Result<ModelBackend, ModelError> {
        ModelBackend::new(&self.0, limits)
    }

    /// As [`Model::logprobs`]. All of `ids` go through one stage before the next.
    pub fn logprobs(&self, ids: &[TokenId], first: usize) -> Result<Vec<f32>, ModelError> {
        self.0.iter().try_fold(Vec::new(), |rows, stage| stage.score(ids, first, &rows))
    }

    /// The checkpoint's config.
    pub fn config(&self) -> &Config {
        &self.0[0].placement().config
    }

    /// Whether the model's weights came from [`Checkpoint::random`].
    pub fn is_random(&self) -> bool {
        self.0[0].placement().is_random
    }

    /// For each stage, counts of how its device has launched the experts' matmuls. Only a device
    /// that was configured with a way to group those matmuls keeps counts.
    pub fn matmul_counts(&self) -> Vec<Counts> {
        self.0.iter().map(|stage| stage.matmul_counts()).collect()
    }

    /// A line for logs: the devices' names and, if there are several, how many layers each holds.
    pub fn device_names(&self) -> String {
        if let [whole] = &self.0[..] {
            return whole.info().name;
        }
        let each = self.0.iter().map(|stage| match stage.placement().layers.len() {
            1 => format!("{} with 1 layer", stage.info().name),
            layers => format!("{} with {layers} layers", stage.info().name),
        });
        each.collect::<Vec<_>>().join(", then ")
    }
}

impl<D: Device> From<Model<D>> for SplitModel {
    fn from(model: Model<D>) -> Self {
        Self(Arc::new([Box::new(model) as Box<dyn LoadedStage>]))
    }
}
