//! A config and the weights that go with it, before they are on a device.

mod folder;
mod gguf;
mod header;
mod random;
mod read;
mod stored;
mod table;
mod weight_file;
mod zipf;

use std::ops::Range;
use std::path::Path;

use laneway_core::Bytes;
use laneway_device::{Dtype, ExpertShape};
use laneway_gguf::Vocabulary;

use self::gguf::GgufFile;
pub(crate) use self::gguf::config::{Dialect, read as read_gguf_config};
pub(crate) use self::gguf::hybrid::Generation;
use self::stored::StoredTensors;
pub(crate) use self::table::TableRows;
use crate::Config;
use crate::error::{ModelError, Result};
use crate::manifest::{Manifest, Weight};
use crate::target::Target;

/// A model's config and weights: a folder of safetensors, a GGUF file, or random numbers.
#[derive(Debug)]
pub struct Checkpoint {
    config: Config,
    pub(crate) manifest: Manifest,
    source: Source,
}

/// Where a checkpoint's numbers come from. For random ones, `zipf` holds the experts' shape if the
/// routers are to favour some experts.
#[derive(Debug)]
enum Source {
    Files { tensors: StoredTensors, gguf: Option<GgufFile> },
    Random { seed: u64, zipf: Option<ExpertShape> },
}

impl Checkpoint {
    /// Opens a GGUF file, or a folder with `config.json` and either `model.safetensors`, or
    /// `model.safetensors.index.json` and its shards.
    ///
    /// A GGUF model that takes pictures gets its encoder from an `mmproj` file in the same folder,
    /// if one has the model's `general.name`.
    ///
    /// This reads only the files' headers, and checks every tensor's presence, shape and type. The
    /// files stay open. A file may be renamed or replaced by a rename, but after a write to a file
    /// every read of that file fails.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, ModelError> {
        let path = path.as_ref();
        if path.is_file() { gguf::open(path) } else { folder::open(path) }
    }

    /// Random weights in bf16, the same for the same `seed`, made as they are loaded.
    ///
    /// They are scaled so that attention is sharp and every layer moves the logits. The answers are
    /// nonsense, but take as long as real ones and change if a kernel is wrong.
    pub fn random(config: Config, seed: u64) -> Self {
        let manifest = Manifest::new(&config, &config.architecture.names, &|_| false);
        Self { config, manifest, source: Source::Random { seed, zipf: None } }
    }

    /// As [`random`](Self::random), with routers that favour some experts. An expert's share of the
    /// rows is about inversely proportional to its rank, and the ranks differ between layers.
    pub fn zipf(config: Config, seed: u64) -> Self {
        let source = Source::Random { seed, zipf: config.shape().experts };
        Self { source, ..Self::random(config, seed) }
    }

    /// Leaves out the encoder of pictures, if there is one, so that it takes no memory.
    #[must_use]
    pub fn text_only(mut self) -> Self {
        (self.config.vision, self.manifest.encoder) = (None, Vec::new());
        self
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
        let Source::Files { gguf: Some(file), .. } = &self.source else { return Ok(None) };
        Ok(Some(Vocabulary::new(&file.metadata).map_err(|flaw| flaw.at(&file.path))?))
    }

    /// The size of the weights: quantised ones as they are stored, and the others in bf16. An
    /// n-gram table doesn't count, because it is never loaded.
    pub fn size(&self) -> Bytes {
        self.size_of_stage(&(0..self.config.spec.layers.len()))
    }

    /// The [`size`](Self::size) of the weights that the stage with `layers` needs.
    pub(crate) fn size_of_stage(&self, layers: &Range<usize>) -> Bytes {
        self.manifest.stage(layers).map(|weight| self.size_of(weight)).sum()
    }

    pub(crate) fn size_of(&self, weight: &Weight) -> Bytes {
        self.dtype(weight).unwrap_or(Dtype::Bf16).size_in_memory(weight.len())
    }

    /// The memory that a stage's routed experts take on `device`, and the memory that its other
    /// weights take. A device may widen quantised weights, so these can exceed the stored sizes.
    pub(crate) fn sizes_on(
        &self,
        device: &dyn Target,
        layers: &Range<usize>,
    ) -> Result<[Bytes; 2]> {
        let size = |weight: &Weight| Ok(device.weights_size(self.dtype(weight)?, weight.len()));
        let experts = self.manifest.experts_in(layers).flat_map(|tensors| &tensors.weights);
        let experts = experts.map(size).sum::<Result<Bytes>>()?;
        Ok([experts, self.manifest.stage(layers).map(size).sum::<Result<Bytes>>()? - experts])
    }

    /// Reads each tensor in turn, and gives its name, shape and bytes. Tests make files from these.
    /// N-gram tables are included only if they are random.
    #[doc(hidden)]
    pub fn tensors(&self) -> impl Iterator<Item = Result<(&str, &[usize], Vec<u8>)>> {
        let tables = self.manifest.tables.iter().filter(|_| self.is_random());
        self.manifest.weights().chain(tables).map(|weight| {
            let (mut as_stored, mut bytes) = (weight.clone(), Vec::new());
            as_stored.interleaving = None;
            self.read(&[as_stored], &mut bytes)?;
            Ok((&weight.name[..], &weight.shape[..], bytes))
        })
    }

    fn dtype(&self, weight: &Weight) -> Result<Dtype> {
        match &self.source {
            Source::Files { tensors, .. } => tensors.dtype(weight),
            Source::Random { .. } => Ok(Dtype::Bf16),
        }
    }
}
