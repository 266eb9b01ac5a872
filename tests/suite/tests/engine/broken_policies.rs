//! Policies that are wrong on purpose. The guard names each, and every request is still answered.

use std::collections::BTreeSet;
use std::time::Duration;

use laneway_core::{
    Bytes, Capabilities, Compose, Cut, Draft, Invariant, Job, Lanes, Limit, LinearCosts, Offence,
    Pages, Picture, Policy, Rows, Rules, Settings, Stage, Tokens, View,
};
use laneway_policies::{PRESETS, load, parse};
use laneway_sim::Sim;
use laneway_testkit::{Call, Cue, Run, Trial};

/// A rule that panics once a read is under way beside a stream.
struct Panics;

impl Policy for Panics {
    fn limit(&self, view: &View, _: &Draft<'_>) -> Option<Limit> {
        assert!(view.reading().all(|job| !job.has_run) || view.streams().len() == 0, "too busy");
        None
    }
}

struct NeverGrants;

impl Policy for NeverGrants {
    fn limit(&self, _: &View, _: &Draft<'_>) -> Option<Limit> {
        Some(Limit::rows(Rows(0)))
    }
}

struct AsksTooMuch;

impl Policy for AsksTooMuch {
    fn split(&self, _: &View, _: &Job, limit: Rows) -> Option<Cut> {
        Some(Cut::rows(limit + Rows(1)))
    }
}

struct ReservesTooLittle;

impl Policy for ReservesTooLittle {
    fn reserve(&self, _: &Capabilities, _: usize) -> Option<Bytes> {
        Some(Bytes(16))
    }
}

/// A rule that keeps the long prompt out of every step while any other request is live.
struct Starves;

impl Policy for Starves {
    fn join(&self, view: &View, job: &Job, _: &Draft<'_>) -> Option<bool> {
        Some(job.prompt <= Tokens(1000) || view.jobs().len() == 1)
    }
}

const PATIENCE: u32 = 20;

fn device() -> Capabilities {
    let capabilities = Capabilities::new(1000, Tokens(8192)).slots(4).stages([Stage::new(4)]);
    capabilities.hidden_buffers(2).max_rows(Rows(512)).picture_row(Bytes(10_240)).pages(Pages(512))
}

/// Runs a stream, a long prompt with a picture, and a steady supply of short requests, under a
/// policy that includes the `broken` rule.
fn run(broken: impl Into<Rules>) -> Run {
    let picture = Picture::new(Tokens(100), Rows(600), [1; 32]);
    let calls = [
        Call::sized(8, 60),
        Call::sized(2000, 5).with(|it| it.picture(picture)).on(0, Cue::Tokens(3)),
        Call::sized(8, 3).repeats(500),
        Call::sized(8, 4).repeats(500),
    ];
    let policy = parse("read_beside(pause: 150ms)").unwrap().and(broken);
    let trial = Trial::new(Sim::new(device())).settings(Settings::default().patience(PATIENCE));
    let run = trial.policy(policy).run(calls);
    run.assert_finished();
    assert_eq!(run.report.ejection, run.ejection);
    run
}

#[track_caller]
fn assert_ejected(run: &Run, rule: &str, offence: Offence) {
    let ejection = run.ejection.as_ref().expect("it was not ejected");
    assert_eq!((&*ejection.rule, &ejection.offence), (rule, &offence));
}

#[track_caller]
fn assert_corrected(run: &Run, rule: &str, invariants: &[Invariant]) {
    let counted = run.report.corrections.keys().map(|(invariant, rule)| (*invariant, &**rule));
    let expected: Vec<_> = invariants.iter().map(|&invariant| (invariant, rule)).collect();
    assert_eq!((counted.collect::<Vec<_>>(), &run.ejection), (expected, &None));
}

#[test]
fn the_workload_alone_troubles_nobody() {
    run(Rules::default()).assert_sound();
}

#[test]
fn one_that_panics_is_ejected() {
    assert_ejected(&run(Panics), "Panics", Offence::Panicked("too busy".to_owned()));
}

#[test]
fn one_that_never_grants_a_step_is_ejected() {
    assert_ejected(&run(NeverGrants), "NeverGrants", Offence::Idled);
}

#[test]
fn one_that_asks_for_too_much_is_corrected() {
    let run = run(AsksTooMuch);
    assert_corrected(&run, "AsksTooMuch", &[Invariant::ChunksCoverPrompt]);
    assert_eq!(run.chunks(1), [512, 512, 512, 464]);
}

#[test]
fn one_that_reserves_too_little_is_corrected() {
    let run = run(ReservesTooLittle);
    assert_corrected(&run, "ReservesTooLittle", &[Invariant::UploadFitsRing]);
    // The guard enlarges the upload ring twice: once for the text that any step uploads, and once
    // when the picture arrives.
    assert_eq!(run.corrections.len(), 2);
}

#[test]
fn one_that_starves_a_request_is_corrected() {
    let run = run(Starves);
    assert_corrected(&run, "Starves", &[Invariant::NoStarvation]);
    let long = &run.records[1];
    let ahead = run.records.iter().filter(|it| it.id > long.id && it.started < long.started);
    let steps_ahead: BTreeSet<_> = ahead.map(|it| it.started).collect();
    assert_eq!(steps_ahead.len(), PATIENCE as usize);
}

#[test]
fn overload_alone_ejects_nothing() {
    for (preset, lanes) in PRESETS.iter().zip([Lanes::Shared, Lanes::Parallel].repeat(3)) {
        // Minutes of work arrive within a second, for a pool that holds a few requests.
        let slow = LinearCosts::default().layer(0.08).row(1e-4);
        let sim = Sim::new(device().pages(Pages(40)).lanes(lanes)).with_costs(slow);
        let calls = (0..80).map(|index| {
            Call::sized(1 + index * 37 % 300, 1 + index * 11 % 60)
                .at(Duration::from_millis(index.into()))
        });
        let run = Trial::new(sim).policy(load(preset).unwrap()).run(calls);
        run.assert_sound().assert_finished();
        assert!(run.ended.since_start() > 2 * Settings::default().longest_idle, "{preset}");
        assert!(run.report.preemptions > 0, "{preset}");
    }
}
