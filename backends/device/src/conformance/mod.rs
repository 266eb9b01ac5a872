//! The checks that every [`Device`] must pass. They need the `conformance` feature.
//!
//! Each operation is compared with a float64 reference on odd shapes, with [`Guards`] around the
//! buffers. Further checks cover quantised weights, bad arguments, fences, both lanes at once,
//! failed allocations and, where it is promised, [the same answer](crate#the-same-answer).
//!
//! ```no_run
//! # use laneway_device::conformance;
//! # fn test<D: laneway_device::Device>(open: fn() -> laneway_device::Result<D>) {
//! // In a program:
//! for check in conformance::report(open) {
//!     println!("{}: {}", check.name, check.outcome);
//! }
//! // In a test:
//! conformance::run(|| open().expect("the device opens"));
//! # }
//! ```

mod allocations;
mod attention;
mod experts;
mod fences;
mod lanes;
mod model;
mod outcome;
mod products;
mod quantised;
mod reference;
mod refusals;
mod rig;
mod rows;
mod same_answer;
mod slots;
mod weights;

use std::cell::RefCell;

pub use self::outcome::{Check, Outcome};
use self::outcome::{Fault, Tally, Verdict, contained, require};
use self::rig::Rig;
use crate::{Device, DeviceError, ExpertShape, Guards, Heads, Result, Shape};

type Named<D> = (&'static str, fn(&mut Rig<'_, D>) -> Verdict);

const PREPARE: &str = "prepare";
const GUARDS: &str = "guard bytes";

/// Runs every check on each shape that the device supports. `open` gives a fresh device for each
/// shape. A failed check doesn't stop the others, even if the device panics.
pub fn report<D: Device>(open: impl Fn() -> Result<D>) -> Vec<Check> {
    survey(&open).0
}

/// As [`report`], for a test. Returns those of [`shapes`] that the device supports.
///
/// # Panics
///
/// If a check fails.
pub fn run<D: Device>(open: impl Fn() -> D) -> Vec<Shape> {
    let (checks, supported) = survey(&|| Ok(open()));
    let failed = checks.iter().filter(|check| matches!(check.outcome, Outcome::Failed(_)));
    let faults: Vec<_> = failed.map(|check| format!("{} {}", check.name, check.outcome)).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    supported
}

/// Small models whose sizes fall on, just before and just after the edges of likely tiles.
pub fn shapes() -> Vec<Shape> {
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

/// Compares each operation with its reference, on a device that is prepared for `shape`.
///
/// # Panics
///
/// At the first fault.
pub fn operations<D: Device>(device: &D, shape: &Shape) {
    for (name, check) in each_operation() {
        match Rig::new(device, shape).and_then(|mut rig| check(&mut rig)) {
            Ok(()) | Err(Fault::Moot(_)) => {}
            Err(fault) => panic!("{name} failed on {shape:?}: {fault}"),
        }
    }
}

/// Checks that a small model gives [the same answer](crate#the-same-answer) however its rows are
/// batched. Returns the bits of that answer, to compare with the device under other settings.
///
/// # Panics
///
/// If it doesn't.
pub fn same_answer<D: Device>(device: &D, shape: &Shape) -> Vec<u32> {
    let bits = Rig::new(device, shape).and_then(|mut rig| same_answer::bits(&mut rig));
    bits.unwrap_or_else(|fault| panic!("the same answer failed on {shape:?}: {fault}"))
}

fn shape(width: usize, inner: usize, heads: [usize; 3], experts: [usize; 2], ids: usize) -> Shape {
    let ([query, kv, size], [count, per_row]) = (heads, experts);
    let experts = (count > 0).then_some(ExpertShape { count, per_row });
    Shape { layers: 2, width, inner, heads: Heads { query, kv, size }, experts, vocabulary: ids }
}

fn each_operation<D: Device>() -> Vec<Named<D>> {
    vec![
        ("embed", |rig| rig.each_height(rows::embed)),
        ("copy", |rig| rig.each_height(rows::copy)),
        ("upload_rows", |rig| rig.each_height(rows::upload_rows)),
        ("download_rows", |rig| rig.each_height(rows::download_rows)),
        ("upload_pixels", |rig| rig.each_height(rows::upload_pixels)),
        ("norm", |rig| rig.each_height(rows::norm)),
        ("layer_norm", |rig| rig.each_height(rows::layer_norm)),
        ("norm_heads", |rig| rig.each_height(rows::norm_heads)),
        ("bias", |rig| rig.each_height(rows::bias)),
        ("bias_add", |rig| rig.each_height(rows::bias_add)),
        ("matmul", |rig| rig.each_height(products::matmul)),
        ("matmul_add", |rig| rig.each_height(products::matmul_add)),
        ("gated", |rig| rig.each_height(products::gated)),
        ("logits", products::logits),
        ("rope_and_cache, attention", attention::causal),
        ("full_attention", attention::full),
        ("route, experts", experts::check),
    ]
}

/// Returns the checks, and those of [`shapes`] that the device supports.
fn survey<D: Device>(open: &dyn Fn() -> Result<D>) -> (Vec<Check>, Vec<Shape>) {
    let mut usual = each_operation();
    usual.extend::<[Named<D>; _]>([
        ("expert cache", slots::check),
        ("bad arguments", refusals::check),
        ("fences", fences::check),
        ("both lanes", lanes::check),
        ("failed allocations", allocations::check),
        ("same answer", same_answer::check),
    ]);
    let quantised: [Named<D>; _] = [("quantised weights", quantised::check)];
    let names = usual.iter().chain(&quantised).map(|&(name, _)| name);
    let tally = RefCell::new(Tally::new([PREPARE].into_iter().chain(names).chain([GUARDS])));

    let visit = |shape: &Shape, checks: &[Named<D>]| {
        let record = |name, verdict| tally.borrow_mut().record(name, Some(shape), verdict);
        let guards = Guards::default();
        let intact = |during: &str| match guards.take_fault() {
            Some(fault) => Err(Fault::Wrong(format!("{fault}, during {during}"))),
            None => Ok(()),
        };
        let verdict = contained(|| {
            let mut device = open()?;
            device.guard(guards.clone());
            device.prepare(shape).map_err(Fault::moot_if_unsupported)?;
            for &(name, check) in checks {
                // Each has its own queues, so that one's fault is not the next one's too.
                record(name, contained(|| check(&mut Rig::new(&device, shape)?)));
                record(GUARDS, intact(name));
            }
            drop(device);
            let kept = require(guards.inspected() > 0, || "the device keeps no guards".into());
            record(GUARDS, kept.and_then(|()| intact("some check")));
            Ok(())
        });
        let supported = verdict.is_ok();
        record(PREPARE, verdict);
        supported
    };
    let supported: Vec<_> = shapes().into_iter().filter(|shape| visit(shape, &usual)).collect();
    visit(&shape(512, 256, [4, 1, 64], [3, 2], 83), &quantised);

    let mut tally = tally.into_inner();
    let none = DeviceError::Unsupported("it supports none of the suite's shapes".into());
    tally.record(PREPARE, None, if supported.is_empty() { Err(none.into()) } else { Ok(()) });
    (tally.checks, supported)
}
