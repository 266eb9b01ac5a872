//! A config and the weights that go with it, before they are on a device.

mod files;
mod header;
mod random;

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use laneway_device::{DeviceError, Dtype, Tensor};
use laneway_engine::Bytes;

use self::files::Files;
use crate::config::{CONFIG, Config};
use crate::error::{ModelError, Result};
use crate::manifest::{Manifest, Weight};

/// A model's config and weights: a folder of safetensors, or random numbers.
#[derive(Debug)]
pub struct Checkpoint {
    config: Config,
    pub(crate) manifest: Manifest,
    source: Source,
}

#[derive(Debug)]
enum Source {
    Files(Files),
    Random { seed: u64 },
}

impl Checkpoint {
    /// Opens a folder with `config.json` and either `model.safetensors`, or
    /// `model.safetensors.index.json` and its shards.
    ///
    /// It reads only the files' headers, and checks every tensor's presence, shape and type.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self, ModelError> {
        let folder = folder.as_ref();
        fs::read_dir(folder).map_err(ModelError::io(folder))?;
        let config = Config::read(folder)?;
        let files = Files::open(folder)?;
        let manifest = Manifest::new(&config, &config.architecture.names, &|name| files.has(name));
        manifest.weights().try_for_each(|weight| files.check(weight))?;
        Ok(Self { config, manifest, source: Source::Files(files) })
    }

    /// Random weights in bf16, the same for the same `seed`, made as they are loaded.
    ///
    /// They are scaled so that attention is sharp and every layer moves the logits. The answers
    /// are nonsense, but take as long as real ones and show a wrong kernel.
    pub fn random(config: Config, seed: u64) -> Self {
        let manifest = Manifest::new(&config, &config.architecture.names, &|_| false);
        Self { config, manifest, source: Source::Random { seed } }
    }

    /// Its config.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Whether it came from [`random`](Self::random).
    pub fn is_random(&self) -> bool {
        matches!(self.source, Source::Random { .. })
    }

    /// The size of its weights in bf16, as a device holds them.
    pub fn size(&self) -> Bytes {
        self.manifest.weights().map(|weight| self.size_of(weight)).sum()
    }

    pub(crate) fn size_of(&self, weight: &Weight) -> Bytes {
        Bytes(2 * weight.len())
    }

    /// Writes `config.json` and `model.safetensors` into `folder`, which must have neither.
    pub fn save(&self, folder: impl AsRef<Path>) -> Result<(), ModelError> {
        let folder = folder.as_ref();
        fs::create_dir_all(folder).map_err(ModelError::io(folder))?;
        let path = folder.join(CONFIG);
        File::create_new(&path)
            .and_then(|mut file| file.write_all(self.config.to_json().as_bytes()))
            .map_err(ModelError::io(&path))?;

        let path = folder.join(files::SINGLE);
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
    /// A mapping would save this copy, but its pages count as the process's memory beside the
    /// device's own layout, and a file that shrinks under it kills the process.
    pub(crate) fn read<'a>(
        &self,
        weights: &[&Weight],
        buffer: &'a mut Vec<u8>,
    ) -> Result<Vec<Tensor<'a>>> {
        let size_of = |weight: &Weight| Ok(Bytes(weight.len() * self.dtype(weight)?.size() as u64));
        let size = weights.iter().copied().map(size_of).sum::<Result<Bytes>>()?;
        if let Some(more) = size.get().checked_sub(buffer.len()) {
            let full = |_| DeviceError::OutOfMemory { purpose: "reading a tensor", size };
            buffer.try_reserve_exact(more).map_err(full)?;
            buffer.resize(size.get(), 0);
        }

        let mut tensors = Vec::with_capacity(weights.len());
        let mut free = &mut buffer[..];
        for &weight in weights {
            let bytes;
            (bytes, free) = free.split_at_mut(size_of(weight)?.get());
            match &self.source {
                Source::Files(files) => files.read(weight, bytes)?,
                Source::Random { seed } => random::fill(bytes, weight, &self.config.decoder, *seed),
            }
            let rows = weight.len() as usize / weight.columns();
            tensors.push(Tensor::new(self.dtype(weight)?, rows, weight.columns(), bytes)?);
        }
        Ok(tensors)
    }

    fn dtype(&self, weight: &Weight) -> Result<Dtype> {
        match &self.source {
            Source::Files(files) => files.dtype(weight),
            Source::Random { .. } => Ok(Dtype::Bf16),
        }
    }
}
