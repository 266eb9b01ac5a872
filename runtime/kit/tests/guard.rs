//! No policy, however hostile, gets anything past the guard.

use std::time::Duration;

use laneway_core::{
    Capabilities, Displace, Draft, Job, Lanes, Pages, Policy, RequestId, Settings, Share, Tokens,
    View,
};
use laneway_sim::Sim;
use laneway_testkit::{Call, Case, Check, Cue, Trial, fuzz};
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

fn impatient(seed: u64) -> Settings {
    let settings = Settings::default().longest_idle(Duration::from_millis(200));
    settings.patience([1, 3, 12][seed as usize % 3])
}

#[test]
fn hostile_policies_break_nothing() {
    for seed in 0..400 {
        let check = Check::new(|| fuzz::hostile(seed)).settings(impatient(seed)).allow_guard();
        check.seed(seed).cases(1).run().unwrap();
    }
}

#[test]
fn nor_do_they_with_events_in_any_order() {
    let (mut rng, mut bytes) = (TestRng::deterministic_rng(RngAlgorithm::ChaCha), [0; 700]);
    for _ in 0..300 {
        rng.fill_bytes(&mut bytes);
        fuzz::guard(&bytes);
    }
}

#[test]
fn they_commit_every_offence_and_need_every_correction() {
    let mut seen = String::new();
    for seed in 0..150 {
        let mut case = Case::from_seed(seed);
        case.calls.iter_mut().for_each(|call| call.repeats = call.repeats.min(20));
        let run =
            case.trial(|| fuzz::hostile(seed)).settings(impatient(seed)).run(case.calls.clone());
        seen.extend(run.corrections.iter().map(ToString::to_string));
        seen.extend(run.ejection.iter().map(ToString::to_string));
    }
    let offences = ["panicked", "malformed", "no_idle_with_work"];
    let corrections =
        ["upload_fits_ring", "chunks_cover_prompt", "memory_conserved", "no_starvation"];
    for words in offences.into_iter().chain(corrections) {
        assert!(seen.contains(words), "no policy came to: {words}");
    }
}

/// A rule that keeps request 1 out of every step until it has been preempted, and lets request 3
/// preempt any other.
struct Evictor;

impl Policy for Evictor {
    fn share(&self, _: &View, _: &Job) -> Option<Share> {
        Some(Share::Beside)
    }

    fn join(&self, _: &View, job: &Job, _: &Draft<'_>) -> Option<bool> {
        Some(job.id != RequestId(1) || job.preemptions > 0)
    }

    fn displace(&self, _: &View, job: &Job, _: &Job) -> Option<Displace> {
        (job.id == RequestId(3)).then_some(Displace::Evict)
    }
}

#[test]
fn a_request_that_is_about_to_be_displaced_can_be_passed_over() {
    let device = Capabilities::new(1000, Tokens(80)).slots(4).lanes(Lanes::Parallel);
    let sim = Sim::new(device.page_size(Tokens(4)).pages(Pages(20)));
    // Request 3 needs the pages of requests 0 and 1, and must wait for the fence of request 0's
    // step. Meanwhile request 2 starts, and so passes over request 1.
    let run = Trial::new(sim).policy(Evictor).settings(Settings::default().patience(1)).run([
        Call::sized(16, 30),
        Call::sized(24, 1).on(0, Cue::Tokens(1)),
        Call::sized(4, 1).on(0, Cue::Tokens(2)),
        Call::sized(64, 1).on(0, Cue::Tokens(2)),
    ]);
    let [_, held, _, evictor] = &run.assert_finished().records[..] else { panic!() };
    assert_eq!(run.corrections[0].request, held.id);
    assert!(held.started < evictor.started);
}
