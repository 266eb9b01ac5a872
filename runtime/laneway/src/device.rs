//! Which device a model runs on, among those that this build has.

use std::num::NonZeroUsize;
use std::str::FromStr;

use laneway_device::{Device, DeviceError};
use laneway_models::{Checkpoint, Model, ModelError};

use crate::progress::Watcher;
use crate::{LoadProgress, Weights};

/// Where a model should run. It parses from `auto`, `cpu`, `cuda` and `cuda:N`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceChoice {
    /// The first CUDA card if there is one with kernels for the model, and otherwise the CPU.
    #[default]
    Auto,
    /// The processor.
    Cpu,
    /// The CUDA card with this ordinal.
    Cuda(usize),
}

/// A name that is not a [`DeviceChoice`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a device is auto, cpu, cuda or cuda:N")]
#[non_exhaustive]
pub struct UnknownDevice;

impl FromStr for DeviceChoice {
    type Err = UnknownDevice;

    fn from_str(name: &str) -> Result<Self, UnknownDevice> {
        let ordinal = || name.strip_prefix("cuda:")?.parse().ok();
        match name {
            "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            "cuda" => Ok(Self::Cuda(0)),
            _ => ordinal().map(Self::Cuda).ok_or(UnknownDevice),
        }
    }
}

/// A choice of device, with the settings of each kind.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Placement {
    pub choice: DeviceChoice,
    pub threads: Option<NonZeroUsize>,
    pub exact: bool,
}

/// A device that is open, and waits for a checkpoint.
pub(crate) type Opened = Box<dyn FnOnce(&Checkpoint, &Watcher) -> Result<Weights, ModelError>>;

impl Placement {
    pub fn open(self) -> Result<Opened, DeviceError> {
        match self.choice {
            DeviceChoice::Cpu => cpu(self.threads),
            DeviceChoice::Cuda(ordinal) => cuda(ordinal, self.exact),
            DeviceChoice::Auto => match cuda(0, self.exact) {
                Ok(card) => {
                    Ok(Box::new(move |checkpoint, watcher| match card(checkpoint, watcher) {
                        Err(ModelError::Device(cause)) => {
                            self.fall_back(cause)?(checkpoint, watcher)
                        }
                        loaded => loaded,
                    }))
                }
                Err(cause) => self.fall_back(cause),
            },
        }
    }

    /// A card that is there and fails is reported: the CPU would hide that behind slow answers.
    fn fall_back(self, cause: DeviceError) -> Result<Opened, DeviceError> {
        match cause {
            DeviceError::Unavailable { .. } | DeviceError::Unsupported(_)
                if cfg!(feature = "cpu") =>
            {
                tracing::info!(%cause, "running on the CPU");
                cpu(self.threads)
            }
            _ => Err(cause),
        }
    }
}

#[cfg_attr(not(any(feature = "cpu", feature = "cuda")), expect(dead_code))]
fn opened(device: impl Device) -> Opened {
    Box::new(|checkpoint, watcher| {
        let report = |progress: laneway_models::Progress| {
            watcher(LoadProgress { download: None, done: progress.done, total: progress.total });
        };
        Model::load(device, checkpoint, report).map(Weights::new)
    })
}

#[cfg(feature = "cpu")]
fn cpu(threads: Option<NonZeroUsize>) -> Result<Opened, DeviceError> {
    laneway_cpu::Cpu::new(threads).map(opened)
}

#[cfg(not(feature = "cpu"))]
fn cpu(_: Option<NonZeroUsize>) -> Result<Opened, DeviceError> {
    let cause = "this build lacks the `cpu` feature".into();
    Err(DeviceError::Unavailable { device: "the CPU", cause })
}

#[cfg(feature = "cuda")]
fn cuda(ordinal: usize, exact: bool) -> Result<Opened, DeviceError> {
    laneway_cuda::Cuda::new(ordinal, exact).map(opened)
}

#[cfg(not(feature = "cuda"))]
fn cuda(_: usize, _: bool) -> Result<Opened, DeviceError> {
    let cause = "this build lacks the `cuda` feature".into();
    Err(DeviceError::Unavailable { device: "CUDA", cause })
}
