//! From a model's name to its weights on a device.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use laneway_gguf::Gguf;
use laneway_models::{Checkpoint, Config};
use laneway_text::Tokenizer;

use crate::device::{DataSheet, Estimate, ExpertMatmul, Slack};
use crate::hardware::Placement;
use crate::locate::{Files, find};
use crate::template_file::TemplateFile;
use crate::watcher::{Interest, Watcher};
use crate::{Bytes, DeviceChoice, LayerSplit, Limits, LoadError, LoadProgress, Model, Weights};

/// Loads a model from a folder, from a GGUF file or from the Hugging Face hub.
///
/// Loading takes seconds, and downloading minutes. [`load`](Self::load) blocks for that long, and
/// [`load_async`](Self::load_async) does not. An absent device is reported before anything is
/// downloaded.
#[derive(Clone, derive_more::Debug)]
#[must_use]
pub struct Loader {
    model: PathBuf,
    placement: Placement,
    chat_template: Option<PathBuf>,
    mmproj: Option<PathBuf>,
    text_only: bool,
    #[debug(skip)]
    watcher: Watcher,
}

impl Loader {
    /// A loader for a folder, a GGUF file, or a name on the hub as [`locate`](crate::locate())
    /// finds it.
    pub fn new(model: impl AsRef<Path>) -> Self {
        let model = model.as_ref().to_owned();
        let kernel_cache = dirs::cache_dir().map(|folder| folder.join("laneway/kernels"));
        let placement = Placement { kernel_cache, ..Placement::default() };
        Self {
            model,
            placement,
            chat_template: None,
            mmproj: None,
            text_only: false,
            watcher: Watcher::new(drop),
        }
    }

    /// Chooses the device. The default is [`DeviceChoice::Auto`].
    pub fn device(mut self, device: DeviceChoice) -> Self {
        self.placement.choice = device;
        self
    }

    /// Spreads the layers over several devices, in place of the one [`device`](Self::device). The
    /// other settings apply to each.
    pub fn layer_split(mut self, split: impl Into<Option<LayerSplit>>) -> Self {
        self.placement.split = split.into();
        self
    }

    /// Chooses the CPU's kernels, in place of the fastest that the processor has.
    #[cfg(feature = "cpu")]
    pub fn isa(mut self, isa: impl Into<Option<crate::Isa>>) -> Self {
        self.placement.isa = isa.into();
        self
    }

    /// Sets how many threads compute on the CPU, in place of the CPU device's own choice.
    pub fn threads(mut self, threads: impl Into<Option<NonZeroUsize>>) -> Self {
        self.placement.threads = threads.into();
        self
    }

    /// Requires answers that don't depend on how requests are batched. The CPU, CUDA and HIP give
    /// such answers by default. With this set, the load fails on SYCL, with
    /// [`host_misses`](Self::host_misses), and on a GPU with an
    /// [`expert_matmul`](Self::expert_matmul) other than the default.
    pub fn exact(mut self, exact: bool) -> Self {
        self.placement.exact = exact;
        self
    }

    /// Lets the host's cores compute some of the experts that a GPU's cache lacks, in place of
    /// uploading them. Decoding can be faster, but an answer's rounding then depends on timing. It
    /// is off by default, and changes nothing where no GPU has an expert cache.
    #[cfg(feature = "cpu")]
    pub fn host_misses(mut self, host_misses: bool) -> Self {
        self.placement.host_misses = host_misses;
        self
    }

    /// Sets the folder in which CUDA and HIP keep their compiled kernels, or with `None` has each
    /// process compile its own. The default is `laneway/kernels` in the user's cache folder.
    pub fn kernel_cache(mut self, folder: impl Into<Option<PathBuf>>) -> Self {
        self.placement.kernel_cache = folder.into();
        self
    }

    /// Sets the most device memory that experts take, on each stage. If they need more, they stay
    /// in host memory behind a cache of this size. The default is what the device has free.
    pub fn expert_memory(mut self, size: impl Into<Option<Bytes>>) -> Self {
        self.placement.expert_memory = size.into();
        self
    }

