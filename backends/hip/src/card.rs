//! Finds a GPU, and decides how its lanes share it.

use std::ffi::{c_char, c_int};

use hip_runtime_sys::{self as sys, hipDeviceProp_t, hipError_t};
use laneway_device::Result;
use laneway_gpu::driver::{Card, Dialect};

use crate::status::{check, unavailable};

pub const INTERFACE: &str = "HIP";

/// How many GPUs the runtime finds.
pub fn count() -> Result<usize> {
    let mut count = 0;
    // SAFETY: it starts the runtime, and writes one number.
    let status = unsafe { sys::hipGetDeviceCount(&mut count) };
    if status != hipError_t::hipErrorNoDevice {
        check("count the GPUs", status)?;
    }
    let none = "ROCm found no device: it needs an AMD GPU, and access to /dev/kfd and /dev/dri";
    if count > 0 { Ok(count as usize) } else { Err(unavailable(none)) }
}

pub fn describe(ordinal: usize) -> Result<Card> {
    let count = count()?;
    if ordinal >= count {
        return Err(unavailable(format!("there is no GPU {ordinal}: ROCm found {count}")));
    }
    let mut gpu = hipDeviceProp_t::default();
    // SAFETY: it fills one struct. ROCm 6 gave that a new layout, but under a new symbol.
    check("describe the GPU", unsafe { sys::hipGetDeviceProperties(&mut gpu, ordinal as c_int) })?;
    let units = gpu.multiProcessorCount as usize;
    Ok(Card {
        interface: INTERFACE,
        ordinal,
        name: text(&gpu.name),
        architecture: text(&gpu.gcnArchName),
        dialect: Dialect::Portable,
        multiprocessors: units,
        confined: spare(units).map(|spare| units - spare),
        // A guess: half of what a unit's 64 lanes could do. Clocks are in kHz.
        flops: (units * 64) as f64 * 1e3 * f64::from(gpu.clockRate),
        bandwidth: 2e3 * f64::from(gpu.memoryClockRate) * f64::from(gpu.memoryBusWidth) / 8.0,
    })
}

fn text(chars: &[c_char]) -> String {
    let bytes = chars.iter().map(|char| char.to_ne_bytes()[0]).take_while(|&byte| byte != 0);
    String::from_utf8_lossy(&bytes.collect::<Vec<_>>()).into_owned()
}

/// How many compute units a read leaves to the streams, unless there are too few to divide.
///
/// A mask's bits are dealt out in turn to up to eight dies, and RDNA's units must stay in pairs. A
/// multiple of eight suits both.
fn spare(units: usize) -> Option<usize> {
    (units >= 32).then(|| (units / 8 + 4) / 8 * 8)
}

/// The CU mask of a confined stream, on a GPU that reports so many `units`.
///
/// RDNA reports pairs of units, so the mask runs on for twice as many. The excess is ignored.
pub fn confining_mask(units: usize) -> Option<Vec<u32>> {
    let mut mask = vec![u32::MAX; (2 * units).div_ceil(32)];
    (0..spare(units)?).for_each(|unit| mask[unit / 32] &= !(1 << (unit % 32)));
    Some(mask)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_leaves_about_an_eighth_of_the_units() {
        assert_eq!(confining_mask(12), None);
        assert_eq!(confining_mask(48), Some(vec![!0xff, !0, !0]));
        assert_eq!(confining_mask(304).unwrap()[..3], [0, !0xff, !0]);
        for units in 32..400 {
            let spare = spare(units).unwrap();
            assert!((units / 12..=units / 4).contains(&spare), "{spare} of {units}");
        }
    }
}
