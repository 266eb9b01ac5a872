//! `check` passes sound policies. For an unsound one, it names the right invariant and gives a
//! small counterexample.

use std::time::Duration;

use laneway::backend::{Lanes, Recurrence, Stage};
use laneway::policies::{PRESETS, load, parse};
use laneway::{Bytes, Capabilities, Event, Job, Pages, Policy, Purpose, Rows, Tokens, View};
use laneway_testkit::{Call, Check, CheckError, Consumer, Counterexample, Cue, check};

const NO_ROOM_FOR_PICTURES: &str = "read_beside(pause: 150ms)\nreserve_uploads(pictures: false)";

fn text(text: &str) -> Check<'_> {
    Check::new(move || parse(text).unwrap())
}

#[track_caller]
fn failure(check: Check<'_>) -> Counterexample {
    match check.run() {
        Err(CheckError::Broken(found)) => *found,
        other => panic!("{other:?}"),
    }
}

#[test]
fn every_preset_passes_and_each_of_its_rules_has_a_say() {
    for &preset in PRESETS {
        let summary = check(|| load(preset).unwrap());
        assert!(summary.opinions.iter().all(|(_, count)| *count > 0), "{preset} {summary}");
        // Under the `fair` preset, no case passes a request over often enough for `overdue_first`
        // to act, so that rule may change no decision.
        let idle = summary.changes.iter().filter(|(_, count)| *count == 0).map(|(name, _)| name);
        let is_bound = |name: &str| preset == "fair" && name.starts_with("overdue_first");
        assert_eq!(idle.filter(|name| !is_bound(name)).count(), 0, "{preset} {summary}");
    }
}

#[test]
fn every_preset_passes_on_hybrid_models_whose_snapshots_are_taken_hit_and_evicted() {
    for (&preset, seed) in PRESETS.iter().zip((1000..).step_by(100)) {
        let check = Check::new(|| load(preset).unwrap()).seed(seed).cases(64).adapt(|case| {
            let (device, states) = (&mut case.capabilities, 1 + case.calls.len() as u32);
            device.recurrence.get_or_insert(Recurrence::new(states, Bytes(1)));
        });
        let summary = check.run().unwrap();
        let about_snapshots = summary.situations.iter().filter(|it| it.0.contains("snapshot"));
        assert_eq!(about_snapshots.filter(|it| it.1 >= 5).count(), 3, "{preset} {summary}");
    }
}

#[test]
fn a_rule_that_only_breaks_a_presets_rare_ties_is_warned_of() {
    let report = text("default\nfair_share").cases(32).run().unwrap().to_string();
    assert!(report.contains("warning: fair_share at policy:2 changed "), "{report}");
}

#[test]
fn reads_by_layers_hold_while_they_give_way_and_are_parked() {
    let by_layers = |event: &Event<'_>| match *event {
        Event::Launched { step, .. } => step.staging.map(|_| step.pieces[0].id),
        _ => None,
    };
    let resumes = move |view: &View, event: &Event<'_>| {
        by_layers(event).and_then(|id| view.job(id)).is_some_and(|job| job.gave_way > 0)
    };
    let outgrows_a_step = move |view: &View, event: &Event<'_>| {
        let read = by_layers(event).and_then(|id| view.job(id));
        read.is_some_and(|job| job.uncached().rows() > view.capabilities().max_rows)
    };
    let is_scored = |_: &View, event: &Event<'_>| match *event {
        Event::Launched { step, .. } => step.staging.is_some() && step.work.scored > 0,
        _ => false,
    };
    text("read_by_layers\ndefault")
        .require("a read by layers goes on after giving way", resumes)
        .require("a read by layers is taller than any step", outgrows_a_step)
        .require("a read by layers is scored", is_scored)
        .run()
        .unwrap();
}

#[test]
fn a_reservation_without_pictures_fails_from_any_seed_in_three_requests() {
    for seed in (0..8).map(|nth| nth * 1000) {
        let found = failure(text(NO_ROOM_FOR_PICTURES).seed(seed));
        assert_eq!(found.violation.name(), "upload_fits_ring", "{found}");
        assert!(found.case.calls.len() <= 3, "{found}");
    }
}

#[test]
fn a_story_says_who_came_what_was_said_and_what_broke_and_its_seed_replays_it() {
    let found = failure(text(NO_ROOM_FOR_PICTURES));
    let story = &found.story;
    for words in
        ["request 1 arrives", "a picture of", "read beside the streams", "upload_fits_ring"]
    {
        assert!(story.contains(words), "{story}");
    }
    assert!(story.lines().count() <= 20, "{story}");
    assert_eq!(failure(text(NO_ROOM_FOR_PICTURES).seed(found.seed).cases(1)), found);
}

/// Higher priorities go first, and a request gains one level in this many seconds.
struct Ageing(f64);

impl Policy for Ageing {
    fn rank(&self, view: &View, job: &Job, purpose: Purpose) -> Option<f64> {
        let urgency = f64::from(job.priority) + view.waited(job).as_secs_f64() / self.0;
        (purpose == Purpose::Serve).then_some(-urgency)
    }
}

#[test]
fn strict_priority_starves_and_priority_with_ageing_does_not() {
    let found = failure(Check::new(|| Ageing(f64::INFINITY)));
    assert_eq!(found.violation.name(), "no_starvation", "{found}");
    assert!(found.violation.detail.contains("Ageing") && found.case.calls.len() <= 3, "{found}");
    check(|| Ageing(10.0));
}

#[test]
fn a_policy_is_held_to_its_expect_lines() {
    let found = failure(text("chunk_limit(auto)\nexpect longest_pause <= 200ms"));
    assert_eq!(found.violation.name(), "longest_pause <= 200ms");
    assert_eq!(found.case.calls.len(), 2, "{found}");
}

#[test]
fn long_documents_beside_live_chats_keep_their_promise() {
    let policy = "
        chunk_limit(auto: 16384)
        equal_chunks(round_to: 256)
        read_beside(pause: 150ms)
        give_way(ratio: 2, at_most: 2) when not pictures
        honor_yield when not pictures
        reserve_uploads(pictures: true)
        order_by(remaining_tokens - 500 * waited / 1s)
        expect longest_pause <= 200ms";
    text(policy).run().unwrap();
}

#[test]
fn every_preset_holds_in_every_order_of_a_few_requests() {
    let device = Capabilities::new(1000, Tokens(16)).slots(2).max_rows(Rows(3)).shared_pages(true);
    let device =
        device.page_size(Tokens(2)).pages(Pages(4)).stages([Stage::new(2)]).hidden_buffers(1);
    let (chat, long) = (Call::sized(2, 2).sharing(0, 2), Call::sized(5, 1).sharing(0, 2));
    let urgent = Call::sized(1, 1).with(|request| request.priority(1));
    let three = [chat.clone(), long.clone().cancel(Cue::Steps(1)), urgent];
    let two = [chat.consumer(Consumer::Slow(Duration::ZERO)), long.yields(Cue::Steps(1))];
    for &preset in PRESETS {
        let check = Check::new(|| load(preset).unwrap());
        let parallel = check.explore(device.clone().lanes(Lanes::Parallel), three.clone()).unwrap();
        let shared = check.explore(device.clone(), two.clone()).unwrap();
        assert!(parallel > 400 && shared > 20, "{preset} had {parallel} and {shared} orders");
    }
}
