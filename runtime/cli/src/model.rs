//! The flags that choose a model, its device and its limits, for every subcommand that runs one.

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::{io, thread};

use anyhow::{Result, ensure};
use clap::builder::ArgPredicate;
use laneway::device::StageMemory;
use laneway::{Bytes, DeviceChoice, Driver, Isa, LayerSplit, Limits, Loader, Model, Rows, Tokens};
use smol::future::FutureExt;

use crate::experts::ExpertArgs;
use crate::numbers::size;
use crate::{bars, pictures};

#[derive(clap::Args)]
#[command(next_help_heading = "Model and device")]
pub struct ModelArgs {
    /// A model's name on the Hugging Face hub, a folder or a GGUF file. With --picture, the default
    /// is SmolVLM-256M
    #[arg(
        long,
        short,
        value_name = "M",
        default_value = "ibm-granite/granite-3.1-1b-a400m-instruct",
        default_value_if("picture", ArgPredicate::IsPresent, pictures::MODEL)
    )]
    pub model: PathBuf,
    /// auto, cpu, cuda, hip or sycl, optionally with an index (cuda:1). auto uses CUDA if it is
    /// available, and otherwise the CPU
    #[arg(long, default_value = "auto")]
    device: DeviceChoice,
    /// Split the layers over several devices, as in cuda:0=25,cpu. Devices with no number share the
    /// remaining layers equally
    #[arg(long, value_name = "DEVICE[=LAYERS],...", conflicts_with = "device")]
    layer_split: Option<LayerSplit>,
    /// With --layer-split, divide the streams into this many groups (micro-batches), so that the
    /// devices can work on different groups at once [default: 1]
    #[arg(long, value_name = "N")]
    batch_groups: Option<NonZeroU32>,
    /// The CPU's instruction set: avx512-bf16, avx512, avx2 or portable [default: the fastest
    /// available]
    #[arg(long, value_name = "SET")]
    isa: Option<Isa>,
    /// How many threads to compute with on the CPU [default: one per core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// Refuse any device or setting whose answers depend on how requests are batched
    #[arg(long)]
    exact: bool,
    /// Where to cache compiled GPU kernels [default: laneway/kernels in your cache folder]
    #[arg(long, value_name = "FOLDER")]
    kernel_cache: Option<PathBuf>,
    /// How many requests can run at once [default: as many as the command needs]
    #[arg(long, value_name = "N")]
    slots: Option<NonZeroU32>,
    /// How many tokens the KV cache holds, for all requests together [default: as many as the
    /// command needs, or for a server a share of the free memory]
    #[arg(long, value_name = "N")]
    kv_tokens: Option<NonZeroU32>,
    /// The file that holds a GGUF model's encoder of pictures [default: the model's own mmproj file,
    /// if it is in the same folder]
    #[arg(long, value_name = "FILE")]
    mmproj: Option<PathBuf>,
    /// Leave out the model's encoder of pictures, to save its memory
    #[arg(long, conflicts_with = "mmproj")]
    text_only: bool,
    /// The most rows that a picture becomes, for a model that takes pictures of any size. A larger
    /// picture is scaled down [default: 4096, or half of the context if that is less]
    #[arg(long, value_name = "N")]
    picture_rows: Option<NonZeroU32>,
    /// For a model with recurrent state, the memory for snapshots of it, as in 4GiB. A prompt can
    /// reuse a prefix only up to a snapshot [default: a share of the free memory]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    snapshot_memory: Option<Bytes>,
    #[command(flatten)]
    experts: ExpertArgs,
}

impl ModelArgs {
    /// A loader for the chosen model. It shows progress bars until it is dropped.
    pub fn loader(&self) -> Loader {
        let mut loader = self.experts.configure(Loader::new(&self.model));
        if let Some(folder) = &self.kernel_cache {
            loader = loader.kernel_cache(folder.clone());
        }
        loader
            .device(self.device)
            .layer_split(self.layer_split.clone())
            .isa(self.isa)
            .threads(self.threads)
            .exact(self.exact)
            .mmproj(self.mmproj.clone())
            .text_only(self.text_only)
            .on_progress(bars::loading())
    }

    /// The limits for a command that runs `at_once` requests together.
    pub fn limits(&self, at_once: u32) -> Result<Limits> {
        let slots = self.slots.map_or(at_once, NonZeroU32::get);
        ensure!(slots >= at_once, "--slots {slots} is too few: {at_once} requests run at once");
        Ok(self.given_limits().slots(slots))
    }

    /// The limits set by flags. The device chooses the rest.
    pub fn given_limits(&self) -> Limits {
        let mut limits = self.experts.limits();
        limits.slots = self.slots.map(NonZeroU32::get);
        limits.batch_groups = self.batch_groups.map(NonZeroU32::get);
        limits.picture_rows = self.picture_rows.map(|rows| Rows(rows.get()));
        limits.pool = self.kv_tokens.map(|tokens| Tokens(tokens.get()));
        limits.snapshot_memory = self.snapshot_memory;
        limits
    }
}

/// The flags of the subcommands that answer chats: `run`, `chat` and `serve`.
#[derive(clap::Args)]
#[command(next_help_heading = "Model and device")]
pub struct ChatModelArgs {
    /// The most tokens in one request, prompt and answer together [default: the model's context,
    /// which is also the most allowed]
    #[arg(long, value_name = "N")]
    context: Option<NonZeroU32>,
    /// A Jinja chat template, or a tokenizer_config.json that has one, to replace the model's own
    #[arg(long, value_name = "FILE")]
    chat_template: Option<PathBuf>,
    #[command(flatten)]
    base: ModelArgs,
}

impl ChatModelArgs {
    /// Takes a model that was named without a flag, if there is one, in place of `--model`.
    pub fn choose(&mut self, named: Option<PathBuf>) {
        if let Some(model) = named {
            self.base.model = model;
        }
    }

    /// The model as the user named it.
    pub fn name(&self) -> String {
        self.base.model.display().to_string()
    }

    pub fn load(&self) -> Result<Model> {
        let model = self.base.loader().chat_template_file(self.chat_template.clone()).load()?;
        let most = model.weights().config().context();
        if let Some(context) = self.context {
            ensure!(
                context.get() <= most.0,
                "--context {context} is past the model's context of {most}"
            );
        }
        Ok(model)
    }

    /// As [`ModelArgs::limits`].
    pub fn limits(&self, at_once: u32) -> Result<Limits> {
        self.base.limits(at_once).map(|limits| self.with_context(limits))
    }

    /// As [`ModelArgs::given_limits`].
    pub fn given_limits(&self) -> Limits {
        self.with_context(self.base.given_limits())
    }

    fn with_context(&self, mut limits: Limits) -> Limits {
        limits.context = self.context.map(|tokens| Tokens(tokens.get()));
        limits
    }
}

/// Prints how each stage's memory was divided.
pub fn note_memory(stages: &[StageMemory]) {
    stages.iter().for_each(|stage| bars::note(format_args!("Memory on {stage}")));
}

/// Runs the engine's driver on a thread of its own.
pub fn spawn_driver(driver: Driver) -> io::Result<()> {
    thread::Builder::new().name("laneway-driver".into()).spawn(|| smol::block_on(driver)).map(drop)
}

/// Runs `work` and the engine's driver together on this thread, leaving the other cores to the
/// device.
pub fn drive<T>(driver: Driver, work: impl Future<Output = Result<T>>) -> Result<T> {
    smol::block_on(work.or(async {
        driver.await;
        // If the driver ends, it has failed every request with the reason, so let `work` finish and
        // report that.
        std::future::pending().await
    }))
}