    /// Sets how the experts' matmuls are issued.
    pub fn expert_matmul(mut self, matmul: ExpertMatmul) -> Self {
        self.placement.expert_matmul = matmul;
        self
    }

    /// Sets how many extra rows the buffers keep for padding, when experts are sorted into groups
    /// for batched matmuls. Without enough, the experts run one by one.
    pub fn expert_slack(mut self, slack: Slack) -> Self {
        self.placement.expert_slack = slack;
        self
    }

    /// Lays chats out with the template in this file, in place of the model's own. The file holds
    /// Jinja, or is JSON with a `chat_template`, as a `tokenizer_config.json` is.
    pub fn chat_template_file(mut self, path: impl Into<Option<PathBuf>>) -> Self {
        self.chat_template = path.into();
        self
    }

    /// Takes a GGUF model's encoder of pictures from this `mmproj` file. The default is a file in
    /// the model's folder that has `mmproj` in its name and the same `general.name` as the model.
    pub fn mmproj(mut self, path: impl Into<Option<PathBuf>>) -> Self {
        self.mmproj = path.into();
        self
    }

    /// Leaves out the model's encoder of pictures, which saves its memory. Pictures are then
    /// refused.
    pub fn text_only(mut self, text_only: bool) -> Self {
        self.text_only = text_only;
        self
    }

    /// Calls `watcher` as files are downloaded and weights are loaded.
    pub fn on_progress(mut self, watcher: impl Fn(LoadProgress) + Send + Sync + 'static) -> Self {
        self.watcher = Watcher::new(watcher);
        self
    }

    /// Loads the weights and the tokenizer.
    pub fn load(&self) -> Result<Model, LoadError> {
        let template = self.chat_template.as_deref().map(TemplateFile::read).transpose()?;
        let device = self.placement.clone().open()?;
        let path = find(&self.model, Files::All, &self.watcher)?;
        let checkpoint = self.with_encoder(Checkpoint::open(&path)?)?;
        // A template that is being replaced is not compiled, since it may be broken.
        let vocabulary = checkpoint.vocabulary()?;
        let is_gguf = vocabulary.is_some();
        let tokenizer = match vocabulary {
            Some(own) => {
                let source = own.chat_template.as_deref().filter(|_| template.is_none());
                Tokenizer::from_gguf_parts(&path, &own.tokenizer_json, source, own.named_tokens)?
            }
            None if template.is_some() => Tokenizer::from_folder_without_template(&path)?,
            None => Tokenizer::from_folder(&path)?,
        };
        let tokenizer =
            template.iter().try_fold(tokenizer, |own, file| file.apply_to(own, &self.watcher))?;
        let tokenizer = self.match_encoder(tokenizer, checkpoint.config(), is_gguf)?;
        Ok(Model { weights: device.load(&checkpoint, &self.watcher)?, tokenizer })
    }

    /// Has `tokenizer` prepare pictures for the encoder that was loaded, or say why there is none.
    fn match_encoder(
        &self,
        tokenizer: Tokenizer,
        config: &Config,
        is_gguf: bool,
    ) -> Result<Tokenizer, LoadError> {
        let could_see = if is_gguf { config.takes_mmproj() } else { tokenizer.takes_pictures() };
        let reason = match config.picture_row_side() {
            _ if !could_see => return Ok(tokenizer),
            Some(side) if is_gguf => return Ok(tokenizer.with_qwen_pictures(side)?),
            Some(_) => return Ok(tokenizer),
            None if self.text_only => "it was loaded for text only",
            None if is_gguf => {
                "no mmproj file with its name was found beside it: give one to --mmproj or Loader::mmproj"
            }
            None => "its checkpoint has no encoder",
        };
        Ok(tokenizer.without_encoder(reason))
    }

