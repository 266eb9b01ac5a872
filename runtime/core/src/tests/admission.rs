//! Who gets a slot, and when.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::rig::*;
use super::rules::*;
use crate::*;

fn refusal(rule: &str, reason: &str) -> Ending {
    Ending::Refused(Refusal::ByRule { rule: rule.into(), reason: reason.into() })
}

#[test]
fn each_rule_breaks_the_ties_of_those_before_and_no_opinion_is_last() {
    let keys =
        [None, Some(0.0), Some(-0.0), Some(f64::INFINITY), Some(-2.0), Some(-1.0), Some(3.0)];
    let first = rank(move |_, job, _| keys[job.id.0 as usize % 7]);
    let second = rank(|_, job, _| (job.id.0 == 7).then_some(9.0));
    let mut rig = Rig::new(device(64).slots(8), first.and(chunks(1)).and(second));
    rig.submit([(); 8].map(|()| ask(1, 1))).drain();
    let order = rig.only(&["admitted"]).replace("admitted ", "");
    assert_eq!(order, "4, 5, 1, 2, 6, 3, 7, 0");
}

#[test]
fn the_queue_is_ranked_again_after_each_admission() {
    let fewest_running = rank(|view, job, _| {
        Some(view.running().filter(|other| other.priority == job.priority).count() as f64)
    });
    let mut rig = Rig::new(device(64).slots(2), fewest_running);
    rig.submit([ask(1, 1), ask(1, 1), ask(1, 1).priority(1)]).decide();
    assert_eq!(rig.only(&["admitted"]), "admitted 0, admitted 2");
    assert_eq!((rig.view().waiting().len(), rig.view().free_slots()), (1, 0));
}

#[test]
fn a_queue_with_no_room_is_not_ranked_at_every_step() {
    let asked = Arc::new(AtomicUsize::new(0));
    let count = asked.clone();
    let counting = rank(move |_, _, _| Some(count.fetch_add(1, Ordering::Relaxed) as f64));
    let mut rig = Rig::new(device(64).slots(1), counting);
    rig.submit([ask(1, 20), ask(1, 1), ask(1, 1)]).ticks(2);
    let before = asked.load(Ordering::Relaxed);
    rig.ticks(10);
    assert_eq!(asked.load(Ordering::Relaxed), before);
}

#[test]
fn nobody_passes_a_head_that_waits_for_pages() {
    let mut rig = Rig::plain(device(32));
    rig.submit([ask(14, 2), ask(20, 1), ask(1, 1)]).drain();
    assert_eq!(rig.steps(), "read 0:0..14, decode 0, read 1:0..20 2:0..1");
}

#[test]
fn an_arrival_that_outranks_a_blocked_head_goes_first() {
    let mut rig = Rig::new(device(32), urgent_first());
    rig.submit([ask(13, 4), ask(20, 1)]).ticks(2).forget();
    rig.submit([ask(1, 1).priority(1)]).decide();
    assert_eq!(rig.steps(), "read 2:0..1");
}

#[test]
fn a_page_is_kept_spare_for_each_stream_that_will_grow() {
    for (answer, admitted) in [(3, "admitted 1"), (4, "")] {
        let mut rig = Rig::plain(device(16));
        rig.submit([ask(6, answer)]).ticks(1).forget().submit([ask(8, 1)]).decide();
        assert_eq!(rig.only(&["admitted"]), admitted);
        assert_eq!(rig.drain().only(&["preempted"]), "");
    }
}

#[test]
fn others_pass_a_deferred_request_and_it_starts_on_time() {
    let later = admit(|_, job| (job.id.0 == 0).then(|| Admit::defer_until(at(50))));
    let mut rig = Rig::new(device(64), admit(|_, _| Some(Admit::start())).and(later));
    rig.submit([ask(1, 1), ask(2, 1)]).ticks(2);
    assert_eq!((rig.view().now(), rig.job(0).phase), (at(50), Phase::Waiting));
    assert_eq!(rig.drain().steps(), "read 1:0..2, read 0:0..1");
}

#[test]
fn a_refusal_beats_all_else_in_any_order() {
    let answers = [Admit::refuse("b"), Admit::defer(), Admit::refuse("a"), Admit::start()];
    for first in 0..answers.len() {
        let rules = (first..first + answers.len()).map(|index| {
            let answer = answers[index % 4].clone();
            admit(move |_, _| Some(answer.clone())).named(format!("rule {}", index % 4))
        });
        let mut rig = Rig::new(device(64), rules.fold(Rules::default(), Compose::and));
        rig.submit([ask(1, 1)]).drain();
        assert_eq!(rig.endings[&0], refusal("rule 0", "b"));
    }
}

#[test]
fn the_earliest_review_reaches_a_request_anywhere_in_the_queue() {
    let too_late = admit(|view, job| match view.waited(job) >= ms(5) {
        true => Some(Admit::refuse("late")),
        false => Some(Admit::start().review_at(job.arrived + ms(5))),
    });
    let idle = admit(|_, _| Some(Admit::start().review_at(at(900))));
    let mut rig = Rig::new(device(64).slots(1), too_late.and(idle));
    rig.submit([ask(20, 2), ask(1, 1), ask(1, 1)]).ticks(1).decide();
    assert_eq!((rig.view().now(), rig.wake), (at(5), None));
    assert_eq!([&rig.endings[&1], &rig.endings[&2]], [&refusal("admit", "late"); 2]);
    assert_eq!(rig.drain().endings[&0], Ending::Finished(Finish::Length));
}

#[test]
fn a_stalled_stream_is_not_reviewed_for_ever() {
    let restless = admit(|view, _| Some(Admit::start().review_at(view.now() + ms(50))));
    let mut rig = Rig::new(device(64).slots(1), restless.and(urgent_may(Displace::Park)));
    rig.submit([ask(1, 30)]).ticks(1).submit([ask(1, 1).priority(1)]).ticks(3);
    rig.scheduler.set_stalled(RequestId(0), true);
    rig.scheduler.advance(at(1000));
    rig.decide();
    assert_eq!(rig.wake, None);
}

#[test]
fn a_request_that_has_run_cannot_be_refused() {
    let only_new = admit(|_, job| job.has_run.then(|| Admit::refuse("again")));
    let mut rig = Rig::new(device(64).slots(1), only_new.and(urgent_may(Displace::Park)));
    rig.submit([ask(1, 3)]).ticks(1).submit([ask(1, 1).priority(1)]).drain();
    assert_eq!(rig.only(&["parked"]), "parked 0");
    assert_eq!(rig.endings[&0], Ending::Finished(Finish::Length));
}

#[test]
fn a_rule_can_bound_the_queue_as_requests_arrive() {
    let full = admit(|view, job| {
        (job.phase == Phase::Arriving && view.waiting().len() == 2).then(|| Admit::refuse("full"))
    });
    let mut rig = Rig::new(device(64), full);
    rig.submit([ask(1, 1), ask(1, 1), ask(1, 1)]).drain();
    assert_eq!(rig.steps(), "read 0:0..1 1:0..1");
    assert_eq!(rig.endings[&2], refusal("admit", "full"));
}

#[test]
fn the_queue_goes_on_in_order_past_any_number_that_are_deferred() {
    let wait = admit(|view, job| (job.priority > 0 && view.now() < at(1)).then(Admit::defer));
    let mut rig = Rig::new(device(64).slots(1), wait.and(urgent_first()));
    rig.submit([-1, 1, 1, 0, 1].map(|priority| ask(1, 1).priority(priority))).drain();
    assert_eq!(rig.only(&["admitted"]).replace("admitted ", ""), "3, 1, 2, 4, 0");
}
