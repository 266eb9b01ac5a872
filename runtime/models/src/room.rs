//! Whether a checkpoint's weights fit a device, found out before any is read.

use std::fs;
use std::ops::Range;
use std::path::Path;

use laneway_device::Device;
use laneway_engine::Bytes;

use crate::Checkpoint;
use crate::error::{ModelError, Result};

/// Checks the stage that holds `layers`. If that is in host memory, it adds its size to what the
/// earlier stages have `taken` there.
pub(crate) fn check(
    device: &impl Device,
    checkpoint: &Checkpoint,
    layers: &Range<usize>,
    taken: &mut Bytes,
) -> Result<()> {
    let (info, weights) = (device.info(), checkpoint.size_on(device, layers)?);
    let host = host_memory(&|path| fs::read_to_string(path).ok());
    let host = host.map(|host| Bytes(host.0.saturating_sub(taken.0)));
    let Some(room) = info.free_memory.or(host).filter(|&room| room < weights) else {
        *taken += info.free_memory.map_or(weights, |_| Bytes::ZERO);
        return Ok(());
    };
    let suits_host = |size: &Bytes| info.free_memory.is_some() && host.is_none_or(|x| x >= *size);
    let on_cpu = Some(checkpoint.size_of_stage(layers)).filter(suits_host);
    Err(ModelError::TooLarge { weights, room, device: info.name, on_cpu })
}

/// The memory that the machine or the container has, and the swap. Linux grants more than that,
/// and later kills the process without a word.
fn host_memory(read: &dyn Fn(&Path) -> Option<String>) -> Option<Bytes> {
    let table = read(Path::new("/proc/meminfo"))?;
    let size = |name| {
        let line = table.lines().find_map(|line| line.strip_prefix(name))?;
        Some(line.strip_suffix("kB")?.trim().parse::<u64>().ok()? << 10)
    };
    let groups = read(Path::new("/proc/self/cgroup")).unwrap_or_default();
    let limits = groups.lines().filter_map(|group| group_limit(group, read));
    Some(Bytes(limits.fold(size("MemTotal:")?, u64::min) + size("SwapTotal:")?))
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
        host_memory(&|path| Some(files.iter().find(|file| path == Path::new(file.0))?.1.into()))
    }

    #[test]
    fn a_containers_limit_counts_where_it_is_lower_than_the_machines() {
        assert_eq!(memory("", &[]), Some(Bytes(65 << 10)));
        let nested = [
            ("/sys/fs/cgroup/pod/app/memory.max", "max\n"),
            ("/sys/fs/cgroup/pod/memory.max", "4096\n"),
            ("/sys/fs/cgroup/memory.max", "8192\n"),
        ];
        assert_eq!(memory("0::/pod/app\n", &nested), Some(Bytes(5 << 10)));
        assert_eq!(memory("0::/\n", &nested), Some(Bytes(9 << 10)));
        for (limit, expected) in [("2048\n", 3 << 10), ("9223372036854771712\n", 65 << 10)] {
            let older = [("/sys/fs/cgroup/memory/memory.limit_in_bytes", limit)];
            assert_eq!(memory("5:cpu:/\n4:memory:/docker/1\n", &older), Some(Bytes(expected)));
        }
    }
}
