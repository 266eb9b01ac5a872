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
    /// One entry of a page list names its neighbour's page. The caller that makes the list plants it.
    WrongPage,
}

/// Plants `fault`. Rope's weights are told from a norm's by their number, which is `frequencies`.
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
