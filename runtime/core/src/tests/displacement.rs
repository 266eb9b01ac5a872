//! A waiting request taking another's slot or pages.

use super::rig::*;
use super::rules::*;
use crate::*;

const MOVES: &[&str] = &["parked", "preempted", "read", "decode"];

#[test]
fn the_latest_holder_is_parked_and_goes_on_with_nothing_read_again() {
    for may in [Displace::Park, Displace::Evict] {
        let mut rig = Rig::new(device(64).slots(2), urgent_may(may));
        rig.submit([ask(2, 4), ask(2, 3)]).ticks(2).forget().submit([ask(3, 1).priority(1)]);
        assert_eq!((rig.decide().job(1).phase, rig.job(1).pages().len()), (Phase::Parked, 1));
        assert_eq!(rig.drain().only(MOVES), "parked 1, read 2:0..3, decode 0 1, decode 0");
    }
}

#[test]
fn time_spent_parked_is_a_gap_but_no_pause() {
    let mut rig = Rig::new(device(64).slots(1), urgent_may(Displace::Park));
    rig.submit([ask(2, 4)]).ticks(1);
    assert_eq!((rig.job(0).generated, rig.job(0).gap), (Tokens(1), None));
    rig.submit([ask(30, 1).priority(1)]).ticks(2);
    assert_eq!(rig.job(0).gap, Some(ms(31)));
    assert_eq!((rig.job(0).generated, rig.job(0).pause), (Tokens(2), Some(ms(1))));
}

#[test]
fn the_gentlest_answer_wins() {
    let never = displace(|_, _, _| Some(Displace::No));
    let mut rig = Rig::new(device(64).slots(1), urgent_may(Displace::Evict).and(never));
    rig.submit([ask(2, 3)]).ticks(1).forget().submit([ask(3, 1).priority(1)]).drain();
    assert_eq!(rig.only(MOVES), "decode 0, decode 0, read 1:0..3");
}

#[test]
fn as_many_are_evicted_as_it_takes_and_no_more() {
    let mut rig = Rig::new(device(24).slots(3), urgent_may(Displace::Evict));
    rig.submit([ask(6, 3), ask(6, 3), ask(6, 3)]).ticks(2).forget();
    rig.submit([ask(16, 1).priority(1)]).decide();
    assert_eq!(rig.only(MOVES), "preempted 2, preempted 1, read 3:0..16");
    assert_eq!(rig.released, [2, 1]);
    rig.drain();
}

#[test]
fn nobody_is_disturbed_unless_that_makes_enough_room() {
    for (may, first_priority) in [(Displace::Park, 0), (Displace::Evict, 1)] {
        let mut rig = Rig::new(device(16).slots(2), urgent_may(may));
        rig.submit([ask(6, 3).priority(first_priority), ask(6, 3)]).ticks(2).forget();
        rig.submit([ask(12, 1).priority(1)]).drain();
        assert_eq!(rig.only(MOVES), "decode 0 1, read 2:0..12");
    }
}

#[test]
fn pages_that_others_share_are_not_counted_as_freed() {
    let mut rig = Rig::new(device(16).shared_pages(true), urgent_may(Displace::Evict));
    rig.submit([ask(9, 3).priority(1)]).ticks(1).submit([ask(9, 3)]).ticks(2).forget();
    rig.submit([Request::new([2; 8]).max_tokens(Tokens(1)).priority(1)]).decide();
    assert_eq!(rig.only(MOVES), "decode 0 1");
}

#[test]
fn pages_that_the_claimant_would_reuse_are_not_counted_as_freed() {
    let mut rig = Rig::new(device(24).shared_pages(true), urgent_may(Displace::Evict));
    let other = Request::new([2; 5]).max_tokens(Tokens(4)).priority(1);
    rig.submit([other, ask(9, 4)]).ticks(2).forget().submit([ask(20, 1).priority(1)]).decide();
    assert_eq!(rig.only(MOVES), "decode 0 1");
}

#[test]
fn a_holder_in_flight_is_displaced_at_its_fence() {
    let mut rig = Rig::new(device(64).slots(1), urgent_may(Displace::Park));
    rig.submit([ask(2, 5)]).ticks(1).decide().forget().submit([ask(3, 1).priority(1)]).decide();
    assert_eq!(rig.only(MOVES), "");
    assert_eq!(rig.ticks(2).only(MOVES), "parked 0, read 1:0..3");
}

