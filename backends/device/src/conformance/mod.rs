//! The tests that every [`Device`] must pass. They need the `conformance` feature.
//!
//! ```no_run
//! # fn test<D: laneway_device::Device>(open: fn() -> laneway_device::Result<D>) {
//! laneway_device::conformance::run(|| open().expect("the device opens"));
//! # }
//! ```
//!
//! Like any test, each function here panics at the first fault, and says what it was.

mod attention;
mod dense;
mod experts;
mod reference;
mod refusals;
mod rig;
mod same_answer;

use self::rig::Rig;
use crate::{Device, DeviceError, ExpertShape, Heads, Shape};

/// Runs every test on each of [`shapes`] that the device supports, and returns those shapes.
/// `open` gives a fresh device for each.
pub fn run<D: Device>(open: impl Fn() -> D) -> Vec<Shape> {
    let mut passed = Vec::new();
    for shape in shapes() {
        let mut device = open();
        match device.prepare(&shape) {
            Err(DeviceError::Unsupported(_)) => continue,
            prepared => prepared.expect("`prepare` accepts a shape or calls it unsupported"),
        }
        operations(&device, &shape);
        refusals(&device, &shape);
        if device.info().same_answer {
            same_answer(&device, &shape);
        }
        passed.push(shape);
    }
    assert!(!passed.is_empty(), "the device supports none of the shapes");
    passed
}

/// Small models whose sizes fall on, just before and just after the edges of likely tiles.
pub fn shapes() -> Vec<Shape> {
    let shape = |width, inner, [query, kv, size]: [usize; 3], [count, per_row]: [usize; 2], ids| {
        let experts = (count > 0).then_some(ExpertShape { count, per_row });
        Shape {
            layers: 2,
            width,
            inner,
            heads: Heads { query, kv, size },
            experts,
            vocabulary: ids,
        }
    };
    vec![
        shape(7, 3, [1, 1, 2], [1, 1], 5),
        shape(33, 65, [6, 2, 10], [5, 2], 131),
        shape(65, 31, [7, 1, 18], [0, 0], 64),
        shape(48, 17, [2, 2, 80], [67, 3], 97),
        shape(128, 64, [4, 2, 64], [32, 8], 259),
        shape(72, 40, [3, 1, 64], [0, 0], 50),
        shape(67, 35, [1, 1, 128], [3, 3], 129),
    ]
}

/// Compares each operation with a float64 reference, on a device that is prepared for `shape`.
pub fn operations<D: Device>(device: &D, shape: &Shape) {
    let mut rig = Rig::new(device, shape);
    let outcome = dense::check(&mut rig)
        .and_then(|()| attention::check(&mut rig))
        .and_then(|()| experts::check(&mut rig));
    outcome.unwrap_or_else(|error| panic!("a sound call failed on {shape:?}: {error}"));
}

/// Checks that bad arguments give [`DeviceError::BadArguments`], and that the queue then goes on.
pub fn refusals<D: Device>(device: &D, shape: &Shape) {
    refusals::check(&mut Rig::new(device, shape))
        .unwrap_or_else(|error| panic!("a sound call failed on {shape:?}: {error}"));
}

/// Checks that a small model gives [the same answer](crate#the-same-answer) however its rows are
/// batched. Returns the bits of that answer, to compare with the device under other settings.
pub fn same_answer<D: Device>(device: &D, shape: &Shape) -> Vec<u32> {
    same_answer::check(&mut Rig::new(device, shape))
        .unwrap_or_else(|error| panic!("a sound call failed on {shape:?}: {error}"))
}
