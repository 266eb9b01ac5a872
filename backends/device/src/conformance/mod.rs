//! The checks that every [`Device`] must pass. They need the `conformance` feature.
//!
//! Each operation is compared with a float64 reference on odd shapes, with [`Guards`] around the
//! buffers. Further checks cover sampling, quantised weights, bad arguments, fences, both lanes at
//! once, failed allocations and, where it is promised, [the same answer](crate#the-same-answer).
//! If a device refuses an operation, the checks that need it are reported as skipped. The
//! operations of hybrid models are checked on [sizes of their own](hybrid_shapes).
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
mod case;
mod experts;
mod fences;
mod harness;
mod hybrid;
mod lanes;
mod model;
mod outcome;
mod products;
mod quantised;
mod reference;
mod refusals;
mod rows;
mod same_answer;
mod sampling;
mod seeded;
mod slots;
mod transfers;

use std::fmt::Debug;

use self::harness::Harness;
pub use self::hybrid::{HybridShape, hybrid_shapes};
pub use self::outcome::{Check, Outcome};
use self::outcome::{Fault, Verdict, contained, record, require};
use crate::{Device, DeviceError, Draw, ExpertShape, Guards, Heads, KvShape, Result};

/// A check, and its name in the report.
type Named<D> = (&'static str, fn(&mut Harness<'_, D>) -> Verdict);

const PREPARE: &str = "prepare";
const GUARDS: &str = "guard bytes";
const NO_SHAPE: &str = "the device took no shape for it";
/// The checks of features that a device may lack.
const OPTIONAL: [&str; 5] = [
    "sample",
    "expert cache",
    "same answer",
    "same answer with state",
    "same answer with sparse attention",
];

/// The dimensions of a small model that the checks run on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// How many layers there are.
    pub layers: usize,
    /// The width of a hidden state.
    pub width: usize,
    /// The inner width of a dense feed-forward block.
    pub inner: usize,
    /// The attention heads.
    pub heads: Heads,
    /// The experts, if any. Their width must be the hidden states'.
    pub experts: Option<ExpertShape>,
    /// How many token ids there are.
    pub vocabulary: usize,
}

impl Shape {
    /// The KV cache of a model of this shape.
    pub fn kv(&self) -> KvShape {
        KvShape { layers: self.layers, heads: self.heads }
    }
}

/// Runs every check on each shape that the device supports. `open` gives a fresh device for each
/// shape. A failed check doesn't stop the others, even if the device panics.
pub fn report<D: Device>(open: impl Fn() -> Result<D>) -> Vec<Check> {
    survey(&open).0
}

/// Runs the checks of [`report`] in a test. Returns those of [`shapes`] that the device supports.
///
/// # Panics
///
/// If a check fails or is skipped. Only the checks of sampling, the expert cache and the same
/// answer may be skipped, so use [`report`] for a device that refuses some operations.
pub fn run<D: Device>(open: impl Fn() -> D) -> Vec<Shape> {
    let (checks, supported) = survey(&|| Ok(open()));
    let faults = checks.iter().filter(|check| match check.outcome {
        Outcome::Passed => false,
        Outcome::Failed(_) => true,
        Outcome::Skipped(_) => !OPTIONAL.contains(&check.name),
    });
    let faults: Vec<_> = faults.map(|check| format!("{} {}", check.name, check.outcome)).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    supported
}

/// Small models whose sizes fall on, just below and just above the block sizes that kernels are
/// likely to use.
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

/// Compares each operation with its reference at `shape`. Returns the names of the checks that were
/// skipped, because the device refuses their operations or the shape has no experts.
///
/// # Panics
///
/// At the first fault.
#[must_use = "a skipped check has not passed"]
pub fn operations<D: Device>(device: &mut D, shape: &Shape) -> Vec<&'static str> {
    let mut skipped = Vec::new();
    for (name, check) in each_operation() {
        match check(&mut Harness::new(device, shape)) {
            Ok(()) => {}
            Err(Fault::Skipped(_)) => skipped.push(name),
            Err(fault) => panic!("{name} failed on {shape:?}: {fault}"),
        }
    }
    skipped
}

/// Runs those checks of hybrid models' operations whose names are `wanted`, at `shape`. Returns the
/// checks that were skipped, each with the device's reason for refusing an operation or a size.
///
/// # Panics
///
/// At the first fault.
#[must_use = "a skipped check has not passed"]
pub fn hybrid<D: Device>(
    device: &mut D,
    shape: &HybridShape,
    wanted: impl Fn(&str) -> bool,
) -> Vec<Check> {
    let mut skipped = Vec::new();
    for (name, check) in hybrid::checks().into_iter().filter(|(name, _)| wanted(name)) {
        match check(&mut shape.harness(device), shape) {
            Ok(()) => {}
            Err(Fault::Skipped(cause)) => {
                skipped.push(Check { name, outcome: Outcome::Skipped(cause) })
            }
            Err(fault) => panic!("{name} failed on {shape:?}: {fault}"),
        }
    }
    skipped
}

/// Like [`same_answer()`], for small models with a delta net and with sparse attention.
///
/// # Panics
///
/// If the answers differ, or the device refuses either model.
pub fn hybrid_same_answer<D: Device>(device: &mut D, shape: &HybridShape) -> Vec<u32> {
    let bits = hybrid::bits(&mut shape.harness(device), shape);
    bits.unwrap_or_else(|fault| panic!("the same answer failed on {shape:?}: {fault}"))
}

