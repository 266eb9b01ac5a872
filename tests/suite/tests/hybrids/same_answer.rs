//! The CPU gives a hybrid model's answers the same bits under every kind of schedule.

use laneway_core::Lanes;
use laneway_cpu::Cpu;
use laneway_models::{Limits, Model};
use laneway_rigged::Rigged;
use laneway_suite::{schedules, tiny};
use laneway_testkit::conformance::Suite;

/// A CPU that declares a low speed, at which a tiny model's steps are long enough to be sliced.
fn cpu(threads: usize, lanes: Lanes) -> Rigged<Cpu> {
    let cpu = Cpu::new(threads.try_into().ok()).unwrap();
    Rigged::new(cpu).describe(|info| (info.lanes, info.flops) = (lanes, 25e9))
}

#[test]
fn the_back_end_passes_the_kits_conformance_suite() {
    let checkpoint = tiny::checkpoint(&tiny::qwen4_exp(), 1);
    let model = Model::load(cpu(1, Lanes::Parallel), &checkpoint, drop).unwrap();
    let passed = Suite::new(|| model.backend(Limits::default()).unwrap()).run().unwrap();
    assert!(["snapshots", "cached", "parked"].iter().all(|it| passed.contains(it)), "{passed:?}");
}

#[test]
fn qwen3_5_moe() {
    schedules::give_the_same_bits(tiny::qwen3_5_moe(), || cpu(2, Lanes::Shared));
}

#[test]
fn qwen4_exp() {
    schedules::give_the_same_bits(tiny::qwen4_exp(), || cpu(1, Lanes::Shared));
}

#[test]
fn qwen4_exp_on_lanes_that_run_side_by_side() {
    schedules::give_the_same_bits(tiny::qwen4_exp(), || cpu(1, Lanes::Parallel));
}
