//! Finds a GPU, and asks the runtime about it.

use std::ffi::{c_char, c_int};

use hip_runtime_sys::hipDeviceProp_t;
use laneway_device::Result;
use laneway_gpu::driver::{Card, Dialect, Status};

use crate::mask::Confinement;
use crate::status::{check, unavailable};
use crate::{compiler, runtime};

pub const INTERFACE: &str = "HIP";

/// How many GPUs the runtime finds.
pub fn count() -> Result<usize> {
    let mut count = 0;
    // SAFETY: the call starts the runtime, and writes one number.
    let status = unsafe { runtime::hipGetDeviceCount(&mut count) };
    if status != Status::NO_DEVICE {
        check("count the GPUs", status)?;
    }
    let none = "ROCm found no device: it needs an AMD GPU, and access to /dev/kfd and /dev/dri";
    if count > 0 { Ok(count as usize) } else { Err(unavailable(none)) }
}

/// Describes a GPU. If its compute units (CUs) can be divided between the lanes, also returns the
/// CU mask for the GPU streams that are confined to a part of them.
pub fn describe(ordinal: usize) -> Result<(Card, Option<Vec<u32>>)> {
    let count = count()?;
    if ordinal >= count {
        return Err(unavailable(format!("there is no GPU {ordinal}: ROCm found {count}")));
    }
    let mut gpu = hipDeviceProp_t::default();
    // SAFETY: the call fills one struct. ROCm 6 gave that a new layout, but under a new symbol.
    check("describe the GPU", unsafe {
        runtime::hipGetDeviceProperties(&mut gpu, ordinal as c_int)
    })?;
    let units = gpu.multiProcessorCount as usize;
    // The runtime gives its version as one number, such as 60,342,134 for HIP 6.3.42134.
    let mut version = 0;
    // SAFETY: the call writes one number.
    check("ask the runtime's version", unsafe { runtime::hipRuntimeGetVersion(&mut version) })?;
    let confinement = Confinement::new(units, gpu.major as u32, version as u32);
    let card = Card {
        interface: INTERFACE,
        ordinal,
        name: text(&gpu.name),
        architecture: text(&gpu.gcnArchName),
        compiler: compiler::describe(version),
        dialect: Dialect::Portable,
        multiprocessors: units,
        confined: confinement.as_ref().map(|it| it.units),
        // `flops` is an estimate: half of the peak rate of a compute unit's 64 vector lanes. Clocks
        // are in kHz.
        flops: (units * 64) as f64 * 1e3 * f64::from(gpu.clockRate),
        bandwidth: 2e3 * f64::from(gpu.memoryClockRate) * f64::from(gpu.memoryBusWidth) / 8.0,
    };
    Ok((card, confinement.map(|it| it.mask)))
}

fn text(chars: &[c_char]) -> String {
    let bytes = chars.iter().map(|char| char.to_ne_bytes()[0]).take_while(|&byte| byte != 0);
    String::from_utf8_lossy(&bytes.collect::<Vec<_>>()).into_owned()
}
