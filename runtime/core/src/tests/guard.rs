//! Policies that ask for too much, panic or stand still, and policies that are swapped.

use std::sync::{Arc, Mutex};

use super::rig::*;
use super::rules::*;
use crate::plan::lending::Lending;
use crate::*;

/// Runs two requests to their ends, and returns what the guard did.
fn verdict(policy: Rules) -> String {
    let mut rig = Rig::new(device(64), policy);
    rig.submit([ask(6, 2), ask(6, 2)]).drain();
    assert!(rig.endings.values().all(|ending| matches!(ending, Ending::Finished(_))));
    rig.only(&["corrected", "ejected"])
}

#[test]
fn a_chunk_past_the_limit_is_cut_down() {
    let cut = |rows| split(move |_, _, _| Some(Cut::rows(Rows(rows))));
    let wrong = "corrected: split would have broken chunks_cover_prompt: it cut a chunk of 6 rows where the limit was 5 rows";
    assert_eq!(verdict(chunks(5).and(cut(99))), [wrong; 2].join(", "));
    assert_eq!(verdict(chunks(6).and(cut(99))), "");

    let stage = Stage::new(1).lending(Lending::new(10, Bytes(1), Bytes(1)).kept(5));
    for (rows, invariant) in [(5, "chunks_cover_prompt"), (6, "buffers_fit_lend_cap")] {
        let mut rig = Rig::new(device(64).stages([stage.clone()]), chunks(4).and(cut(rows)));
        let log = rig.submit([ask(6, 1)]).ticks(1).only(&["corrected", "read"]);
        assert!(log.contains(invariant) && log.ends_with("read 0:0..4"), "{log}");
    }
}

#[test]
fn a_panic_anywhere_ejects_the_policy_by_name() {
    assert_eq!(
        verdict(limit(|_, _| panic!("no {}", 1 + 1)).and(chunks(1))),
        "ejected: limit panicked: no 2"
    );
    assert_eq!(verdict(observe(|_, _| panic!("deaf"))), "ejected: observe panicked: deaf");
    let odd = admit(|_, _| std::panic::panic_any(7));
    assert_eq!(verdict(odd), "ejected: admit panicked: no message");
    let condition = chunks(1).when(|_: &View, _: &Job| panic!("when"));
    assert_eq!(verdict(condition), "ejected: the condition on limit panicked: when");
}

#[test]
fn a_rule_that_panics_again_when_dropped_harms_nobody() {
    struct Grudge;
    impl Drop for Grudge {
        fn drop(&mut self) {
            panic!("again");
        }
    }
    impl Policy for Grudge {
        fn share(&self, _: &View, _: &Job) -> Option<Share> {
            panic!("once")
        }
    }
    assert_eq!(verdict(Grudge.into()), "ejected: Grudge panicked: once");
}

#[test]
fn a_malformed_answer_ejects_it() {
    let nan = verdict(rank(|_, _, _| Some(f64::NAN)));
    assert_eq!(nan, "ejected: rank gave a malformed answer: rank gave a key that is NaN");
    for cut in [Cut::rows(Rows(0)), Cut::rows(Rows(1)).layers(0)] {
        assert!(
            verdict(split(move |_, _, _| Some(cut))).starts_with("ejected: split gave a malformed")
        );
    }
}

#[test]
fn running_nothing_ejects_it() {
    let far = admit(|view, _| Some(Admit::start().review_at(view.now() + ms(60_001))));
    let idlers = [
        ("admit", admit(|_, _| Some(Admit::defer()))),
        ("admit", admit(|_, _| Some(Admit::defer())).and(far)),
        ("admit", admit(|_, _| Some(Admit::defer_until(Time::NEVER)))),
        ("admit", admit(|view, _| Some(Admit::defer_until(view.now() + ms(100_000))))),
        ("join", join(|_, _, _| Some(false))),
        ("join", join(|_, _, draft| Some(draft.lane == Lane::Read))),
        ("limit", chunks(9).named("mild").and(chunks(0)).and(slices(5).named("mild"))),
        ("limit", on(Lane::Decode, Limit::rows(Rows(0)))),
        ("pace", pace(|_, _| Some(Pace::Until(Time::NEVER)))),
        ("pace", pace(|view, _| Some(Pace::Until(view.now() + ms(25_000))))),
    ];
    for (rule, policy) in idlers {
        let expected = format!("ejected: {rule} broke no_idle_with_work: it let nothing run");
        assert_eq!(verdict(policy), expected);
    }
}

