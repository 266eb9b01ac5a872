//! A model that is loaded and ready to be started.

use laneway_core::{Rules, TokenId};
use laneway_engine::{Driver, Engine};
use laneway_models::{Config, Limits, ModelBackend, ModelError, SplitModel};
use laneway_text::{TextEngine, Tokenizer};

use crate::LoadError;
use crate::device::MatmulCounts;

/// A model's weights on a device, with its tokenizer. Clones share both.
#[derive(Clone, Debug)]
pub struct Model {
    pub(crate) weights: Weights,
    pub(crate) tokenizer: Tokenizer,
}

impl Model {
    /// Allocates a KV cache within `limits`, and builds an engine over it that follows `policy`.
    ///
    /// Nothing runs until the driver is polled: spawn it on your executor. To set more of the
    /// engine, build it yourself over [`Weights::backend`], and pass it to [`Self::text_engine`].
    pub fn start(
        &self,
        policy: impl Into<Rules>,
        limits: Limits,
    ) -> Result<(TextEngine, Driver), LoadError> {
        let backend = self.weights.backend(limits)?;
        let (engine, driver) = Engine::builder(backend).policy(policy).build()?;
        Ok((self.text_engine(engine), driver))
    }

    /// The async form of [`start`](Self::start), which blocks while it allocates and runs a first
    /// step. It does that on another thread, under any executor.
    pub async fn start_async(
        &self,
        policy: impl Into<Rules>,
        limits: Limits,
    ) -> Result<(TextEngine, Driver), LoadError> {
        let (model, policy) = (self.clone(), policy.into());
        blocking::unblock(move || model.start(policy, limits)).await
    }

    /// Gives `engine` this model's tokenizer, stop tokens and sampling settings.
    pub fn text_engine(&self, engine: Engine) -> TextEngine {
        let config = self.weights.config();
        TextEngine::new(engine, self.tokenizer.clone())
            .with_stop_tokens(config.stop_tokens())
            .with_sampling(config.sampling().cloned())
    }

    /// The model's weights.
    pub fn weights(&self) -> &Weights {
        &self.weights
    }

    /// The model's tokenizer and chat template.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }
}

/// A model's weights, on whichever devices were chosen. Clones share them.
#[derive(Clone, derive_more::Debug)]
#[debug("Weights {{ device: {:?}, .. }}", self.device_name())]
pub struct Weights(pub(crate) SplitModel);

impl Weights {
    /// Allocates a KV cache within `limits`, and returns a back end for [`Engine::builder`].
    pub fn backend(&self, limits: Limits) -> Result<ModelBackend, LoadError> {
        Ok(self.0.backend(limits)?)
    }

    /// Computes the log-probability of each of `ids[first..]`, given the ids before it, without an
    /// engine. `ids[0]` has no log-probability. The call blocks for about as long as a prefill of
    /// `ids`.
    pub fn logprobs(&self, ids: &[TokenId], first: usize) -> Result<Vec<f32>, ModelError> {
        self.0.logprobs(ids, first)
    }

    /// The model's architecture and sizes.
    pub fn config(&self) -> &Config {
        self.0.config()
    }

    /// A description, for display, of the processor or card and the kernels that it uses. For a
    /// split model it names each device.
    pub fn device_name(&self) -> String {
        self.0.device_names()
    }

    /// For each stage, counts of how its device has run the experts' matmuls: in sorted groups, or
    /// one by one.
    pub fn matmul_counts(&self) -> Vec<MatmulCounts> {
        self.0.matmul_counts()
    }

    /// Whether the weights were generated at random, and not loaded from a checkpoint.
    pub fn is_random(&self) -> bool {
        self.0.is_random()
    }
}
