//! The CUDA device with a fault planted in it, so that a check can be seen to fail.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use laneway_cuda::Cuda;
use laneway_rigged::{Arguments, Rigged};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// Every frequency of rope is zero, so nothing is rotated.
    NoRope,
    /// The first two experts of the first layer change places, and the router isn't told.
    SwappedExperts,
    /// One entry of a request's page list is overwritten with the next entry. This fault is not in
    /// the device: the code that runs the request must change the list itself.
    WrongPage,
}

/// Wraps `gpu` so that it has `fault`. Rope's frequencies and a norm's gains are both loaded as
/// vectors, so rope's vector is recognised by its length, which is `frequencies`.
pub fn plant(gpu: Cuda, fault: Fault, frequencies: usize) -> Rigged<Cuda> {
    let past_first_layer = AtomicBool::new(false);
    Rigged::new(gpu).tamper(move |arguments| {
        match (fault, arguments) {
            (Fault::NoRope, Arguments::Vector(it)) if it.len() == frequencies => it.fill(0.0),
            (Fault::SwappedExperts, Arguments::Experts(all))
                if !past_first_layer.swap(true, Relaxed) =>
            {
                all.swap(0, 1);
            }
            _ => {}
        }
        Ok(())
    })
}
