//! The process's limit on file descriptors. Each connection takes one.

use std::fs;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// How many descriptors stay free for files that are opened later, such as a reloaded policy.
const RESERVED: usize = 32;

/// Raises the soft limit so that `wanted` more sockets can be open, as far as the hard limit
/// allows. Returns how many of them can be.
pub fn raise_limit(wanted: usize) -> usize {
    let taken = fs::read_dir("/dev/fd").map_or(0, Iterator::count) + RESERVED;
    let (needed, limit) = ((taken + wanted) as u64, getrlimit(Resource::Nofile));
    let soft = limit.current.unwrap_or(u64::MAX);
    let raised = needed.min(limit.maximum.unwrap_or(u64::MAX)).max(soft);
    let outcome = setrlimit(Resource::Nofile, Rlimit { current: Some(raised), ..limit });
    let allowed = if outcome.is_ok() { raised } else { soft };
    (allowed.min(needed) as usize).saturating_sub(taken)
}
