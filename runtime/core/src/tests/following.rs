//! Followers: requests that wait for pages which another request is about to fill.

use super::rig::*;
use super::rules::*;
use crate::*;

fn caching(layers: u32) -> Capabilities {
    deep(layers, 2).shared_pages(true)
}

/// A prompt of `length` ids, of which the first `shared` are those of [`ask`].
fn branch(shared: usize, length: usize) -> Request {
    let ids: Vec<_> = (0..length).map(|at| if at < shared { 1 } else { 2 }).collect();
    Request::new(ids).max_tokens(Tokens(1))
}

#[test]
fn followers_stay_out_of_their_leaders_step_and_others_join_it() {
    let mut rig = Rig::plain(caching(1));
    rig.submit([branch(0, 5), ask(9, 1), ask(10, 1), branch(4, 6)]).drain();
    assert_eq!(rig.steps(), "read 0:0..5 1:0..9, read 2:8..10 3:4..6");
}

#[test]
fn a_leader_runs_for_an_urgent_follower_for_the_pages_that_they_share_and_no_more() {
    let mut rig = Rig::new(caching(1), chunks(8).and(urgent_first()));
    rig.submit([ask(24, 1)]).ticks(1).forget().submit([branch(12, 14).priority(1)]).drain();
    assert_eq!(rig.steps(), "read 0:8..12, read 1:12..14, read 0:12..20, read 0:20..24");
}

#[test]
fn a_leader_that_gave_way_keeps_its_place_behind_the_read_that_it_gave_way_to() {
    let mut rig = Rig::new(caching(1), chunks(4).and(urgent_first()));
    rig.submit([ask(12, 1)]).ticks(1).submit([branch(0, 8).priority(1)]).ticks(1).forget();
    rig.submit([branch(8, 12).priority(2)]).drain();
    assert_eq!(rig.steps(), "read 0:4..8, read 2:8..12, read 1:4..8, read 0:8..12");
}

#[test]
fn a_follower_waits_for_a_chunk_under_way_only_if_that_is_about_as_quick() {
    let first_step = |leader| {
        let by_layer = split(|_, _, limit| Some(Cut::rows(limit).layers(1)));
        let mut rig = Rig::new(caching(2), by_layer.and(urgent_first()));
        rig.submit([ask(leader, 1)]).ticks(1).forget().submit([ask(9, 1).priority(1)]);
        rig.decide().steps()
    };
    assert_eq!(first_step(28), "read[1..2] 0:0..28");
    assert_eq!(first_step(30), "read[0..1] 1:0..9");
}

#[test]
fn a_follower_reads_for_itself_when_its_leader_is_gone_or_cannot_run() {
    let held = |_: &View, job: &Job| job.id.0 == 0 && job.has_run;
    let later = pace(|_, _| Some(Pace::Until(at(50))));
    let barred = join(|view, _, _| Some(view.jobs().len() == 1));
    type Mishap = fn(&mut Scheduler);
    let cases: [(u32, Rules, Mishap); 5] = [
        (4, Rules::default(), |it| it.cancel(RequestId(0))),
        (4, Rules::default(), |it| it.fail(RequestId(0), Failure::Aborted)),
        (1, urgent_may(Displace::Park), |_| ()),
        (4, later.when(held), |_| ()),
        (4, barred.when(held), |_| ()),
    ];
    for (slots, policy, befall) in cases {
        let mut rig = Rig::new(caching(1).slots(slots), chunks(4).and(urgent_first()).and(policy));
        rig.submit([ask(12, 1)]).ticks(1).forget().submit([ask(12, 1).priority(1)]);
        befall(&mut rig.scheduler);
        assert_eq!(rig.ticks(2).steps(), "read 1:4..8, read 1:8..12");
        rig.drain();
    }
}

#[test]
fn a_leader_that_is_cancelled_in_flight_leaves_one_follower_to_lead_the_rest() {
    let mut rig = Rig::plain(caching(1));
    rig.submit([(); 3].map(|()| ask(9, 1))).decide().scheduler.cancel(RequestId(0));
    assert_eq!(rig.drain().steps(), "read 0:0..9, read 1:0..9, read 2:8..9");
}
