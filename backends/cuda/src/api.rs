//! The functions of NVIDIA's driver that Laneway calls.
//!
//! cudarc declares them too, but as returning a Rust enum of the statuses that CUDA 13.0 has. A
//! newer driver may have more, and a number outside an enum is undefined behaviour. So these take
//! the same symbols from the library that cudarc has loaded, and return a plain [`Status`].
//!
//! # Safety
//!
//! Each function has the requirements that the CUDA driver's manual gives. The driver must be
//! present, and recent enough to have the function.

#![allow(non_snake_case)]

use std::ffi::{CStr, c_char, c_int, c_uchar, c_uint, c_ulonglong, c_void};
use std::ptr::null;
use std::sync::OnceLock;

use cudarc::driver::sys::{self, *};
use laneway_gpu::driver::Status;

/// Defines a function for each symbol. The Rust compiler checks its parameters against cudarc's.
macro_rules! functions {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {$(
        pub unsafe fn $name($($argument: $type),*) -> Status {
            const _: unsafe fn($($type),*) -> CUresult = sys::$name;
            static FOUND: OnceLock<unsafe extern "C" fn($($type),*) -> Status> = OnceLock::new();
            // SAFETY: the symbol has this type, and the caller guarantees that the arguments are
            // valid for the driver's function.
            unsafe { FOUND.get_or_init(|| symbol(stringify!($name)))($($argument),*) }
        }
    )*};
}

/// # Safety
///
/// `F` must be the type of the driver's function of this `name`.
unsafe fn symbol<F: Copy>(name: &str) -> F {
    // SAFETY: by the caller's promise. cudarc never unloads the library.
    *unsafe { culib().get(name.as_bytes()) }.expect("the driver's version was checked")
}

/// The driver's name for `status`, if it has one.
pub fn name_of(status: Status) -> Option<&'static CStr> {
    type Namer = unsafe extern "C" fn(Status, *mut *const c_char) -> Status;
    let mut name = null();
    // SAFETY: every driver has this call. It leaves null, or a string that is never freed.
    unsafe {
        symbol::<Namer>("cuGetErrorName")(status, &mut name);
        (!name.is_null()).then(|| CStr::from_ptr(name))
    }
}

functions! {
    cuCtxPopCurrent_v2(ctx: *mut CUcontext);
    cuCtxPushCurrent_v2(ctx: CUcontext);
    cuCtxSynchronize();
    cuDevResourceGenerateDesc(
        desc: *mut CUdevResourceDesc,
        resources: *mut CUdevResource,
        nb_resources: c_uint
    );
    cuDevSmResourceSplitByCount(
        result: *mut CUdevResource,
        nb_groups: *mut c_uint,
        input: *const CUdevResource,
        remaining: *mut CUdevResource,
        use_flags: c_uint,
        min_count: c_uint
    );
    cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
    cuDeviceGetAttribute(value: *mut c_int, attrib: CUdevice_attribute, dev: CUdevice);
    cuDeviceGetCount(count: *mut c_int);
    cuDeviceGetDevResource(device: CUdevice, resource: *mut CUdevResource, kind: CUdevResourceType);
    cuDeviceGetName(name: *mut c_char, len: c_int, dev: CUdevice);
    cuDevicePrimaryCtxRelease_v2(dev: CUdevice);
    cuDevicePrimaryCtxRetain(ctx: *mut CUcontext, dev: CUdevice);
    cuDriverGetVersion(driver_version: *mut c_int);
    cuEventCreate(event: *mut CUevent, flags: c_uint);
    cuEventDestroy_v2(event: CUevent);
    cuEventRecord(event: CUevent, stream: CUstream);
    cuEventSynchronize(event: CUevent);
    cuFuncSetAttribute(function: CUfunction, attrib: CUfunction_attribute, value: c_int);
    cuGraphAddDependencies_v2(
        graph: CUgraph,
        from: *const CUgraphNode,
        to: *const CUgraphNode,
        edge_data: *const CUgraphEdgeData,
        num_dependencies: usize
    );
    cuGraphAddKernelNode_v2(
        graph_node: *mut CUgraphNode,
        graph: CUgraph,
        dependencies: *const CUgraphNode,
        num_dependencies: usize,
        node_params: *const CUDA_KERNEL_NODE_PARAMS
    );
    cuGraphCreate(graph: *mut CUgraph, flags: c_uint);
    cuGraphDestroy(graph: CUgraph);
    cuGraphExecDestroy(graph_exec: CUgraphExec);
    cuGraphExecKernelNodeSetParams_v2(
        graph_exec: CUgraphExec,
        node: CUgraphNode,
        node_params: *const CUDA_KERNEL_NODE_PARAMS
    );
    cuGraphInstantiateWithFlags(graph_exec: *mut CUgraphExec, graph: CUgraph, flags: c_ulonglong);
    cuGraphLaunch(graph_exec: CUgraphExec, stream: CUstream);
    cuGraphUpload(graph_exec: CUgraphExec, stream: CUstream);
    cuGreenCtxCreate(ctx: *mut CUgreenCtx, desc: CUdevResourceDesc, dev: CUdevice, flags: c_uint);
    cuGreenCtxDestroy(ctx: CUgreenCtx);
    cuGreenCtxStreamCreate(
        stream: *mut CUstream,
        green_ctx: CUgreenCtx,
        flags: c_uint,
        priority: c_int
    );
    cuInit(flags: c_uint);
    cuLaunchKernelEx(
        config: *const CUlaunchConfig,
        function: CUfunction,
        kernel_params: *mut *mut c_void,
        extra: *mut *mut c_void
    );
    cuMemAlloc_v2(dptr: *mut CUdeviceptr, bytesize: usize);
    cuMemFreeHost(start: *mut c_void);
    cuMemFree_v2(dptr: CUdeviceptr);
    cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    cuMemHostAlloc(start: *mut *mut c_void, bytesize: usize, flags: c_uint);
    cuMemHostRegister_v2(start: *mut c_void, bytesize: usize, flags: c_uint);
    cuMemHostUnregister(start: *mut c_void);
    cuMemcpyAsync(dst: CUdeviceptr, src: CUdeviceptr, byte_count: usize, stream: CUstream);
    cuMemcpyDtoH_v2(dst_host: *mut c_void, src_device: CUdeviceptr, byte_count: usize);
    cuMemcpyHtoD_v2(dst_device: CUdeviceptr, src_host: *const c_void, byte_count: usize);
    cuMemsetD8Async(dst_device: CUdeviceptr, byte: c_uchar, count: usize, stream: CUstream);
    cuMemsetD8_v2(dst_device: CUdeviceptr, byte: c_uchar, count: usize);
    cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    cuModuleLoadData(module: *mut CUmodule, image: *const c_void);
    cuModuleUnload(module: CUmodule);
    cuStreamCreateWithPriority(stream: *mut CUstream, flags: c_uint, priority: c_int);
    cuStreamDestroy_v2(stream: CUstream);
    cuStreamSynchronize(stream: CUstream);
    cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: c_uint);
}
