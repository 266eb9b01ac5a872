//! Makes the allocator return the memory of finished requests to the system.

/// Fixes glibc's mmap threshold. glibc gives each large block its own mapping, which it unmaps when
/// the block is freed. But by default it raises the threshold for "large" to the largest block
/// freed so far. Bodies and tiles then come from per-thread heaps that don't shrink, which more
/// than doubles the memory of requests under a flood. Setting the threshold, even to its default
/// value, turns that off. Model steps reuse their buffers, and so are not slowed.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code, reason = "glibc has no other way to set this in a running process")]
pub fn return_large_blocks() {
    // SAFETY: `mallopt` takes two integers, and `main` is called before any other thread starts.
    unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10) };
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn return_large_blocks() {}
