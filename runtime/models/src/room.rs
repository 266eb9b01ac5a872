//! Whether a checkpoint's weights fit a device, whole or with an expert cache. This is found out
//! before any is read.

use std::ops::Range;

use laneway_core::Bytes;
use laneway_device::{Device, DeviceError, Shape};

use crate::Checkpoint;
use crate::backend::Reserve;
use crate::error::{ModelError, Result};
use crate::experts::Budget;
use crate::host_memory::HostMemory;

/// The memory that one stage's weights take.
#[derive(Clone, Debug)]
pub(crate) struct Allotment {
    /// Those that stay on the device.
    pub(crate) weights: Bytes,
    /// The experts that a card keeps in host memory.
    pub(crate) pinned: Bytes,
    /// Set if the experts are behind a cache.
    pub(crate) budget: Option<Budget>,
}

/// What the stages of a model are given, and what they have taken so far.
#[derive(Debug)]
pub(crate) struct Room {
    /// For each stage's experts.
    expert_memory: Option<Bytes>,
    /// The host memory that is left, swap included.
    host: Bytes,
    swap: Bytes,
}

impl Room {
    pub(crate) fn new(expert_memory: Option<Bytes>) -> Self {
        let HostMemory { resident, total } = HostMemory::find();
        Self { expert_memory, host: total, swap: total - resident }
    }

    /// Finds room for the stage that holds `layers`.
    pub(crate) fn take(
        &mut self,
        device: &impl Device,
        checkpoint: &Checkpoint,
        layers: &Range<usize>,
    ) -> Result<Allotment> {
        let (info, budget) = (device.info(), self.budget(device, checkpoint, layers)?);
        let [experts, rest] = checkpoint.sizes_on(device, layers)?;
        let experts = budget.as_ref().map_or(experts, |budget| budget.total(|size| size));
        let (weights, room) = (rest + experts, info.free_memory.unwrap_or(self.host));
        let is_card = info.free_memory.is_some();
        let in_host = |size| if is_card { Bytes::ZERO } else { size };
        let stored = budget.as_ref().zip(device.slots());
        let stored =
            stored.map_or(Bytes::ZERO, |(it, slots)| it.total(|one| slots.stored_size(one)));
        // A card's experts are pinned, and so can't be swapped out.
        let pinnable = self.host - self.swap;
        let shape = Shape { layers: layers.len(), ..checkpoint.config().shape() };
        let reserve = Reserve::new(&info, &shape, checkpoint.config().context());
        let (least, most) = (budget.as_ref().map(Budget::least), reserve.leaves(room - rest));

        let can_cache = least.is_some_and(|least| least <= most);
        let is_whole = match self.expert_memory {
            Some(given) => given >= experts && weights <= room,
            // Weights that all but fill a card would leave none of it to the KV pool.
            None if can_cache && stored <= pinnable && is_card => weights.0 <= room.0 / 10 * 9,
            None => weights <= room,
        };
        if is_whole {
            self.host -= in_host(weights);
            return Ok(Allotment { weights, pinned: Bytes::ZERO, budget: None });
        }
        let on_cpu =
            Some(checkpoint.size_of_stage(layers)).filter(|&it| is_card && it <= self.host);
        let Some((budget, least)) = budget.zip(least).filter(|_| can_cache) else {
            let (device, least) = (info.name, least.map(|least| rest + reserve.with(least)));
            return Err(ModelError::TooLarge { weights, least, room, device, on_cpu });
        };
        if let Some(given) = self.expert_memory.filter(|given| !(least..=most).contains(given)) {
            return Err(ModelError::ExpertMemory { given, least, most, device: info.name });
        }
        if stored > pinnable {
            return Err(ModelError::NoHostRoom { experts: stored, room: pinnable });
        }
        // The host's other half is for the KV pool, the system's file cache and other programs.
        let memory = self.expert_memory.or((!is_card).then(|| Bytes(most.0 / 2).max(least)));
        self.host -= stored + in_host(rest + memory.unwrap_or_default());
        Ok(Allotment { weights: rest, pinned: stored, budget: Some(budget.with_memory(memory)) })
    }

    /// The sizes of an expert cache, if the model and the device can have one.
    fn budget(
        &self,
        device: &impl Device,
        checkpoint: &Checkpoint,
        layers: &Range<usize>,
    ) -> Result<Option<Budget>> {
        match (checkpoint.config().shape().experts, device.slots(), self.expert_memory) {
            (Some(_), Some(slots), _) => Budget::new(slots, checkpoint, layers).map(Some),
            (_, _, None) => Ok(None),
            (None, ..) => Err(ModelError::NoExpertCache { cause: "the model has no experts" }),
            (_, None, _) => {
                let cause = format!("{} has no expert cache to size", device.info().name);
                Err(DeviceError::Unsupported(cause).into())
            }
        }
    }
}
