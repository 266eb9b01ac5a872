//! How reads and streams share the device.

use super::rig::*;
use super::rules::*;
use crate::*;

/// A rig with one stream, and a prompt of three chunks that has just arrived.
fn stream_and_prompt(capabilities: Capabilities, policy: Rules) -> Rig {
    let mut rig = Rig::new(capabilities, chunks(4).and(policy));
    rig.submit([ask(1, 7)]).ticks(2).forget().submit([ask(10, 1)]);
    rig
}

#[test]
fn streams_wait_for_a_blocking_read_but_get_a_step_before_the_next() {
    for lanes in [Lanes::Shared, Lanes::Parallel] {
        let mut rig = stream_and_prompt(device(64).lanes(lanes), Rules::default());
        assert!(!rig.submit([ask(4, 1)]).decide().flights[0].1.beside);
        let steps = "read 1:0..4, read 1:4..8, read 1:8..10, decode 0, read 2:0..4";
        assert_eq!(rig.ticks(5).steps(), steps);
    }
}

#[test]
fn on_shared_lanes_a_read_beside_alternates_with_the_streams() {
    let mut rig = stream_and_prompt(device(64), sharing(Share::Beside).and(sharing(Share::Mixed)));
    assert!(rig.decide().flights[0].1.beside);
    assert_eq!(rig.ticks(5).steps(), "read 1:0..4, decode 0, read 1:4..8, decode 0, read 1:8..10");
    assert_eq!(rig.job(0).pause, Some(ms(5)));
}

#[test]
fn on_parallel_lanes_both_run_at_once() {
    let mut rig = stream_and_prompt(device(64).lanes(Lanes::Parallel), sharing(Share::Beside));
    assert_eq!(
        rig.decide().view().in_flight().map(|(_, since)| since).collect::<Vec<_>>(),
        [at(2); 2]
    );
    let steps = "read 1:0..4, decode 0, decode 0, decode 0, decode 0, read 1:4..8, decode 0";
    assert_eq!(rig.ticks(4).decide().steps(), steps);
}

#[test]
fn a_read_with_no_streams_beside_it_has_the_whole_device() {
    let mut rig = Rig::new(device(64).lanes(Lanes::Parallel), sharing(Share::Beside));
    assert!(!rig.submit([ask(4, 1)]).decide().flights[0].1.beside);
}

#[test]
fn in_a_mixed_step_the_streams_rows_count_against_the_limit() {
    let mut rig = stream_and_prompt(device(64).lanes(Lanes::Parallel), sharing(Share::Mixed));
    let steps = "read 1:0..3 0, read 1:3..6 0, read 1:6..9 0, read 1:9..10 2:0..2 0";
    assert_eq!(rig.submit([ask(2, 1), ask(9, 1)]).ticks(4).steps(), steps);
}

#[test]
fn streams_that_fill_the_limit_decode_alone_and_those_barred_alternate() {
    let mut rig = stream_and_prompt(device(64), sharing(Share::Mixed).and(chunks(1)));
    assert_eq!(rig.ticks(6).steps(), format!("{}read 1:0..1", "decode 0, ".repeat(5)));

    let barred = join(|_, job, draft| Some(job.id.0 != 0 || draft.share.is_none()));
    let mut rig = stream_and_prompt(device(64), sharing(Share::Mixed).and(barred));
    assert_eq!(rig.ticks(3).steps(), "read 1:0..4, decode 0, read 1:4..8");
}

#[test]
fn batch_groups_split_the_streams_and_drain_before_a_read() {
    let mut rig =
        Rig::new(device(64).slots(6).batch_groups(2), sharing(Share::Beside).and(chunks(3)));
    rig.submit([ask(1, 9), ask(1, 9), ask(1, 9)]).ticks(1).forget().decide();
    assert_eq!(rig.steps(), "decode 0 1, decode 2");
    let steps = rig.submit([ask(6, 1)]).ticks(5).decide().steps();
    assert_eq!(steps, "read 3:0..3, decode 0 1, decode 2, read 3:3..6");
}

#[test]
fn a_paced_read_waits_for_its_time_or_for_the_streams() {
    let later = pace(|_, draft| (draft.primary()?.id.0 == 1).then_some(Pace::Until(at(4))));
    let mut rig = stream_and_prompt(device(64), later.and(pace(|_, _| Some(Pace::Now))));
    assert_eq!(rig.ticks(3).steps(), "decode 0, decode 0, read 1:0..4");

    let mut rig = stream_and_prompt(device(64), pace(|_, _| Some(Pace::AfterDecode)));
    assert_eq!(rig.ticks(6).steps(), format!("{}read 1:0..4", "decode 0, ".repeat(5)));
}

#[test]
fn both_lanes_can_wait_and_the_earlier_time_wakes_the_scheduler() {
    let later = pace(|view, draft| match draft.lane {
        _ if view.now() < at(2) => None,
        Lane::Read => Some(Pace::Until(at(20))),
        Lane::Decode => Some(Pace::Until(at(30))),
    });
    let mut rig = stream_and_prompt(device(64), later);
    assert_eq!(rig.decide().wake, Some(at(20)));
    rig.scheduler.cancel(RequestId(1));
    assert_eq!(rig.ticks(2).job(0).last_token, Some(at(31)));
}

#[test]
fn pace_sees_the_step_as_it_would_run() {
    let only_full = pace(|_, draft| (draft.rows() != Rows(4)).then_some(Pace::Until(at(50))));
    let mut rig = Rig::new(device(64), chunks(4).and(only_full));
    assert_eq!(rig.submit([ask(10, 1)]).ticks(2).view().now(), at(8));
    assert_eq!(rig.drain().view().now(), at(52));
}

#[test]
fn a_parallel_lane_holds_one_step_at_a_time() {
    let policy = sharing(Share::Beside).and(on(Lane::Decode, Limit::rows(Rows(1))));
    let mut rig = Rig::new(device(64).lanes(Lanes::Parallel), policy.and(chunks(4)));
    rig.submit([ask(1, 2), ask(1, 2)]).ticks(1).forget().submit([ask(4, 1), ask(4, 1)]).decide();
    assert_eq!(rig.steps(), "read 2:0..4, decode 0");
}