    /// The async form of [`load`](Self::load). It works on another thread, under any executor.
    ///
    /// Dropping the future cancels the load. A download stops even if the hub is silent, and the
    /// next load continues it. Weights stop after the tensor that is being read, and are freed.
    ///
    /// ```no_run
    /// use std::time::Duration;
    ///
    /// use laneway::{LoadError, Loader, Model};
    /// use smol::future::FutureExt;
    ///
    /// async fn within_a_minute(loader: Loader) -> Option<Result<Model, LoadError>> {
    ///     let too_late = async {
    ///         smol::Timer::after(Duration::from_secs(60)).await;
    ///         None
    ///     };
    ///     async { Some(loader.load_async().await) }.or(too_late).await
    /// }
    /// ```
    pub fn load_async(&self) -> impl Future<Output = Result<Model, LoadError>> + Send + use<> {
        let mut loader = self.clone();
        async move {
            let interest = Interest::default();
            loader.watcher.tie_to(&interest);
            blocking::unblock(move || loader.load()).await
        }
    }

    /// Loads the weights without a tokenizer, for an engine that takes and returns token ids.
    pub fn load_weights(&self) -> Result<Weights, LoadError> {
        let device = self.placement.clone().open()?;
        let checkpoint = Checkpoint::open(find(&self.model, Files::All, &self.watcher)?)?;
        Ok(device.load(&self.with_encoder(checkpoint)?, &self.watcher)?)
    }

    /// Generates random weights of the model's shape from `seed`, for measuring speed. Only the
    /// model's config is read, so the loader's path may be the config file itself.
    pub fn random_weights(&self, seed: u64) -> Result<Weights, LoadError> {
        self.draw(|config| Checkpoint::random(config, seed))
    }

    /// As [`random_weights`](Self::random_weights), with routers that favour some experts by Zipf's
    /// law, for measuring an expert cache.
    pub fn zipf_weights(&self, seed: u64) -> Result<Weights, LoadError> {
        self.draw(|config| Checkpoint::zipf(config, seed))
    }

    /// Estimates the model's back end, within `limits`, on a card that is known only from its data
    /// sheet. Only the model's config is read, or a GGUF file's header, and no device is opened.
    ///
    /// The weights have `weight_bits` each, scales included. By default they have a GGUF file's own
    /// types, or are in bf16.
    pub fn estimate(
        &self,
        sheet: DataSheet,
        weight_bits: Option<f64>,
        mut limits: Limits,
    ) -> Result<Estimate, LoadError> {
        let path = find(&self.model, Files::Config, &self.watcher)?;
        let checkpoint = match Gguf::is_at(&path) {
            true => Checkpoint::open(&path)?,
            false => Checkpoint::random(Config::read(&path)?, 0),
        };
        limits.expert_memory = limits.expert_memory.or(self.placement.expert_memory);
        Ok(self.with_encoder(checkpoint)?.estimate(sheet, weight_bits, limits)?)
    }

    fn draw(&self, checkpoint: impl FnOnce(Config) -> Checkpoint) -> Result<Weights, LoadError> {
        let device = self.placement.clone().open()?;
        let config = Config::read(find(&self.model, Files::Config, &self.watcher)?)?;
        Ok(device.load(&self.with_encoder(checkpoint(config))?, &self.watcher)?)
    }

    /// Applies the settings that choose the encoder of pictures.
    fn with_encoder(&self, checkpoint: Checkpoint) -> Result<Checkpoint, LoadError> {
        Ok(match &self.mmproj {
            _ if self.text_only => checkpoint.text_only(),
            Some(path) => checkpoint.with_mmproj(path)?,
            None => checkpoint,
        })
    }
}

#[cfg(all(test, feature = "cpu"))]
mod tests {
    use laneway_models::ModelError;

    use super::*;

    #[test]
    fn weights_stop_loading_when_nobody_waits_for_them() {
        let config = tempfile::NamedTempFile::new().unwrap();
        let sizes = r#"{"model_type": "llama", "vocab_size": 64, "num_hidden_layers": 2,
            "hidden_size": 64, "intermediate_size": 32, "num_attention_heads": 2,
            "max_position_embeddings": 64}"#;
        std::fs::write(&config, sizes).unwrap();
        let (mut loader, interest) =
            (Loader::new(&config).device(DeviceChoice::Cpu), Interest::default());
        loader.watcher.tie_to(&interest);
        assert!(loader.random_weights(0).is_ok());
        drop(interest);
        assert!(matches!(loader.random_weights(0), Err(LoadError::Model(ModelError::Cancelled))));
    }
}
