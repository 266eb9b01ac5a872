//! Puts a model on the chosen device, or for `auto` on the first that can run it.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use laneway_device::groups::ExpertMatmul;
use laneway_device::{Device, DeviceError};
use laneway_models::{Checkpoint, Model, ModelError};

use super::DeviceChoice;
use super::open::{Task, on};
use crate::progress::Watcher;
use crate::{LoadProgress, Weights};

/// A choice of device, with the settings of each kind.
#[derive(Clone, Debug, Default)]
pub(crate) struct Placement {
    pub choice: DeviceChoice,
    pub threads: Option<NonZeroUsize>,
    pub exact: bool,
    pub kernel_cache: Option<PathBuf>,
    pub expert_matmul: ExpertMatmul,
}

/// A device that is open, and waits for a checkpoint.
pub(crate) type Opened = Box<dyn FnOnce(&Checkpoint, &Watcher) -> Result<Weights, ModelError>>;

impl Placement {
    pub fn open(self) -> Result<Opened, DeviceError> {
        let is_sycl = matches!(self.choice, DeviceChoice::Sycl(_));
        if self.expert_matmul != ExpertMatmul::Auto && !is_sycl {
            let (way, device) = (self.expert_matmul, self.choice);
            let cause = format!("only SYCL can be told to run experts {way}, and not {device}");
            return Err(DeviceError::Unsupported(cause));
        }
        let first = on(&self, Load { exact: self.exact });
        match (self.choice, first) {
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

    /// A card that is there and fails is reported: the CPU would hide that behind slow answers.
    fn fall_back(self, cause: DeviceError) -> Result<Opened, DeviceError> {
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

struct Load {
    exact: bool,
}

impl Task for Load {
    type Output = Opened;

    fn run<D: Device>(
        self,
        open: impl Fn() -> Result<D, DeviceError>,
    ) -> Result<Opened, DeviceError> {
        let device = open()?;
        let info = device.info();
        if self.exact && !info.same_answer {
            return Err(DeviceError::Unsupported(format!("{} has no exact mode", info.name)));
        }
        Ok(Box::new(|checkpoint, watcher| {
            let report = |progress: laneway_models::Progress| {
                let (done, total) = (progress.done, progress.total);
                watcher(LoadProgress { download: None, done, total });
            };
            Model::load(device, checkpoint, report).map(Weights::new)
        }))
    }
}
