//! Finds a GPU, and makes calls in its primary context.

use std::ffi::{CStr, c_int};
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUdevice_attribute, CUresult};
use laneway_device::Result;

use crate::api;
use crate::status::{Status, check, unavailable};

/// CUDA 12.5: the first driver that has every function that we call. Calling a missing one would
/// panic.
const OLDEST_DRIVER: c_int = 12_050;

const NO_GPU: &str = "NVIDIA's driver found no GPU";

/// What a GPU says about itself.
#[derive(Debug)]
pub struct Chip {
    pub name: String,
    /// Its compute capability, as in `sm_90`.
    pub architecture: usize,
    pub multiprocessors: usize,
    /// A multiprocessor's clock rate, in hertz.
    pub clock: f64,
    /// The bytes that its memory can deliver in a second.
    pub bandwidth: f64,
    /// The major version of CUDA that its driver runs.
    pub driver: usize,
}

impl Chip {
    /// Whether a kernel can start before the previous one has ended. See `await_previous_kernel` in
    /// the kernels' sources.
    pub fn overlaps_kernels(&self) -> bool {
        self.architecture >= 90
    }
}

/// A reference to one GPU's primary context, which the rest of the process may share.
#[derive(Debug)]
pub struct Context {
    pub chip: Chip,
    pub device: sys::CUdevice,
    handle: sys::CUcontext,
}

// SAFETY: a context can be current on any number of threads, and the driver locks it.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    /// Opens GPU number `ordinal`.
    pub fn open(ordinal: usize) -> Result<Self> {
        let driver = start_driver()?;
        let device = find(ordinal)?;
        let chip = describe(device, driver)?;
        let mut handle = null_mut();
        // SAFETY: the driver is started, and writes one handle.
        check("open the GPU", unsafe { api::cuDevicePrimaryCtxRetain(&mut handle, device) })?;
        Ok(Self { chip, device, handle })
    }

    /// Makes `call` with this context current, and then restores the thread's previous context.
    pub fn call(&self, what: &str, call: impl FnOnce() -> Status) -> Result<()> {
        // SAFETY: we hold the context.
        check(what, unsafe { api::cuCtxPushCurrent_v2(self.handle) })?;
        let status = call();
        // SAFETY: this undoes the push, and writes one handle.
        unsafe { api::cuCtxPopCurrent_v2(&mut null_mut()) };
        check(what, status)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: this undoes `open`. Whatever was made in the context keeps `self` alive.
        unsafe { api::cuDevicePrimaryCtxRelease_v2(self.device) };
    }
}

/// Loads and starts the driver, and returns its major version.
pub fn start_driver() -> Result<usize> {
    // SAFETY: loading NVIDIA's library runs only its own initialisers.
    if !unsafe { sys::is_culib_present() } {
        return Err(unavailable("NVIDIA's driver (libcuda) was not found"));
    }
    let mut version = 0;
    // SAFETY: every driver has this call, which writes one number.
    check("ask the driver's version", unsafe { api::cuDriverGetVersion(&mut version) })?;
    let (major, minor) = (version / 1000, version % 1000 / 10);
    if version < OLDEST_DRIVER {
        return Err(unavailable(format!(
            "NVIDIA's driver is for CUDA {major}.{minor}; update it to one for 12.5 or later"
        )));
    }
    // SAFETY: the call takes no pointer.
    match unsafe { api::cuInit(0) } {
        status if status.is(CUresult::CUDA_ERROR_NO_DEVICE) => Err(unavailable(NO_GPU)),
        status => check("start NVIDIA's driver", status).map(|()| major as usize),
    }
}

/// How many GPUs a started driver finds.
pub fn count() -> Result<usize> {
    let mut count = 0;
    // SAFETY: the call writes one number.
    check("count the GPUs", unsafe { api::cuDeviceGetCount(&mut count) })?;
    if count > 0 { Ok(count as usize) } else { Err(unavailable(NO_GPU)) }
}

fn find(ordinal: usize) -> Result<sys::CUdevice> {
    let (count, mut device) = (count()?, 0);
    if ordinal >= count {
        return Err(unavailable(format!("there is no GPU {ordinal}: the driver found {count}")));
    }
    // SAFETY: the call writes one handle.
    check("find the GPU", unsafe { api::cuDeviceGet(&mut device, ordinal as c_int) })?;
    Ok(device)
}

fn describe(device: sys::CUdevice, driver: usize) -> Result<Chip> {
    use CUdevice_attribute::*;
    let ask = |attribute| {
        let mut value = 0;
        // SAFETY: the call writes one number.
        let status = unsafe { api::cuDeviceGetAttribute(&mut value, attribute, device) };
        check("describe the GPU", status).map(|()| value as usize)
    };
    let mut name = [0_u8; 256];
    // SAFETY: the call writes at most 255 bytes.
    check("name the GPU", unsafe { api::cuDeviceGetName(name.as_mut_ptr().cast(), 255, device) })?;
    let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned();

    let major = ask(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    let minor = ask(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
    if major < 8 {
        return Err(unavailable(format!(
            "{name} has compute capability {major}.{minor}, and bf16 tensor cores need 8.0"
        )));
    }
    // Clocks are in kHz, and the memory transfers twice in each cycle.
    let transfers = 2e3 * ask(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)? as f64;
    Ok(Chip {
        name,
        architecture: 10 * major + minor,
        multiprocessors: ask(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        clock: 1e3 * ask(CU_DEVICE_ATTRIBUTE_CLOCK_RATE)? as f64,
        bandwidth: transfers * ask(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)? as f64 / 8.0,
        driver,
    })
}