#[test]
fn victims_in_two_lanes_are_held_until_both_are_idle() {
    let policy = urgent_may(Displace::Evict).and(sharing(Share::Beside)).and(chunks(6));
    let mut rig = Rig::new(device(24).lanes(Lanes::Parallel), policy);
    rig.submit([ask(1, 4)]).ticks(1).submit([ask(12, 1)]).decide().forget();
    rig.submit([ask(24, 1).priority(1)]).ticks(2).decide();
    assert_eq!(rig.only(MOVES), "preempted 1, preempted 0, read 2:0..6");
}

#[test]
fn a_request_is_not_displaced_by_the_decision_that_admits_it() {
    let mut rig = Rig::new(device(64).slots(1), displace(|_, _, _| Some(Displace::Park)));
    rig.decide().submit([ask(1, 2), ask(1, 2)]).drain();
    assert_eq!(rig.only(MOVES), "read 0:0..1, parked 0, read 1:0..1, parked 1, decode 0, decode 1");
}

#[test]
fn a_parked_request_passes_a_head_that_waits_for_its_pages() {
    let mut rig = Rig::new(device(16).slots(1), urgent_may(Displace::Park));
    rig.submit([ask(6, 2)]).ticks(1).forget();
    rig.submit([ask(2, 1).priority(2), ask(12, 1).priority(1)]).drain();
    assert_eq!(rig.only(MOVES), "parked 0, read 1:0..2, decode 0, read 2:0..12");
}

#[test]
fn a_parked_request_that_may_not_go_on_loses_its_pages_when_nothing_else_runs() {
    let last =
        admit(|view, job| (job.phase == Phase::Parked && view.jobs().len() > 1).then(Admit::defer));
    let mut rig = Rig::new(device(16).slots(1), urgent_may(Displace::Park).and(last));
    rig.submit([ask(6, 2)]).ticks(1).forget();
    rig.submit([ask(2, 1).priority(2), ask(12, 1).priority(1)]).drain();
    assert_eq!(rig.only(MOVES), "parked 0, read 1:0..2, preempted 0, read 2:0..12, read 0:0..7");
}

#[test]
fn a_stalled_stream_keeps_its_memory_until_another_needs_it() {
    let mut rig = Rig::plain(device(16).slots(1));
    rig.submit([ask(5, 3)]).ticks(1).forget();
    rig.scheduler.set_stalled(RequestId(0), true);
    rig.scheduler.set_stalled(RequestId(0), true);
    assert_eq!(rig.settle().only(&["stalled", "ejected", "decode"]), "stalled 0");
    assert_eq!((rig.view().streams().len(), rig.view().running().len()), (0, 1));
    assert_eq!(rig.submit([ask(8, 1)]).settle().only(MOVES), "parked 0, read 1:0..8");
    assert_eq!(rig.submit([ask(9, 1)]).settle().only(MOVES), "preempted 0, read 2:0..9");
    rig.scheduler.set_stalled(RequestId(0), false);
    assert_eq!(
        rig.drain().only(&["unstalled", "read", "decode"]),
        "unstalled 0, read 0:0..6, decode 0"
    );
}

#[test]
fn time_spent_stalled_is_no_pause_or_gap_and_only_a_stream_can_stall() {
    let mut rig = Rig::plain(device(16));
    rig.submit([ask(5, 3)]).scheduler.set_stalled(RequestId(0), true);
    rig.ticks(1).scheduler.set_stalled(RequestId(0), true);
    rig.scheduler.advance(at(500));
    rig.scheduler.set_stalled(RequestId(0), false);
    assert_eq!(rig.ticks(1).job(0).pause, Some(ms(1)));
    assert_eq!(rig.job(0).gap, Some(ms(1)));
}

#[test]
fn a_read_that_is_about_to_be_evicted_takes_no_further_step() {
    let policy = urgent_may(Displace::Evict).and(sharing(Share::Beside)).and(chunks(3));
    let mut rig = Rig::new(
        device(24).lanes(Lanes::Parallel),
        policy.and(chunks(1).when(|_: &View, job: &Job| job.id.0 == 2)),
    );
    rig.submit([ask(1, 4), ask(1, 4)]).ticks(1).submit([ask(8, 1)]).decide().forget();
    rig.submit([ask(24, 1).priority(1)]).ticks(2).decide();
    assert_eq!(rig.only(MOVES), "preempted 2, preempted 1, preempted 0, read 3:0..3");
}

#[test]
fn a_parked_request_has_no_more_cached_than_it_started_with() {
    let mut rig = Rig::new(device(64).slots(1).shared_pages(true), urgent_may(Displace::Park));
    rig.submit([ask(9, 2)]).ticks(1).submit([ask(1, 1).priority(1)]).decide();
    assert_eq!((rig.job(0).phase, rig.view().cached(rig.job(0))), (Phase::Parked, Tokens(0)));
}
