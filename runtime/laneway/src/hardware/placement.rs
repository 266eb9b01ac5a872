//! Puts a model on the chosen devices, or for `auto` on the first that can run it.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use laneway_device::groups::{ExpertMatmul, Slack};
use laneway_device::{Bytes, Device, DeviceError};
use laneway_models::{Checkpoint, ModelError, Split};

use super::open::{Result, Task, on};
use super::{DeviceChoice, LayerSplit};
use crate::progress::Watcher;
use crate::{LoadProgress, Weights};

/// A choice of device, with the settings of each kind.
#[derive(Clone, Debug, Default)]
pub(crate) struct Placement {
    pub choice: DeviceChoice,
    pub split: Option<LayerSplit>,
    #[cfg(feature = "cpu")]
    pub isa: Option<laneway_cpu::Isa>,
    pub threads: Option<NonZeroUsize>,
    pub exact: bool,
    #[cfg(feature = "cpu")]
    pub host_misses: bool,
    pub kernel_cache: Option<PathBuf>,
    pub expert_memory: Option<Bytes>,
    pub expert_matmul: ExpertMatmul,
    pub expert_slack: Slack,
}

/// A function that owns the opened devices, and loads a checkpoint's weights onto them.
pub(crate) type Opened = Box<dyn FnOnce(&Checkpoint, &Watcher) -> Result<Weights, ModelError>>;

impl Placement {
    pub fn open(self) -> Result<Opened> {
        #[cfg(feature = "cpu")]
        if self.exact && self.host_misses {
            let cause = "there is no exact mode with misses on the host's cores";
            return Err(DeviceError::BadArguments(cause.into()));
        }
        if let Some(LayerSplit(stages)) = &self.split {
            return self.open_all(stages);
        }
        match (self.choice, self.open_all(&[(self.choice, None)])) {
            (DeviceChoice::Auto, Ok(card)) => {
                Ok(Box::new(move |checkpoint, watcher| match card(checkpoint, watcher) {
                    Err(ModelError::Device(cause)) => self.fall_back(cause)?(checkpoint, watcher),
                    loaded => loaded,
                }))
            }
            (DeviceChoice::Auto, Err(cause)) => self.fall_back(cause),
            (_, named) => named,
        }
    }

    fn open_all(&self, stages: &[(DeviceChoice, Option<u32>)]) -> Result<Opened> {
        let empty = Split::default().expert_memory(self.expert_memory);
        let split = stages.iter().try_fold(empty, |split, &(choice, layers)| {
            on(&Self { choice, ..self.clone() }, Append { placement: self, split, layers })
        })?;
        Ok(Box::new(|checkpoint, watcher| {
            let report = |progress: laneway_models::Progress| {
                let (done, total) = (progress.done, progress.total);
                watcher(LoadProgress { download: None, done, total, notice: None });
            };
            split.load(checkpoint, report).map(Weights)
        }))
    }

    /// Opens the CPU instead, if `cause` says that the card is absent or can't run the model. Any
    /// other failure is returned, because falling back would hide a faulty card behind slow
    /// answers.
    fn fall_back(self, cause: DeviceError) -> Result<Opened> {
        match cause {
            DeviceError::Unavailable { .. } | DeviceError::Unsupported(_)
                if cfg!(feature = "cpu") =>
            {
                tracing::info!(%cause, "running on the CPU");
                Self { choice: DeviceChoice::Cpu, ..self }.open()
            }
            _ => Err(cause),
        }
    }
}

/// Makes the device the next stage of a split.
struct Append<'a> {
    placement: &'a Placement,
    split: Split,
    layers: Option<u32>,
}

impl Task for Append<'_> {
    type Output = Split;

    fn run<D: Device>(self, open: impl Fn() -> Result<D>) -> Result<Split> {
        let mut device = open()?;
        device.group_experts(self.placement.expert_matmul, self.placement.expert_slack)?;
        let info = device.info();
        if self.placement.exact && !info.same_answer {
            let cause = format!("{} has no exact mode", info.name);
            return Err(match self.placement.expert_matmul {
                ExpertMatmul::Auto => DeviceError::Unsupported(cause),
                // The settings are at fault, so `auto` must not take the CPU instead.
                way => DeviceError::BadArguments(format!("{cause} with experts that run {way}")),
            });
        }
        Ok(self.split.stage(device, self.layers))
    }
}