#[test]
fn waiting_until_a_stated_time_does_not() {
    let until = |millis| admit(move |_, _| Some(Admit::defer_until(at(millis))));
    assert_eq!(verdict(until(70_000).and(until(200_000)).and(until(900_000))), "");
    assert_eq!(verdict(until(70_000).and(pace(|_, _| Some(Pace::Until(at(900_000)))))), "");
}

#[test]
fn arrivals_and_timeouts_do_not_hide_a_time_that_keeps_moving() {
    let mut rig = Rig::new(device(64), pace(|view, _| Some(Pace::Until(view.now() + ms(5000)))));
    rig.submit([ask(1, 1)]);
    let ejected = (0..100).find(|second| {
        rig.scheduler.advance(at(1000 * second));
        !rig.submit([ask(1, 1).timeout(ms(1500))]).decide().only(&["ejected"]).is_empty()
    });
    assert_eq!(ejected, Some(70));
}

#[test]
fn one_requests_deferral_is_no_excuse_for_holding_another_that_has_a_slot() {
    let later = admit(|_, job| (job.id.0 == 0).then(|| Admit::defer_until(at(900_000))));
    let mut rig = Rig::new(device(64), later.and(join(|_, _, _| Some(false))));
    let log = rig.submit([ask(1, 1), ask(1, 1)]).decide().only(&["ejected"]);
    assert!(log.starts_with("ejected: join"), "{log}");
}

#[test]
fn each_idle_spell_is_judged_alone() {
    let rests = pace(|_, draft| Some(Pace::Until(draft.primary()?.last_token? + ms(40_000))));
    let mut rig = Rig::new(device(64), rests);
    assert_eq!(rig.submit([ask(1, 4)]).drain().only(&["ejected"]), "");
}

#[test]
fn a_timer_cannot_spin_the_driver() {
    let mut rig = Rig::new(device(64), pace(|view, _| Some(Pace::Until(Time(view.now().0 + 1)))));
    assert_eq!(rig.submit([ask(1, 1)]).decide().wake, Some(Time(100_000)));
}

#[test]
fn a_new_policy_hears_of_live_requests_and_rules_from_the_next_step() {
    let later = admit(|_, job| (job.id.0 == 1).then(|| Admit::defer_until(at(900))));
    let mut rig = Rig::new(device(64).slots(1), chunks(2).and(later));
    rig.submit([ask(8, 1), ask(1, 1), ask(2, 1)]).decide();

    let heard = Arc::new(Mutex::new(Vec::new()));
    let log = heard.clone();
    let listener = observe(move |_, event| match event {
        Event::Arrived(job) => log.lock().unwrap().push(("arrived", job.id.0)),
        Event::Admitted(job) => log.lock().unwrap().push(("admitted", job.id.0)),
        _ => {}
    });
    let picky = admit(|_, job| (job.prompt > Tokens(1)).then(|| Admit::refuse("long")));
    rig.scheduler.set_policy(listener.when(|_: &View, _: &Job| false).and(picky));
    assert_eq!(
        *heard.lock().unwrap(),
        [("arrived", 0), ("arrived", 1), ("arrived", 2), ("admitted", 0)]
    );
    assert!(matches!(rig.decide().endings[&2], Ending::Refused(_)));
    assert_eq!(rig.drain().steps(), "read 0:0..2, read 0:2..8, read 1:0..1");
    assert_eq!(rig.view().now(), at(9));
}

#[test]
fn of_rules_that_say_the_same_the_first_is_named() {
    let idlers: [fn() -> Rules; 3] = [
        || admit(|_, _| Some(Admit::defer())),
        || join(|_, _, _| Some(false)),
        || pace(|_, _| Some(Pace::Until(Time::NEVER))),
    ];
    for idler in idlers {
        assert!(verdict(idler().named("first").and(idler())).starts_with("ejected: first "));
    }
}

#[test]
fn time_without_work_is_not_held_against_it() {
    let mut rig =
        Rig::new(device(64), pace(|_, draft| Some(Pace::Until(draft.primary()?.arrived + ms(1)))));
    rig.decide().scheduler.advance(at(100_000));
    assert_eq!(rig.submit([ask(1, 1)]).drain().only(&["ejected"]), "");
}
