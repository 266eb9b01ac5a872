//! Streams that outgrow the pool.

use super::rig::*;
use super::rules::*;
use crate::*;

const MOVES: &[&str] = &["preempted", "read", "decode"];

#[test]
fn the_latest_arrival_is_preempted_and_read_again_with_its_answer() {
    let mut rig = Rig::plain(device(16));
    rig.submit([ask(8, 3), ask(7, 3)]).ticks(1).decide();
    let job = rig.job(1);
    assert_eq!((job.phase, job.preemptions, job.slot), (Phase::Preempted, 1, None));
    assert_eq!((job.read, job.remaining(), job.pages()), (Tokens(0), Tokens(8), &[][..]));
    assert_eq!(rig.ticks(2).decide().flights[0].1.ids, [1, 1, 1, 1, 1, 1, 1, 7]);
    assert_eq!(rig.ticks(1).job(1).pause, None);
    assert_eq!(rig.job(1).gap, Some(ms(10)));
    let moves = "read 0:0..8 1:0..7, preempted 1, decode 0, decode 0, read 1:0..8, decode 1";
    assert_eq!(rig.drain().only(MOVES), moves);
}

#[test]
fn a_rule_chooses_the_victim() {
    let oldest = rank(|_, job, purpose| (purpose == Purpose::Evict).then_some(job.id.0 as f64));
    let mut rig = Rig::new(device(16), oldest);
    rig.submit([ask(8, 3), ask(7, 3)]).ticks(1).forget().decide();
    assert_eq!(rig.only(MOVES), "preempted 0, decode 1");
}

#[test]
fn a_stalled_stream_is_the_first_victim() {
    let mut rig = Rig::plain(device(16));
    rig.submit([ask(7, 3), ask(8, 3)]).ticks(1).forget().scheduler.set_stalled(RequestId(0), true);
    assert_eq!(rig.decide().only(MOVES), "preempted 0, decode 1");
}

#[test]
fn there_is_no_victim_while_pages_are_on_their_way_back() {
    let mut rig =
        Rig::new(device(16).lanes(Lanes::Parallel), sharing(Share::Beside).and(chunks(8)));
    rig.submit([ask(3, 4), ask(2, 3), ask(8, 1)]).ticks(1).decide().forget();
    rig.scheduler.cancel(RequestId(2));
    assert_eq!(rig.drain().only(MOVES), "decode 1, decode 0, decode 0");
}

#[test]
fn a_victim_in_flight_is_waited_for_and_nobody_is_admitted_meanwhile() {
    let policy = sharing(Share::Beside).and(chunks(6));
    let mut rig = Rig::new(device(16).lanes(Lanes::Parallel), policy);
    rig.submit([ask(3, 4), ask(12, 1)]).ticks(2).forget().decide();
    assert_eq!((rig.only(MOVES), rig.flights.len()), (String::new(), 1));
    assert_eq!(rig.ticks(1).decide().only(MOVES), "preempted 1, decode 0");
    rig.drain();
}

#[test]
fn without_a_limit_an_answer_fills_the_pool() {
    let mut rig = Rig::plain(device(8));
    rig.submit([Request::new([1; 6])]).drain();
    assert_eq!(rig.steps(), "read 0:0..6, decode 0, decode 0");
    assert_eq!(rig.endings[&0], Ending::Finished(Finish::Length));
}
