//! Whether a checkpoint's weights fit a device, whole or with an expert cache. This is found out
//! before any is read.

use std::fs;
use std::ops::Range;
use std::path::Path;

use laneway_device::{Device, DeviceError, Shape};
use laneway_engine::Bytes;

use crate::Checkpoint;
use crate::backend::Reserve;
use crate::error::{ModelError, Result};
use crate::experts::Budget;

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
        let sizes = host_memory(&|path| fs::read_to_string(path).ok());
        let [memory, swap] = sizes.unwrap_or([Bytes::MAX, Bytes::ZERO]);
        Self { expert_memory, host: memory + swap, swap }
    }

    /// Finds room for the stage that holds `layers`. Returns its expert cache, if it needs one.
    pub(crate) fn take(
        &mut self,
        device: &impl Device,
        checkpoint: &Checkpoint,
        layers: &Range<usize>,
    ) -> Result<Option<Budget>> {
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
            return Ok(None);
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
        Ok(Some(budget.with_memory(memory)))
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

/// The memory that the machine or the container has, and the swap. Linux grants more than that,
/// and later kills the process without a word.
fn host_memory(read: &dyn Fn(&Path) -> Option<String>) -> Option<[Bytes; 2]> {
    let table = read(Path::new("/proc/meminfo"))?;
    let size = |name| {
        let line = table.lines().find_map(|line| line.strip_prefix(name))?;
        Some(line.strip_suffix("kB")?.trim().parse::<u64>().ok()? << 10)
    };
    let groups = read(Path::new("/proc/self/cgroup")).unwrap_or_default();
    let limits = groups.lines().filter_map(|group| group_limit(group, read));
    Some([limits.fold(size("MemTotal:")?, u64::min), size("SwapTotal:")?].map(Bytes))
}

/// The lowest limit on the control group that a line of `/proc/self/cgroup` names, or above it.
fn group_limit(line: &str, read: &dyn Fn(&Path) -> Option<String>) -> Option<u64> {
    let (root, file, group) = match line.split_once(':')?.1.split_once(":/")? {
        ("", group) => ("/sys/fs/cgroup", "memory.max", group),
        ("memory", group) => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
        _ => return None,
    };
    let limit = |group| read(&Path::new(root).join(group).join(file))?.trim().parse().ok();
    Path::new(group).ancestors().filter_map(limit).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn memory(groups: &str, limits: &[(&str, &str)]) -> Option<Bytes> {
        let table = "MemTotal:   64 kB\nMemFree:   8 kB\nSwapTotal:   1 kB\n";
        let files = [&[("/proc/meminfo", table), ("/proc/self/cgroup", groups)], limits].concat();
        let read = |path: &Path| Some(files.iter().find(|it| path == Path::new(it.0))?.1.into());
        let [memory, swap] = host_memory(&read)?;
        assert_eq!(swap, Bytes(1 << 10));
        Some(memory)
    }

    #[test]
    fn a_containers_limit_counts_where_it_is_lower_than_the_machines() {
        assert_eq!(memory("", &[]), Some(Bytes(64 << 10)));
        let nested = [
            ("/sys/fs/cgroup/pod/app/memory.max", "max\n"),
            ("/sys/fs/cgroup/pod/memory.max", "4096\n"),
            ("/sys/fs/cgroup/memory.max", "8192\n"),
        ];
        assert_eq!(memory("0::/pod/app\n", &nested), Some(Bytes(4 << 10)));
        assert_eq!(memory("0::/\n", &nested), Some(Bytes(8 << 10)));
        for (limit, expected) in [("2048\n", 2 << 10), ("9223372036854771712\n", 64 << 10)] {
            let older = [("/sys/fs/cgroup/memory/memory.limit_in_bytes", limit)];
            assert_eq!(memory("5:cpu:/\n4:memory:/docker/1\n", &older), Some(Bytes(expected)));
        }
    }
}
