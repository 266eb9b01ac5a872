//! Has the allocator give the memory of finished requests back to the system.

/// glibc maps a large block by itself, and unmaps it when it is freed. But left alone, it raises its
/// idea of "large" to the largest block freed so far. Bodies and tiles then come from each thread's
/// own heap and stay there, which in a flood more than doubles what requests take. Setting the
/// threshold, even to its default, stops that. Steps reuse their buffers, and so are not slowed.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code, reason = "glibc has no other way to set this in a running process")]
pub fn return_large_blocks() {
    // SAFETY: `mallopt` takes two integers, and this is called before any other thread has started.
    unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10) };
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn return_large_blocks() {}
