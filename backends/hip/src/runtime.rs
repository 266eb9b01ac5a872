//! The functions of ROCm's runtime that Laneway calls.
//!
//! hip-runtime-sys declares them too, but as returning a Rust enum of the statuses that HIP 5 had.
//! A newer runtime has more, and a number outside an enum is undefined behaviour. So that crate
//! gives only the linking, the flags and the device's properties, which hold no enum.

use std::ffi::{c_char, c_int, c_uint, c_void};

use hip_runtime_sys::{hipDeviceProp_t, hipMemcpyKind};
use laneway_gpu::driver::{Handle, Status};

unsafe extern "C" {
    /// Returns a static string, even for an unknown status.
    pub fn hipGetErrorName(status: Status) -> *const c_char;
    pub fn hipRuntimeGetVersion(version: *mut c_int) -> Status;

    pub fn hipGetDeviceCount(count: *mut c_int) -> Status;
    pub fn hipGetDevice(ordinal: *mut c_int) -> Status;
    pub fn hipSetDevice(ordinal: c_int) -> Status;
    pub fn hipGetDeviceProperties(properties: *mut hipDeviceProp_t, ordinal: c_int) -> Status;
    pub fn hipDeviceSynchronize() -> Status;

    pub fn hipMemGetInfo(free: *mut usize, total: *mut usize) -> Status;
    pub fn hipMalloc(start: *mut Handle, size: usize) -> Status;
    pub fn hipFree(start: Handle) -> Status;
    pub fn hipHostMalloc(start: *mut Handle, size: usize, flags: c_uint) -> Status;
    pub fn hipHostFree(start: Handle) -> Status;
    pub fn hipHostRegister(start: Handle, size: usize, flags: c_uint) -> Status;
    pub fn hipHostUnregister(start: Handle) -> Status;
    pub fn hipMemsetAsync(to: Handle, byte: c_int, size: usize, stream: Handle) -> Status;
    pub fn hipMemcpyAsync(
        to: Handle,
        from: *const c_void,
        size: usize,
        kind: hipMemcpyKind,
        stream: Handle,
    ) -> Status;

    pub fn hipDeviceGetStreamPriorityRange(lowest: *mut c_int, highest: *mut c_int) -> Status;
    pub fn hipStreamCreateWithPriority(new: *mut Handle, flags: c_uint, priority: c_int) -> Status;
    pub fn hipExtStreamCreateWithCUMask(new: *mut Handle, words: u32, mask: *const u32) -> Status;
    pub fn hipStreamWaitEvent(stream: Handle, event: Handle, flags: c_uint) -> Status;
    pub fn hipStreamSynchronize(stream: Handle) -> Status;
    pub fn hipStreamDestroy(stream: Handle) -> Status;

    pub fn hipEventCreateWithFlags(new: *mut Handle, flags: c_uint) -> Status;
    pub fn hipEventRecord(event: Handle, stream: Handle) -> Status;
    pub fn hipEventSynchronize(event: Handle) -> Status;
    pub fn hipEventDestroy(event: Handle) -> Status;

    pub fn hipModuleLoadData(new: *mut Handle, image: *const c_void) -> Status;
    pub fn hipModuleGetFunction(found: *mut Handle, module: Handle, name: *const c_char) -> Status;
    pub fn hipModuleUnload(module: Handle) -> Status;
    pub fn hipModuleLaunchKernel(
        function: Handle,
        blocks_x: c_uint,
        blocks_y: c_uint,
        blocks_z: c_uint,
        threads_x: c_uint,
        threads_y: c_uint,
        threads_z: c_uint,
        shared_bytes: c_uint,
        stream: Handle,
        arguments: *mut Handle,
        extra: *mut Handle,
    ) -> Status;
}
