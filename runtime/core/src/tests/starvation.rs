//! Requests that a policy would never serve.

use super::rig::*;
use super::rules::*;
use crate::*;

fn impatient(capabilities: Capabilities, policy: Rules) -> Rig {
    Rig::with(capabilities, policy, Settings::default().patience(2))
}

fn starved_by(rule: &str, id: u64) -> String {
    let detail = format!("request {id} was passed over 2 times, and is now served first");
    format!("corrected: {rule} would have broken no_starvation: {detail}")
}

fn urgent() -> Request {
    ask(1, 1).priority(1)
}

#[test]
fn a_waiting_request_is_admitted_and_read_at_the_guards_patience() {
    let allows = admit(|_, _| Some(Admit::start())).and(rank(|_, _, _| Some(0.0)).named("level"));
    let mut rig = impatient(device(64).slots(1), allows.and(urgent_first()));
    rig.submit([ask(2, 1), urgent(), urgent(), urgent()]).drain();
    let expected =
        format!("read 1:0..1, {}, read 2:0..1, read 0:0..2, read 3:0..1", starved_by("rank", 0));
    assert_eq!(rig.only(&["read", "corrected", "ejected"]), expected);
}

#[test]
fn a_deferred_request_never_starves_but_its_policy_can_count_the_passes() {
    let bounded = admit(|_, job| (job.priority == 0 && job.passed_over < 4).then(Admit::defer));
    let mut rig = impatient(device(64).slots(1), bounded);
    rig.submit([ask(2, 1)]).submit([(); 5].map(|()| urgent())).drain();
    let log = rig.only(&["admitted", "corrected", "ejected"]);
    assert_eq!(log.replace("admitted ", ""), "1, 2, 3, 4, 0, 5");
}

#[test]
fn a_starved_request_waits_for_its_quota_and_holds_nobody_up_meanwhile() {
    let limited = |job: &Job| job.request.tenant.is_some();
    let quota =
        admit(move |view, job| (limited(job) && view.running().any(limited)).then(Admit::defer));
    let mut rig = impatient(device(64), quota.and(urgent_first()));
    let longer = || ask(1, 3).priority(1).tenant("a");
    rig.submit([ask(1, 1).tenant("a"), longer(), longer(), longer()]).ticks(4).forget();
    assert_eq!(rig.view().deferral(rig.job(0)), Some(("admit", None)));
    rig.submit([ask(1, 1), ask(1, 1)]).drain();
    let expected = "read 4:0..1 5:0..1, read 0:0..1, read 3:0..1";
    assert_eq!(rig.only(&["read", "corrected"]), expected);
}

#[test]
fn a_read_with_a_slot_gets_a_step_whatever_holds_it_back() {
    let slow = |_: &View, job: &Job| job.priority == 0;
    let never = || chunks(0).and(pace(|_, _| Some(Pace::Until(Time::NEVER)))).when(slow);
    let barred = join(|_, _, _| Some(false)).when(slow);
    // With ranking, the first urgent request is also admitted ahead of the starving one, so that
    // one is passed over once more.
    let cases = [
        ("join", barred, "read 3:0..1"),
        ("rank", urgent_first().and(never()), "read 2:0..1 3:0..1"),
    ];
    for (rule, policy, after) in cases {
        let mut rig = impatient(device(64), policy.and(chunks(2)));
        rig.submit([ask(2, 1), urgent()]).ticks(1).submit([urgent()]).ticks(1).submit([urgent()]);
        let log = rig.drain().only(&["read", "corrected", "ejected"]);
        assert!(log.ends_with(&format!("{}, read 0:0..2, {after}", starved_by(rule, 0))), "{log}");
    }
}

#[test]
fn a_read_that_always_gives_way_still_gets_further() {
    let mut rig = impatient(device(64), to_shorter().and(chunks(4)));
    rig.submit([ask(12, 1)]).ticks(1).forget();
    for _ in 0..2 {
        rig.submit([ask(4, 1)]).ticks(1);
    }
    let log = rig.submit([ask(4, 1)]).ticks(2).only(&["read", "corrected"]);
    assert_eq!(
        log,
        format!("read 1:0..4, read 2:0..4, {}, read 0:4..8, read 3:0..4", starved_by("pause", 0))
    );
    assert_eq!(rig.job(0).passed_over, 1);
}

#[test]
fn a_stream_gets_a_step_whatever_holds_it_back() {
    let barred = join(|_, _, draft| Some(draft.lane == Lane::Read));
    let paced = pace(|_, draft| (draft.lane == Lane::Decode).then_some(Pace::Until(at(900))));
    for (rule, policy) in
        [("join", barred), ("limit", on(Lane::Decode, Limit::rows(Rows(0)))), ("pace", paced)]
    {
        let mut rig = impatient(device(64), policy);
        rig.submit([ask(1, 2)]).ticks(1).forget();
        rig.submit([ask(1, 1)]).ticks(1).submit([ask(1, 1)]).ticks(1).submit([ask(1, 1)]).drain();
        let expected =
            format!("read 1:0..1, read 2:0..1, {}, decode 0, read 3:0..1", starved_by(rule, 0));
        assert_eq!(rig.only(&["read", "decode", "corrected"]), expected);
    }
}

#[test]
fn a_request_that_is_evicted_over_and_over_is_left_alone_until_it_gets_further() {
    let mut rig = impatient(device(12), urgent_may(Displace::Evict).and(chunks(4)));
    rig.submit([ask(12, 1)]).ticks(1);
    for _ in 0..2 {
        rig.submit([urgent()]).ticks(2);
    }
    assert_eq!((rig.job(0).preemptions, rig.job(0).passed_over), (2, 2));
    let log = rig.forget().submit([urgent()]).ticks(2).only(&["read", "preempted"]);
    assert_eq!(log, "read 0:4..8, preempted 0, read 3:0..1");
}

#[test]
fn being_displaced_by_an_earlier_arrival_counts_too() {
    let takes = displace(|_, job, _| (job.id.0 == 0).then_some(Displace::Park));
    let later = admit(|_, job| (job.id.0 == 0).then(|| Admit::defer_until(at(1))));
    let mut rig = Rig::with(device(64).slots(1), takes.and(later), Settings::default().patience(2));
    rig.submit([ask(1, 1), ask(1, 2)]).ticks(1).decide();
    assert_eq!((rig.job(1).phase, rig.job(1).passed_over), (Phase::Parked, 1));
}

#[test]
fn first_come_first_served_passes_nobody_over() {
    let mut rig = impatient(device(32), chunks(4));
    rig.submit([(); 20].map(|()| ask(6, 6))).drain();
    assert_eq!(rig.only(&["corrected", "ejected"]), "");
}

#[test]
fn a_backlog_starves_one_at_a_time_and_shuts_nobody_out() {
    let mut rig = impatient(device(64).slots(1), urgent_first());
    rig.submit([(); 3].map(|()| ask(1, 1))).submit([(); 7].map(|()| urgent())).drain();
    assert_eq!(rig.only(&["admitted"]).replace("admitted ", ""), "3, 4, 0, 5, 6, 1, 7, 8, 2, 9");
}
