//! Puts a model on the chosen devices, or for `auto` on the first that can run it.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use laneway_device::groups::{ExpertMatmul, Slack};
use laneway_device::{Bytes, Device, DeviceError};
use laneway_models::{Checkpoint, ModelError, Progress, Split};

use super::open::{Result, opener};
use super::{DeviceChoice, LayerSplit};
use crate::watcher::Watcher;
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

/// Devices that are open, and hold no weights yet.
pub(crate) struct Opened {
    split: Split,
    /// The placement that the devices were opened for. If the device choice `auto` has fallen back
    /// to the CPU, this names the CPU.
    placement: Placement,
}

impl Placement {
    pub fn open(self) -> Result<Opened> {
        #[cfg(feature = "cpu")]
        if self.exact && self.host_misses {
            let cause = "there is no exact mode with misses on the host's cores";
            return Err(DeviceError::BadArguments(cause.into()));
        }
        let whole = [(self.choice, None)];
        let stages = self.split.as_ref().map_or(&whole[..], |LayerSplit(stages)| stages);
        let empty = Split::default().expert_memory(self.expert_memory);
        let split = stages.iter().try_fold(empty, |split, &(choice, layers)| {
            opener(choice, &self)?.append(&self, split, layers)
        });
        match split {
            Ok(split) => Ok(Opened { split, placement: self }),
            Err(cause) => self.fall_back(cause),
        }
    }

    /// Tells `device` how to run experts, and refuses it if it must give exact answers and can't.
    pub(super) fn set_up<D: Device>(&self, mut device: D) -> Result<D> {
        device.group_experts(self.expert_matmul, self.expert_slack)?;
        let info = device.info();
        if self.exact && !info.same_answer {
            let cause = format!("{} has no exact mode", info.name);
            return Err(match self.expert_matmul {
                ExpertMatmul::Auto => DeviceError::Unsupported(cause),
                // The `expert_matmul` setting is at fault and not the device, so the device choice
                // `auto` must not fall back to the CPU.
                way => DeviceError::BadArguments(format!("{cause} with experts that run {way}")),
            });
        }
        Ok(device)
    }

    /// Opens the CPU instead, if the choice was `auto` and `cause` says that the card is absent or
    /// can't run the model. Any other failure is returned, because falling back would hide a faulty
    /// card behind slow answers.
    fn fall_back(self, cause: DeviceError) -> Result<Opened> {
        let is_auto = self.split.is_none() && self.choice == DeviceChoice::Auto;
        let cannot = matches!(cause, DeviceError::Unavailable { .. } | DeviceError::Unsupported(_));
        if !(is_auto && cannot && cfg!(feature = "cpu")) {
            return Err(cause);
        }
        tracing::info!(%cause, "running on the CPU");
        Self { choice: DeviceChoice::Cpu, ..self }.open()
    }
}

impl Opened {
    pub fn load(self, checkpoint: &Checkpoint, watcher: &Watcher) -> Result<Weights, ModelError> {
        let report = |Progress { done, total, .. }| {
            watcher.report(LoadProgress { download: None, done, total, notice: None });
            !watcher.is_cancelled()
        };
        match self.split.load_while(checkpoint, report) {
            Err(ModelError::Device(cause)) => {
                self.placement.fall_back(cause)?.load(checkpoint, watcher)
            }
            loaded => loaded.map(Weights),
        }
    }
}
