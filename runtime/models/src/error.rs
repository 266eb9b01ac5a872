//! Why a model can't be opened, loaded or run.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use laneway_core::{Bytes, Fault, Refusal, Tokens};
use laneway_device::DeviceError;
use laneway_gguf::GgufError;

pub(crate) type Result<T, E = ModelError> = std::result::Result<T, E>;

/// Why a model can't be opened, loaded or run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message explains its fields")]
pub enum ModelError {
    /// A file can't be read or written.
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    /// A file is not in the format that its name promises.
    #[error("{} is malformed: {cause}", path.display())]
    Malformed { path: PathBuf, cause: String },
    /// A GGUF file is damaged, or uses a feature of the format that is not supported.
    #[error(transparent)]
    Gguf(#[from] GgufError),
    /// The folder has a GGUF file in place of a config.
    #[error("a GGUF model is named by its file, not its folder: {}", file.display())]
    GgufFolder { file: PathBuf },
    /// The file that was named as the model holds only an encoder of pictures.
    #[error("{} is an mmproj file, which holds only the encoder of pictures: name the model's own GGUF file", file.display())]
    MmprojAsModel { file: PathBuf },
    /// The `mmproj` file that was named can't be the model's encoder.
    #[error("{} can't be this model's mmproj file: {cause}", file.display())]
    UnfitMmproj { file: PathBuf, cause: String },
    /// The config's `model_type`, or a GGUF file's architecture, is not supported.
    #[error("the architecture {name} is not supported; these are: {known}")]
    UnknownArchitecture { name: String, known: String },
    /// The config asks for arithmetic that Laneway does not implement.
    #[error("the config has {field} = {value}, which is not supported")]
    Unsupported { field: String, value: String },
    /// A value of the config is missing or out of range.
    #[error("the config's {field} is {value}, but must be {must_be}")]
    BadConfig { field: String, value: String, must_be: String },
    /// The folder holds no safetensors.
    #[error(
        "{} has no model.safetensors or model.safetensors.index.json, and a GGUF model is named by its file",
        folder.display()
    )]
    NoWeights { folder: PathBuf },
    /// The safetensors index lists a shard file that doesn't exist.
    #[error("the shard {} is missing, though the index lists it", path.display())]
    MissingShard { path: PathBuf },
    /// A file of weights ends early.
    #[error(
        "{} is truncated: it has {size} and needs at least {needed}; download it again",
        path.display()
    )]
    Truncated { path: PathBuf, size: Bytes, needed: Bytes },
    /// A file of weights was written to while it was in use.
    #[error(
        "{} has changed since it was opened; load the model again, and replace a file that is in use only by a rename",
        path.display()
    )]
    Changed { path: PathBuf },
    /// The config calls for a tensor that no file holds.
    #[error("the checkpoint has no tensor {name}, which its config calls for")]
    MissingTensor { name: String },
    /// A tensor's shape is not the one that the config gives it.
    #[error("the tensor {name} has shape {found:?}, but the config calls for {expected:?}")]
    WrongShape { name: String, found: Vec<usize>, expected: Vec<usize> },
    /// A tensor's type is not supported, or the model would ignore the tensor and so answer
    /// wrongly.
    #[error("the tensor {name} is not supported: {cause}")]
    UnsupportedTensor { name: String, cause: String },
    /// The device has too little memory for the weights. `least` is the memory that they need with
    /// the smallest expert cache, if there can be one. `on_cpu` is their size on the CPU, and is
    /// given only if the device is a card and the host has room for them.
    #[error(
        "the weights take {}{}, but {device} has room for {}{}",
        roughly(*weights),
        least.map_or(String::new(), |x| format!(", or {} with the least expert cache and its buffers", roughly(x))),
        roughly(*room),
        on_cpu.map_or(String::new(), |x| format!("; on the CPU they take {} and fit", roughly(x)))
    )]
    TooLarge {
        weights: Bytes,
        least: Option<Bytes>,
        room: Bytes,
        device: String,
        on_cpu: Option<Bytes>,
    },
    /// The expert cache is given too little memory to work, or more than the device has left.
    #[error(
        "the expert cache is given {}; it needs at least {least}{}",
        roughly(*given),
        if *most == Bytes::MAX { String::new() } else { format!(", and {device} has {} left", roughly(*most)) }
    )]
    ExpertMemory { given: Bytes, least: Bytes, most: Bytes, device: String },
    /// The experts don't fit the card, and the host has too little memory to keep them for it.
    #[error(
        "the experts take {} of host memory, but the host has room for {}",
        roughly(*experts),
        roughly(*room)
    )]
    NoHostRoom { experts: Bytes, room: Bytes },
    /// The KV pool that was asked for takes more than the weights and any expert cache leave.
    #[error(
        "a KV pool of {pool} takes {}, but {device} has room for {}, or {most}",
        roughly(*size),
        roughly(*room)
    )]
    PoolTooLarge { pool: Tokens, size: Bytes, room: Bytes, most: Tokens, device: String },
    /// The memory that was asked for snapshots is more than the device has left.
    #[error(
        "snapshots are given {}, but {device} has room for {}",
        roughly(*given),
        roughly(*most)
    )]
    SnapshotMemory { given: Bytes, most: Bytes, device: String },
    /// Memory was set aside for an expert cache where there can be none.
    #[error("there is no expert cache to size: {cause}")]
    NoExpertCache { cause: &'static str },
    /// A [`Split`](crate::Split) doesn't match the model's layers, or its devices can't work
    /// together.
    #[error("the layer split is not possible: {0}")]
    BadSplit(String),
    /// One stage of a [`Split`](crate::Split) could not be loaded or started. Stages and
    /// layers count from 0.
    #[error("on stage {stage} (layers {} to {}), {cause}", layers.start, layers.end - 1)]
    Stage { stage: usize, layers: Range<usize>, cause: Box<ModelError> },
    /// One of the [`Limits`](crate::Limits), or one of the sizes given for a `Probe`, is out of
    /// range.
    #[error("{limit} is {value}, but must be from 1 to {most}")]
    BadLimit { limit: &'static str, value: u32, most: u32 },
    /// A [`Probe`](crate::Probe) was given no ids, an unknown id, or more ids than its context
    /// holds.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The back end's threads could not be started, or their first step failed.
    #[error("the back end did not start: {0}")]
    Start(Fault),
    /// The caller of [`Split::load_while`](crate::Split::load_while) stopped the load.
    #[error("the load was cancelled")]
    Cancelled,
    /// The device failed.
    #[error(transparent)]
    Device(#[from] DeviceError),
}

pub(crate) fn roughly(size: Bytes) -> String {
    const GIB: u64 = 1 << 30;
    if size.0 < GIB { size.to_string() } else { format!("{:.2} GiB", size.0 as f64 / GIB as f64) }
}

impl ModelError {
    pub(crate) fn io(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Io { path: path.into(), cause }
    }

    pub(crate) fn malformed(path: &Path, cause: impl ToString) -> Self {
        Self::Malformed { path: path.into(), cause: cause.to_string() }
    }

    /// Wraps an error with the stage that it came from, unless the model has only one stage.
    pub(crate) fn on_stage(
        stage: usize,
        layers: Range<usize>,
        stages: usize,
    ) -> impl FnOnce(Self) -> Self {
        move |cause| match stages {
            1 => cause,
            _ => Self::Stage { stage, layers, cause: Box::new(cause) },
        }
    }

    /// Returns `value` if it is from 1 to `most`.
    pub(crate) fn check_limit(limit: &'static str, value: u32, most: u32) -> Result<u32> {
        if (1..=most).contains(&value) {
            Ok(value)
        } else {
            Err(Self::BadLimit { limit, value, most })
        }
    }
}
