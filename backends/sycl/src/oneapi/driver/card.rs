//! Finds the devices.

use cxx::UniquePtr;
use laneway_device::{Bytes, Result};
use oneapi_rs::sycl::info::{self, DeviceType, InfoTarget};
use sycl_rs_sys::device::ffi as sys;

use crate::found::unavailable;
use crate::oneapi::native;
use crate::oneapi::shared::Facts;
use crate::{Found, Kind};

/// A device, and what it says about itself.
pub struct Card {
    pub handle: UniquePtr<sys::Device>,
    pub found: Found,
    pub facts: Facts,
}

/// Finds the devices that [`devices`](crate::devices) lists. It fails if there are none.
pub fn search() -> Result<Vec<Card>> {
    native::find_devices().map_err(unavailable)?;
    let (mut cards, mut unfit) = (Vec::new(), Vec::new());
    for handle in sys::get_devices().into_iter().map(|device| device.ptr) {
        let facts = match native::facts(&handle) {
            Ok(facts) => facts,
            Err(cause) => {
                unfit.push(format!("a device doesn't answer: {cause}"));
                continue;
            }
        };
        let device = oneapi_rs::sycl::device::Device::from(sys::clone(&handle));
        let name = device.get_info::<info::device::Name>();
        let driver = device.get_platform().get_info::<info::platform::Name>();
        let name = format!("{} on {}", name.trim(), driver.trim());
        let kind = match device.get_info::<info::device::DeviceType>() {
            DeviceType::Gpu => Kind::Gpu,
            DeviceType::Cpu => Kind::Cpu,
            _ => Kind::Other,
        };
        if facts.has_usm {
            let found = Found { ordinal: 0, name, kind, memory: Bytes(facts.memory) };
            cards.push(Card { handle, found, facts });
        } else {
            unfit.push(format!("{name} has no unified shared memory"));
        }
    }
    cards.sort_by_key(|card| card.found.kind);
    cards.iter_mut().enumerate().for_each(|(ordinal, card)| card.found.ordinal = ordinal);
    match (&cards[..], &unfit[..]) {
        ([], []) => Err(unavailable(
            "no driver offers a device; install Intel's GPU driver or its OpenCL runtime for CPUs",
        )),
        ([], _) => Err(unavailable(unfit.join("; "))),
        _ => Ok(cards),
    }
}
