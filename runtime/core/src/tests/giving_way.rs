//! Reads that let others go first.

use super::rig::*;
use super::rules::*;
use crate::*;

const MOVES: &[&str] = &["paused", "resumed", "parked", "preempted", "ignored", "read"];

/// A rig with one prompt of three chunks, of which the first has been read.
fn long_read(capabilities: Capabilities, policy: Rules) -> Rig {
    let mut rig = Rig::new(capabilities, chunks(4).and(policy));
    rig.submit([ask(12, 1)]).ticks(1).forget();
    rig
}

fn honours_yield() -> Rules {
    pause(|_, _, occasion| matches!(occasion, Occasion::Yield).then_some(Pause::GiveWay))
}

#[test]
fn a_read_gives_way_and_loses_nothing() {
    let mut rig = long_read(device(64), to_shorter());
    rig.submit([ask(7, 1), ask(5, 1)]).ticks(2);
    assert_eq!(rig.job(0).gave_way, 1);
    let moves = "paused 0 for 2, read 2:0..4, read 2:4..5, resumed 0, read 0:4..8, read 0:8..12";
    assert_eq!(rig.ticks(2).only(MOVES), moves);
}

#[test]
fn only_those_that_it_would_give_way_to_join_the_one_that_it_has() {
    let to_urgent = pause(|_, _, occasion| match occasion {
        Occasion::Waiting(job) if job.priority > 0 => Some(Pause::GiveWay),
        _ => None,
    });
    let mut rig = long_read(device(64), to_urgent);
    rig.submit([ask(1, 1).priority(1), ask(1, 1), ask(1, 1).priority(1)]).ticks(1);
    assert_eq!(rig.only(MOVES), "paused 0 for 1, read 1:0..1 3:0..1");
}

#[test]
fn with_no_opinion_it_gives_way_to_a_better_rank_alone() {
    let mut rig = long_read(device(64), urgent_first());
    assert_eq!(rig.submit([ask(4, 1), ask(4, 1).priority(-1)]).ticks(1).steps(), "read 0:4..8");
    assert_eq!(rig.submit([ask(4, 1).priority(1)]).ticks(1).steps(), "read 3:0..4");
}

#[test]
fn a_hold_beats_giving_way_and_a_better_rank() {
    let hold = || pause(|_, _, _| Some(Pause::Hold));
    for policy in [to_shorter().and(hold()), hold().and(to_shorter()), urgent_first().and(hold())] {
        let mut rig = long_read(device(64), policy);
        assert_eq!(rig.submit([ask(4, 1).priority(1)]).ticks(1).only(MOVES), "read 0:4..8");
    }
}

#[test]
fn a_read_that_may_not_go_first_is_passed() {
    let not_now = join(|view, job, _| Some(job.id.0 != 0 || view.jobs().len() == 1));
    let mut rig = long_read(device(64), not_now);
    assert_eq!(rig.submit([ask(2, 1)]).ticks(2).steps(), "read 1:0..2, read 0:4..8");
}

#[test]
fn it_gives_its_slot_if_there_is_no_other() {
    let mut rig = long_read(device(64).slots(1), to_shorter());
    assert_eq!(rig.submit([ask(7, 1)]).ticks(1).only(MOVES), "read 0:4..8");
    rig.scheduler.cancel(RequestId(1));
    let moves = "paused 0 for 2, parked 0, read 2:0..2, resumed 0, read 0:8..12";
    assert_eq!(rig.submit([ask(2, 1)]).drain().only(MOVES), moves);
}

#[test]
fn a_stream_does_not_give_its_slot_that_way() {
    let mut rig = Rig::new(device(64).slots(1), to_shorter());
    rig.submit([ask(12, 3)]).ticks(1).forget().submit([ask(2, 1)]).drain();
    assert_eq!(rig.only(MOVES), "read 1:0..2");
}

#[test]
fn it_can_pause_in_the_middle_of_the_layers_with_or_without_a_second_hidden_buffer() {
    for (hidden_buffers, short) in
        [(2, "read[0..1] 1:0..4, read[1..2] 1:0..4"), (1, "read 1:0..2, read 1:2..4")]
    {
        let mut rig = Rig::new(deep(2, hidden_buffers), slices(4).and(to_shorter()));
        rig.submit([ask(8, 1)]).ticks(3).forget().submit([ask(4, 1)]).drain();
        assert_eq!(rig.steps(), format!("{short}, read[1..2] 0:4..8"));
    }
}

#[test]
fn a_parked_read_keeps_its_place_in_the_layers_and_joins_nobody() {
    let mut rig = Rig::new(deep(2, 1).slots(2), slices(4).and(urgent_may(Displace::Park)));
    rig.submit([ask(3, 1)]).ticks(1).forget();
    rig.submit([ask(1, 1).priority(1), ask(3, 1).priority(1)]).drain();
    let moves = "parked 0, read 1:0..1, read 2:0..2, read 2:2..3, read[1..2] 0:0..3";
    assert_eq!(rig.only(&["parked", "read"]), moves);
}

#[test]
fn a_read_that_shares_its_chunk_is_evicted_or_left_but_never_parked() {
    let moves = [
        (Displace::Park, "read[1..2] 0:0..2 1:0..2"),
        (Displace::Evict, "preempted 1, paused 0 for 2, read 2:0..1"),
    ];
    for (may, moves) in moves {
        let mut rig = Rig::new(deep(2, 1).slots(2), slices(4).and(urgent_may(may)));
        rig.submit([ask(2, 1), ask(2, 1)]).ticks(1).forget().submit([ask(1, 1).priority(1)]);
        assert_eq!(rig.ticks(1).only(MOVES), moves);
        rig.drain();
    }
}

#[test]
fn an_honoured_yield_lets_one_prompt_pass_whenever_it_comes() {
    for slots in [1, 4] {
        let mut rig = long_read(device(64).slots(slots), honours_yield());
        rig.scheduler.request_yield(RequestId(0));
        rig.ticks(1).submit([ask(4, 1), ask(4, 1)]).drain();
        assert_eq!(rig.steps(), "read 0:4..8, read 1:0..4, read 0:8..12, read 2:0..4");
    }
}

#[test]
fn any_other_yield_is_ignored() {
    for policy in [Rules::default(), honours_yield().and(pause(|_, _, _| Some(Pause::Hold)))] {
        let mut rig = long_read(device(64), policy);
        rig.scheduler.request_yield(RequestId(0));
        assert_eq!(rig.submit([ask(4, 1)]).ticks(1).only(MOVES), "ignored 0, read 0:4..8");
    }
    let mut rig = Rig::new(device(64), honours_yield());
    rig.submit([ask(1, 2)]).ticks(1).forget().scheduler.request_yield(RequestId(0));
    assert_eq!(rig.only(MOVES), "ignored 0");
}