/// Checks that a small model gives [the same answer](crate#the-same-answer) however its rows are
/// batched. Returns the bits of that answer, to compare with the device under other settings.
///
/// # Panics
///
/// If the answers differ.
pub fn same_answer<D: Device>(device: &mut D, shape: &Shape) -> Vec<u32> {
    let bits = same_answer::bits(&mut Harness::new(device, shape));
    bits.unwrap_or_else(|fault| panic!("the same answer failed on {shape:?}: {fault}"))
}

/// Compares the tokens that the device draws from `shape`'s vocabulary with the host sampler's.
/// Returns the draws that the device left to the host.
///
/// # Panics
///
/// If a token or a log-probability differs in any bit, or the device draws no token at all.
pub fn sampling<D: Device>(device: &mut D, shape: &Shape) -> Vec<Draw> {
    let left = sampling::left_to_host(&mut Harness::new(device, shape));
    left.unwrap_or_else(|fault| panic!("sampling failed on {shape:?}: {fault}"))
}

fn shape(width: usize, inner: usize, heads: [usize; 3], experts: [usize; 2], ids: usize) -> Shape {
    let ([query, kv, size], [count, per_row]) = (heads, experts);
    let experts = (count > 0).then_some(ExpertShape { count, per_row, width, inner });
    Shape { layers: 2, width, inner, heads: Heads { query, kv, size }, experts, vocabulary: ids }
}

fn each_operation<D: Device>() -> Vec<Named<D>> {
    let others: Vec<Named<D>> = vec![
        ("rope_and_cache, attention", attention::causal),
        ("full_attention", attention::full),
        ("route, experts", |harness| experts::check(harness, true)),
        ("route_unnormalised", |harness| experts::check(harness, false)),
    ];
    [transfers::checks(), rows::checks(), products::checks(), others].concat()
}

/// Asks the device to prepare a model of `shape`, and reports a skip if it has no kernels for those
/// sizes. If the device only lacks an operation, this passes, so that the checks that don't need
/// the operation still run.
fn takes_sizes(device: &mut impl Device, shape: &Shape) -> Verdict {
    let program = shape.program();
    match device.prepare(&program) {
        Err(error) if program.is_refused_by(&error) => Ok(()),
        outcome => outcome.map_err(Fault::skip_if_unsupported),
    }
}

/// Returns every check's outcome, and those of [`shapes`] that the device supports.
fn survey<D: Device>(open: &dyn Fn() -> Result<D>) -> (Vec<Check>, Vec<Shape>) {
    let mut usual = each_operation();
    usual.extend::<[Named<D>; _]>([
        ("sample", sampling::check),
        ("expert cache", slots::check),
        ("bad arguments", refusals::check),
        ("fences", fences::check),
        ("both lanes", lanes::check),
        ("failed allocations", allocations::check),
        ("same answer", same_answer::check),
    ]);
    let quantised: [Named<D>; _] = [("quantised weights", quantised::check)];
    let hybrid = hybrid::checks::<D>();
    let names = usual.iter().chain(&quantised).map(|it| it.0).chain(hybrid.iter().map(|it| it.0));
    let unrun = |name| Check { name, outcome: Outcome::Skipped(NO_SHAPE.into()) };
    let mut report: Vec<_> =
        [PREPARE].into_iter().chain(names).chain([GUARDS]).map(unrun).collect();

    let mut visit_plain = |shape: &Shape, checks: &[Named<D>]| {
        visit(&mut report, open, shape, |device, run| {
            takes_sizes(device, shape)?;
            checks.iter().for_each(|&(name, check)| {
                run(name, &mut || check(&mut Harness::new(device, shape)))
            });
            Ok(())
        })
    };
    let supported: Vec<_> =
        shapes().into_iter().filter(|shape| visit_plain(shape, &usual)).collect();
    visit_plain(&shape(512, 256, [4, 1, 64], [3, 2], 83), &quantised);
    for shape in &hybrid_shapes() {
        visit(&mut report, open, shape, |device, run| {
            hybrid.iter().for_each(|&(name, check)| {
                run(name, &mut || check(&mut shape.harness(device), shape))
            });
            Ok(())
        });
    }

    let none = DeviceError::Unsupported("it supports none of the suite's shapes".into());
    let verdict = if supported.is_empty() { Err(none.into()) } else { Ok(()) };
    record(&mut report, PREPARE, None, verdict);
    (report, supported)
}

/// Runs a check, given its name, and records its verdict.
type Runner<'a> = &'a mut dyn FnMut(&'static str, &mut dyn FnMut() -> Verdict);

/// Opens a device with guard bytes, on which `checks` runs the checks of one `shape`. Each check has
/// its own queues, so that one fault doesn't fail the next check too. Returns whether the device took
/// the shape.
fn visit<D: Device>(
    report: &mut [Check],
    open: &dyn Fn() -> Result<D>,
    shape: &dyn Debug,
    checks: impl FnOnce(&mut D, Runner<'_>) -> Verdict,
) -> bool {
    let mut record = |name, verdict| record(report, name, Some(shape), verdict);
    let guards = Guards::default();
    let intact = |during: &str| match guards.take_fault() {
        Some(fault) => Err(Fault::Wrong(format!("{fault}, during {during}"))),
        None => Ok(()),
    };
    let verdict = contained(|| {
        let (mut device, mut any_ran) = (open()?, false);
        device.guard(guards.clone());
        checks(&mut device, &mut |name, check| {
            let verdict = contained(check);
            any_ran |= !matches!(verdict, Err(Fault::Skipped(_)));
            record(name, verdict);
            record(GUARDS, intact(name));
        })?;
        drop(device);
        let kept =
            require(!any_ran || guards.inspected() > 0, || "the device keeps no guards".into());
        record(GUARDS, kept.and_then(|()| intact("some check")));
        Ok(())
    });
    let supported = verdict.is_ok();
    record(PREPARE, verdict);
    supported
}
