//! Decides whether a stage's weights fit its device, whole or with an expert cache, before any
//! weight is read.

use std::ops::Range;

use laneway_core::Bytes;
use laneway_device::{DeviceError, Program};

use crate::backend::{PICTURE_ROWS, Reserve};
use crate::decoder::Decoder;
use crate::error::{ModelError, Result};
use crate::host_memory::HostMemory;
use crate::offload::Budget;
use crate::target::Target;
use crate::vision::{Encoder, Schedule};
use crate::{Checkpoint, Config};

/// The layers of a model that one device holds, their program, and the memory that they take.
#[derive(Debug)]
pub(crate) struct Placement {
    pub(crate) config: Config,
    pub(crate) is_random: bool,
    /// The layers that the device holds. These are all of the model's, unless it is split.
    pub(crate) layers: Range<usize>,
    pub(crate) decoder: Decoder,
    /// The encoder's program. Only the first stage of a model that takes pictures has one.
    pub(crate) encoder: Option<Encoder>,
    /// The size of the weights that stay on the device.
    pub(crate) weights: Bytes,
    /// The size of the experts that a card keeps in pinned host memory.
    pub(crate) pinned: Bytes,
    /// The figures from which the expert cache is sized. `None` if all the experts stay on the
    /// device.
    pub(crate) budget: Option<Budget>,
}

impl Placement {
    pub(crate) fn program(&self) -> &Program {
        &self.decoder.blueprint.program
    }

    pub(crate) fn is_first(&self) -> bool {
        self.layers.start == 0
    }

    pub(crate) fn is_last(&self) -> bool {
        self.layers.end == self.config.spec.layers.len()
    }

    /// The bytes that one position takes in this stage's KV cache.
    pub(crate) fn kv_bytes(&self) -> Bytes {
        self.config.spec.kv_bytes(&self.layers)
    }

    /// The bytes that this stage's part of one recurrent state takes.
    pub(crate) fn state_bytes(&self) -> Bytes {
        self.config.spec.state_bytes(&self.layers)
    }
}

/// Places a model's stages one after another, and tracks the host memory that they take together.
#[derive(Debug)]
pub(crate) struct Placer<'a> {
    checkpoint: &'a Checkpoint,
    /// The user's size for each stage's expert cache.
    expert_memory: Option<Bytes>,
    /// The host memory that the stages so far have left.
    host: HostMemory,
}

impl<'a> Placer<'a> {
    pub(crate) fn new(
        checkpoint: &'a Checkpoint,
        expert_memory: Option<Bytes>,
        host: HostMemory,
    ) -> Self {
        Self { checkpoint, expert_memory, host }
    }

    /// Checks that `device` can run `layers` and has room for them, and readies its kernels.
    pub(crate) fn place(
        &mut self,
        device: &mut dyn Target,
        layers: &Range<usize>,
    ) -> Result<Placement> {
        let (checkpoint, config) = (self.checkpoint, self.checkpoint.config());
        let decoder =
            |is_cached| Decoder::new(&config.spec, &checkpoint.manifest, layers, is_cached);
        // It is not yet known whether the stage will have an expert cache, so the device is asked
        // about the program without one. The program with a cache has the same buffers and only a
        // subset of the operations, so the device accepts that too.
        let resident = decoder(false)?;
        let program = &resident.blueprint.program;
        device.accept(program)?;
        let encoder = config.vision.filter(|_| layers.start == 0);
        let encoder = encoder.map(|vision| Encoder::prepare(vision, device)).transpose()?;
        let info = device.describe();
        let for_pictures = encoder.iter().map(|it| Schedule::new(it, &info, PICTURE_ROWS).memory());
        let reserve = Reserve::new(&info, &config.spec, layers, for_pictures.sum());
        let placement = |decoder, weights, pinned, budget| {
            let (config, is_random, layers) =
                (config.clone(), checkpoint.is_random(), layers.clone());
            Placement { config, is_random, layers, decoder, encoder, weights, pinned, budget }
        };

        let budget = program.experts().map(|it| device.budget(checkpoint, layers, program, it));
        let budget = match (budget.transpose()?, self.expert_memory) {
            (Some(Some(budget)), _) => Some(budget),
            (Some(None), Some(_)) => {
                let cause = format!("{} has no expert cache to size", info.name);
                return Err(DeviceError::Unsupported(cause).into());
            }
            // A stage with only dense layers is fine, as long as another stage has experts.
            (None, Some(_)) if config.shape().experts.is_none() => {
                return Err(ModelError::NoExpertCache { cause: "the model has no experts" });
            }
            _ => None,
        };
        let [experts, rest] = checkpoint.sizes_on(device, layers)?;
        let experts = budget.as_ref().map_or(experts, |budget| budget.total(|size| size));
        let (weights, room) = (rest + experts, info.free_memory.unwrap_or(self.host.total));
        let is_card = info.is_card();
        let in_host = |size| if is_card { Bytes::ZERO } else { size };
        let stored =
            budget.as_ref().map_or(Bytes::ZERO, |it| it.total(|one| device.host_size(one)));
        // Experts that are stored on the host for a card are in pinned memory, and so can't be
        // swapped out.
        let pinnable = self.host.resident;
        let (least, most) = (budget.as_ref().map(Budget::least), reserve.leaves(room - rest));

        let can_cache = least.is_some_and(|least| least <= most);
        let is_whole = match self.expert_memory {
            Some(given) => given >= experts && weights <= room,
            // Weights that nearly fill a card would leave no room for the KV pool.
            None if can_cache && stored <= pinnable && is_card => reserve.allows(weights, room),
            None => weights <= room,
        };
        if is_whole {
            self.host = self.host.less(in_host(weights));
            return Ok(placement(resident, weights, Bytes::ZERO, None));
        }
        let on_cpu =
            Some(checkpoint.size_of_stage(layers)).filter(|&it| is_card && it <= self.host.total);
        let Some((mut budget, least)) = budget.zip(least).filter(|_| can_cache) else {
            let (device, least) = (info.name, least.map(|least| rest + reserve.with(least)));
            return Err(ModelError::TooLarge { weights, least, room, device, on_cpu });
        };
        if let Some(given) = self.expert_memory.filter(|given| !(least..=most).contains(given)) {
            return Err(ModelError::ExpertMemory { given, least, most, device: info.name });
        }
        if stored > pinnable {
            return Err(ModelError::NoHostRoom { experts: stored, room: pinnable });
        }
        // By default, an expert cache in host memory takes half of the memory that it could have.
        // The other half is for the KV pool, the system's file cache and other programs.
        budget.memory = self.expert_memory.or((!is_card).then(|| Bytes(most.0 / 2).max(least)));
        self.host = self.host.less(stored + in_host(rest + budget.memory.unwrap_or_default()));
        Ok(placement(decoder(true)?, rest, stored, Some(budget)))
    }
}
