//! How much host memory this process can have: the machine's, or a container's limit.
//!
//! Linux lets a process allocate more than that, and kills it when it uses the memory. So sizes
//! must be checked against this limit beforehand.

use std::fs;
use std::path::{Path, PathBuf};

use laneway_core::Bytes;

/// If less RAM than this is left, default sizes may use swap to reach this amount. So a model whose
/// weights fill the RAM still gets a KV pool and can take requests.
const LEAST_FOR_DEFAULTS: Bytes = Bytes(512 << 20);

/// Gives the text of one of the files in which Linux reports memory, if there is such a file.
type Reader<'a> = &'a dyn Fn(&Path) -> Option<String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct HostMemory {
    /// The RAM that the process can have.
    pub(crate) resident: Bytes,
    /// The RAM and swap that the process can have.
    pub(crate) total: Bytes,
}

impl HostMemory {
    pub(crate) const UNLIMITED: Self = Self { resident: Bytes::MAX, total: Bytes::MAX };

    /// Finds the memory from the machine's size and the process's control groups, on Linux. On
    /// other systems, the memory is taken to be unlimited.
    pub(crate) fn find() -> Self {
        Self::read(&|path| fs::read_to_string(path).ok()).unwrap_or(Self::UNLIMITED)
    }

    /// What is left once `taken` bytes are in use.
    pub(crate) fn less(self, taken: Bytes) -> Self {
        Self { resident: self.resident - taken, total: self.total - taken }
    }

    /// The memory that default sizes may count on. Swap is normally left out, because every decode
    /// step reads the KV cache and would wait for the disk.
    pub(crate) fn for_defaults(self) -> Bytes {
        self.resident.max(self.total.min(LEAST_FOR_DEFAULTS))
    }

    fn read(read: Reader<'_>) -> Option<Self> {
        let machine = read(Path::new("/proc/meminfo"))?;
        let size = |name| Some(Bytes(entry(&machine, name)?.saturating_mul(1 << 10)));
        let groups = read(Path::new("/proc/self/cgroup")).unwrap_or_default();
        let (v2, v1) = (folders(&groups, ""), folders(&groups, "memory"));

        // The lowest limit that a file of this name sets in any of `folders`. "max" means no limit.
        let limit = |folders: &[PathBuf], file: &str| {
            let each = folders.iter().filter_map(|it| read(&it.join(file))?.trim().parse().ok());
            each.min().map_or(Bytes::MAX, Bytes)
        };
        // A container can't see the control groups above its own, but cgroup v1 reports their
        // limits in `memory.stat`.
        let inherited = |name| {
            let stat = v1.iter().find_map(|it| read(&it.join("memory.stat")));
            stat.and_then(|stat| entry(&stat, name)).map_or(Bytes::MAX, Bytes)
        };
        let resident = size("MemTotal:")?
            .min(limit(&v2, "memory.max"))
            .min(limit(&v1, "memory.limit_in_bytes"))
            .min(inherited("hierarchical_memory_limit"));
        let total = (resident + size("SwapTotal:")?.min(limit(&v2, "memory.swap.max")))
            .min(limit(&v1, "memory.memsw.limit_in_bytes"))
            .min(inherited("hierarchical_memsw_limit"));
        Some(Self { resident, total })
    }
}

/// The number after `name` in a `table` with a name and a number on each line.
fn entry(table: &str, name: &str) -> Option<u64> {
    let line = table.lines().find_map(|line| line.strip_prefix(name))?;
    line.split_whitespace().next()?.parse().ok()
}

/// The folders of this process's control group and of those above it. `groups` is the text of
/// `/proc/self/cgroup`, in which the line for cgroup v2 has an empty `controller`.
///
/// Some folders may not exist: a container often has its own group mounted as the root.
fn folders(groups: &str, controller: &str) -> Vec<PathBuf> {
    let of_line = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let root = Path::new("/sys/fs/cgroup").join(controllers);
        let all = Path::new(group).ancestors().map(|group| root.join(group));
        controllers.split(',').any(|it| it == controller).then(|| all.collect())
    };
    groups.lines().find_map(of_line).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Finds the memory in KiB, without swap and with it, on a mock machine with 64 KiB of RAM and
    /// 16 of swap. `groups` is the text of `/proc/self/cgroup`, and `limits` has the control
    /// groups' files.
    fn kib(groups: &str, limits: &[(&str, &str)]) -> [u64; 2] {
        let read = |path: &Path| match path.strip_prefix("/sys/fs/cgroup") {
            Ok(file) => Some(limits.iter().find(|it| file == Path::new(it.0))?.1.to_owned()),
            Err(_) if path.ends_with("cgroup") => Some(groups.to_owned()),
            Err(_) => Some("MemTotal:   64 kB\nMemFree:   8 kB\nSwapTotal:   16 kB\n".to_owned()),
        };
        let HostMemory { resident, total } = HostMemory::read(&read).unwrap();
        [resident.0 >> 10, total.0 >> 10]
    }

    #[test]
    fn the_lowest_limit_of_nested_groups_counts() {
        assert_eq!(kib("", &[]), [64, 80]);
        let nested = [
            ("pod/app/memory.max", "max\n"),
            ("pod/app/memory.swap.max", "max\n"),
            ("pod/memory.max", "4096\n"),
            ("pod/memory.swap.max", "0\n"),
            ("memory.max", "8192\n"),
        ];
        assert_eq!(kib("0::/pod/app\n", &nested), [4, 4]);
        assert_eq!(kib("0::/\n", &nested), [8, 24]);
    }

    #[test]
    fn defaults_count_on_swap_only_when_the_weights_fill_the_ram() {
        let host = HostMemory { resident: Bytes(8 << 30), total: Bytes(40 << 30) };
        let mib = |taken: u64| host.less(Bytes(taken << 20)).for_defaults().0 >> 20;
        assert_eq!([0, 6144, 8000, 20_000, 40_900].map(mib), [8192, 2048, 512, 512, 60]);
    }

    #[test]
    fn the_limits_of_version_1_count_too() {
        let docker = "5:cpu:/\n4:memory:/docker/1\n0::/\n";
        let (memory, with_swap) =
            ("memory/memory.limit_in_bytes", "memory/memory.memsw.limit_in_bytes");
        assert_eq!(kib(docker, &[(memory, "2048\n")]), [2, 18]);
        assert_eq!(kib(docker, &[(memory, "2048\n"), (with_swap, "3072\n")]), [2, 3]);

        let unset = (memory, "9223372036854771712\n");
        assert_eq!(kib(docker, &[unset]), [64, 80]);
        let above = "rss 9\nhierarchical_memory_limit 5120\nhierarchical_memsw_limit 6144\n";
        assert_eq!(kib(docker, &[unset, ("memory/memory.stat", above)]), [5, 6]);
        let shared = [("cpu,memory/job/memory.limit_in_bytes", "7168\n")];
        assert_eq!(kib("4:cpu,memory:/job\n", &shared), [7, 23]);
    }
}
