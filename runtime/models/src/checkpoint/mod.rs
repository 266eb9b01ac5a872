//! A config and the weights that go with it, before they are on a device.

mod experts;
mod folder;
mod gguf;
mod header;
mod random;
mod stored;
mod weight_file;
mod zipf;

use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::Range;
use std::path::Path;

use laneway_core::Bytes;
use laneway_device::{Device, DeviceError, Dtype, Tensor};
use laneway_gguf::{Gguf, Vocabulary};

pub(crate) use self::gguf::{Dialect, GgufFile};
use self::stored::StoredTensors;
use crate::config::{CONFIG, Config};
use crate::error::{ModelError, Result};
use crate::manifest::{ExpertTensors, Manifest, Role, Weight};

/// A model's config and weights: a folder of safetensors, a GGUF file, or random numbers.
#[derive(Debug)]
pub struct Checkpoint {
    config: Config,
    pub(crate) manifest: Manifest,
    source: Source,
}

#[derive(Debug)]
enum Source {
    Files { tensors: StoredTensors, gguf: Option<GgufFile> },
    Random { seed: u64, zipf: bool },
}

impl Checkpoint {
    /// Opens a GGUF file, or a folder with `config.json` and either `model.safetensors`, or
    /// `model.safetensors.index.json` and its shards.
    ///
    /// This reads only the files' headers, and checks every tensor's presence, shape and type. The
    /// files stay open. A file may be renamed or replaced by a rename, but after a write to a file
    /// every read of that file fails.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, ModelError> {
        let path = path.as_ref();
        let gguf = path.is_file().then(|| GgufFile::open(path)).transpose()?;
        let (config, tensors) = match &gguf {
            Some(file) => (file.config()?, file.tensors()),
            None => {
                refuse_gguf_folder(path)?;
                (Config::read(path)?, folder::tensors(path)?)
            }
        };
        let names = if gguf.is_some() { &gguf::NAMES } else { &config.architecture.names };
        let manifest = Manifest::new(&config, names, &|name| tensors.has(name));
        manifest.weights().try_for_each(|weight| tensors.check(weight))?;
        gguf.iter().try_for_each(|file| file.refuse_extra_tensors(&manifest))?;
        Ok(Self { config, manifest, source: Source::Files { tensors, gguf } })
    }

    /// Random weights in bf16, the same for the same `seed`, made as they are loaded.
    ///
    /// They are scaled so that attention is sharp and every layer moves the logits. The answers are
    /// nonsense, but take as long as real ones and change if a kernel is wrong.
    pub fn random(config: Config, seed: u64) -> Self {
        Self::drawn(config, seed, false)
    }

    /// As [`random`](Self::random), with routers that favour some experts. An expert's share of the
    /// rows is about inversely proportional to its rank, and the ranks differ between layers.
    pub fn zipf(config: Config, seed: u64) -> Self {
        Self::drawn(config, seed, true)
    }

    fn drawn(config: Config, seed: u64, zipf: bool) -> Self {
        let manifest = Manifest::new(&config, &config.architecture.names, &|_| false);
        Self { config, manifest, source: Source::Random { seed, zipf } }
    }

    /// The model's config.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Whether the weights came from [`random`](Self::random) or [`zipf`](Self::zipf).
    pub fn is_random(&self) -> bool {
        matches!(self.source, Source::Random { .. })
    }

    /// The tokenizer and chat template inside a GGUF file. `None` for other checkpoints.
    pub fn vocabulary(&self) -> Result<Option<Vocabulary>, ModelError> {
        match &self.source {
            Source::Files { gguf: Some(file), .. } => Ok(Some(file.gguf.vocabulary()?)),
            _ => Ok(None),
        }
    }

    /// The size of the weights: quantised ones as they are stored, and the others in bf16.
    pub fn size(&self) -> Bytes {
        self.size_of_stage(&(0..self.config.spec.layers.len()))
    }

    /// The [`size`](Self::size) of the weights that the stage with `layers` needs.
    pub(crate) fn size_of_stage(&self, layers: &Range<usize>) -> Bytes {
        self.manifest.stage(layers).map(|weight| self.size_of(weight)).sum()
    }

    pub(crate) fn size_of(&self, weight: &Weight) -> Bytes {
        let quantised = self.dtype(weight).ok().filter(|dtype| dtype.is_quantised());
        weight.size_in(quantised.unwrap_or(Dtype::Bf16))
    }

    /// The memory that a stage's routed experts take on `device`, and the memory that its other
    /// weights take. A device may widen quantised weights, so these can exceed the stored sizes.
    pub(crate) fn sizes_on(
        &self,
        device: &impl Device,
        layers: &Range<usize>,
    ) -> Result<[Bytes; 2]> {
        let size = |weight: &Weight| Ok(device.room_for(self.dtype(weight)?, weight.len()));
        let experts = layers.clone().filter_map(|layer| self.manifest.experts(layer));
        let experts = experts.flat_map(ExpertTensors::weights).map(size).sum::<Result<Bytes>>()?;
        Ok([experts, self.manifest.stage(layers).map(size).sum::<Result<Bytes>>()? - experts])
    }

    /// Writes `config.json` and `model.safetensors` into `folder`, which must have neither. A
    /// checkpoint that was opened from a GGUF file can't be saved.
    pub fn save(&self, folder: impl AsRef<Path>) -> Result<(), ModelError> {
        let folder = folder.as_ref();
        if matches!(self.source, Source::Files { gguf: Some(_), .. }) {
            let cause = "a GGUF file can't be saved as safetensors";
            return Err(ModelError::io(folder)(io::Error::new(io::ErrorKind::Unsupported, cause)));
        }
        fs::create_dir_all(folder).map_err(ModelError::io(folder))?;
        let path = folder.join(CONFIG);
        File::create_new(&path)
            .and_then(|mut file| file.write_all(self.config.to_json().as_bytes()))
            .map_err(ModelError::io(&path))?;

        let path = folder.join(Self::SINGLE);
        let typed = self.manifest.weights().map(|weight| Ok((weight, self.dtype(weight)?)));
        let mut file = header::create(&path, &typed.collect::<Result<Vec<_>>>()?)?;
        let mut buffer = Vec::new();
        self.manifest.weights().try_for_each(|weight| {
            let tensor = self.read(&[weight], &mut buffer)?[0];
            file.write_all(tensor.bytes()).map_err(ModelError::io(&path))
        })
    }

    /// Reads `weights` into `buffer`.
    ///
    /// Mapping the file would save this copy. But mapped pages count as the process's memory on top
    /// of the device's copy, and the process is killed if a mapped file shrinks.
    pub(crate) fn read<'a>(
        &self,
        weights: &[&Weight],
        buffer: &'a mut Vec<u8>,
    ) -> Result<Vec<Tensor<'a>>> {
        let size_of = |weight: &Weight| Ok(weight.size_in(self.dtype(weight)?));
        let size = weights.iter().copied().map(size_of).sum::<Result<Bytes>>()?;
        let mut tensors = Vec::with_capacity(weights.len());
        let mut free = grow(buffer, size.get())?;
        for &weight in weights {
            let bytes;
            (bytes, free) = free.split_at_mut(size_of(weight)?.get());
            match &self.source {
                Source::Files { tensors, gguf } => {
                    tensors.entry(weight)?.start.read(0, bytes)?;
                    if let Some(file) = gguf {
                        file.reorder(weight, self.config.spec.attention().heads.size, bytes);
                    }
                }
                &Source::Random { seed, zipf } => {
                    random::Numbers::new(weight, &self.config.spec, seed).fill(bytes, 0);
                    if zipf
                        && weight.role == Role::Router
                        && let Some(experts) = self.config.shape().experts
                    {
                        zipf::skew(bytes, experts.count, experts.per_row);
                    }
                }
            }
            let rows = weight.len() as usize / weight.columns();
            tensors.push(Tensor::new(self.dtype(weight)?, rows, weight.columns(), bytes)?);
        }
        Ok(tensors)
    }

    fn dtype(&self, weight: &Weight) -> Result<Dtype> {
        match &self.source {
            Source::Files { tensors, .. } => tensors.dtype(weight),
            Source::Random { .. } => Ok(Dtype::Bf16),
        }
    }
}

/// Fails if `folder` can't be read, or has a GGUF file in place of a config.
fn refuse_gguf_folder(folder: &Path) -> Result<()> {
    let entries = fs::read_dir(folder).map_err(ModelError::io(folder))?;
    let ggufs = entries.flatten().map(|entry| entry.path()).filter(|path| Gguf::is_at(path));
    let file = if folder.join(CONFIG).exists() { None } else { ggufs.min() };
    file.map_or(Ok(()), |file| Err(ModelError::GgufFolder { file }))
}

/// The first `size` bytes of `buffer`, which is grown if it is shorter.
fn grow(buffer: &mut Vec<u8>, size: usize) -> Result<&mut [u8], DeviceError> {
    if let Some(more) = size.checked_sub(buffer.len()) {
        let full =
            |_| DeviceError::OutOfMemory { purpose: "reading a tensor", size: Bytes::of(size) };
        buffer.try_reserve_exact(more).map_err(full)?;
        buffer.resize(size, 0);
    }
    Ok(&mut buffer[..size])
}
