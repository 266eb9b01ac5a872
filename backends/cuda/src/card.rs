//! Finds a GPU, and asks the driver about it.

use std::ffi::{CStr, c_int};

use cudarc::driver::sys::{self, CUdevice, CUdevice_attribute};
use laneway_device::Result;
use laneway_gpu::driver::{Card, Status};

use crate::api;
use crate::compiler::Compiler;
use crate::status::{INTERFACE, check, unavailable};

/// CUDA 12.5: the first driver that has every function that we call. Calling a missing one would
/// panic.
const OLDEST_DRIVER: c_int = 12_050;

const NO_GPU: &str = "NVIDIA's driver found no GPU";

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
        Status::NO_DEVICE => Err(unavailable(NO_GPU)),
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

/// Finds GPU number `ordinal`, its description, and a compiler that suits it. The description
/// leaves [`Card::confined`] for the caller to set.
pub fn find(ordinal: usize) -> Result<(CUdevice, Card, Compiler)> {
    use CUdevice_attribute::*;
    let (driver, count, mut device) = (start_driver()?, count()?, 0);
    if ordinal >= count {
        return Err(unavailable(format!("there is no GPU {ordinal}: the driver found {count}")));
    }
    // SAFETY: the call writes one handle.
    check("find the GPU", unsafe { api::cuDeviceGet(&mut device, ordinal as c_int) })?;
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
    let architecture = 10 * major + minor;
    let compiler = Compiler::find(architecture, driver)?;
    // The floating-point operations that our matmuls get from a multiprocessor in one cycle.
    // Consumer chips have half the rate.
    let per_cycle = match architecture {
        90 => 1900,
        80 | 100..110 => 1200,
        _ => 600,
    };
    let multiprocessors = ask(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
    // Clocks are in kHz, and the memory transfers twice in each cycle.
    let cycles = 1e3 * ask(CU_DEVICE_ATTRIBUTE_CLOCK_RATE)? as f64;
    let transfers = 2e3 * ask(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)? as f64;
    let card = Card {
        interface: INTERFACE,
        ordinal,
        name,
        architecture: format!("sm_{architecture}"),
        compiler: compiler.describe(),
        dialect: compiler.dialect(),
        multiprocessors,
        confined: None,
        flops: (multiprocessors * per_cycle) as f64 * cycles,
        bandwidth: transfers * ask(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)? as f64 / 8.0,
    };
    Ok((device, card, compiler))
}
