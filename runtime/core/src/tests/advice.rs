//! Combinators, promises, and what observers are told of opinions.

use super::rig::*;
use super::rules::*;
use crate::*;

fn first_step(policy: Rules, request: Request) -> String {
    Rig::new(device(64), policy).submit([request]).ticks(1).steps()
}

fn is_urgent(_: &View, job: &Job) -> bool {
    job.priority > 0
}

#[test]
fn when_switches_rules_on_and_or_else_fills_in_for_silence() {
    let policy = || chunks(6).and(sharing(Share::Beside)).when(is_urgent).or_else(chunks(2));
    assert_eq!(first_step(policy(), ask(9, 1).priority(1)), "read 0:0..6");
    assert_eq!(first_step(policy(), ask(9, 1)), "read 0:0..2");
    let silent = limit(|_, _| None);
    assert_eq!(first_step(chunks(6).and(silent).or_else(chunks(2)), ask(9, 1)), "read 0:0..6");
    assert_eq!(first_step(chunks(7).and(chunks(6)).or_else(chunks(2)), ask(9, 1)), "read 0:0..6");
}

#[test]
fn a_rank_that_is_given_keeps_its_fallback_silent() {
    let longest = rank(|_, job, _| Some(-f64::from(job.prompt.0)));
    let mut rig = Rig::new(device(64).slots(1), rank(|_, _, _| Some(0.0)).or_else(longest));
    assert_eq!(rig.submit([ask(1, 1), ask(2, 1)]).ticks(1).steps(), "read 0:0..1");
}

struct Narrow<T>(T);

impl Policy for Narrow<Questions> {
    fn answers(&self) -> Questions {
        self.0
    }

    fn rank(&self, _: &View, job: &Job, _: Purpose) -> Option<f64> {
        assert!(self.0.contains(Question::Rank));
        Some(-f64::from(job.prompt.0))
    }

    fn limit(&self, _: &View, _: &Draft<'_>) -> Option<Limit> {
        assert!(self.0.contains(Question::Limit));
        Some(Limit::rows(Rows(2)))
    }

    fn reserve(&self, _: &Capabilities, _: usize) -> Option<Bytes> {
        panic!("it was asked what it doesn't answer")
    }

    fn observe(&mut self, _: &View, _: &Event<'_>) {
        panic!("it was told what it doesn't want to hear")
    }
}

#[test]
fn a_rule_is_asked_only_what_it_answers() {
    let narrow =
        Narrow(Questions::from(Question::Limit)).or_else(Narrow(Questions::from([Question::Rank])));
    assert_eq!(narrow.answers().iter().collect::<Vec<_>>(), [Question::Rank, Question::Limit]);
    assert_eq!(format!("{narrow:?}"), r#"Rules(["Narrow", "Narrow"])"#);
    let mut rig = Rig::new(device(64), narrow.and(observe(|_, _| {})));
    let log = rig.submit([ask(1, 1), ask(3, 1)]).drain().only(&["read", "ejected"]);
    assert_eq!(log, "read 1:0..2, read 1:2..3 0:0..1");
}

#[test]
fn observers_hear_every_opinion_only_if_they_ask() {
    let policy =
        || chunks(2).and(sharing(Share::Beside).when(is_urgent)).and(slices(5).named("time"));
    let mut rig = Rig::with(device(64), policy(), Settings::default().explain(true));
    let log = rig.submit([ask(4, 1)]).decide().only(&["advised", "read"]);
    assert_eq!(log, "advised: limit #0 at most 2 rows, advised: time #2 at most 5ms, read 0:0..2");
    assert_eq!(Rig::new(device(64), policy()).submit([ask(4, 1)]).decide().only(&["advised"]), "");
}

#[test]
fn a_broken_promise_is_reported_and_changes_nothing() {
    struct NoEnd;
    impl Promise for NoEnd {
        fn name(&self) -> String {
            "no end".to_owned()
        }

        fn check(&mut self, _: &View, event: &Event<'_>) -> Option<Result<(), String>> {
            let Event::Ended { job, .. } = event else { return None };
            Some(Err(job.id.to_string()))
        }
    }
    let promising = || Rules::default().expect(NoEnd).when(is_urgent);
    let mut rig = Rig::new(device(64), chunks(1).and(promising()).or_else(promising()));
    let log = rig.submit([ask(2, 1)]).drain().only(&["broken", "ejected", "read"]);
    assert_eq!(
        log,
        "read 0:0..1, read 0:1..2, broken: no end: request 0, broken: no end: request 0"
    );
}

#[test]
fn advice_reads_as_words_and_knows_its_question() {
    let both = Limit::rows(Rows(1)).min(Limit::time(ms(2)));
    let advice = [
        (Advice::Admit(Admit::defer_until(at(1500))), "admit: defer, and ask again at 1.500s"),
        (Advice::Admit(Admit::refuse("full")), "admit: refuse: full"),
        (Advice::Rank(Purpose::Evict, 2.5), "rank: evict in order 2.5"),
        (Advice::Displace(Displace::Park), "displace: may park another"),
        (Advice::Retain(ms(3)), "retain: retain for 3ms"),
        (Advice::Join(false), "join: stay out of the step"),
        (Advice::Limit(both), "limit: at most 1 row and 2ms"),
        (Advice::Pace(Pace::Until(at(1))), "pace: wait until 0.001s"),
        (Advice::Share(Share::Beside), "share: read beside the streams"),
        (
            Advice::Split(Cut::rows(Rows(8)).layers(2)),
            "split: a chunk of 8 rows, its layers 2 at a time",
        ),
        (Advice::Pause(Pause::Hold), "pause: hold"),
        (Advice::Reserve(Bytes(9)), "reserve: ring slots of 9 bytes"),
    ];
    for (advice, words) in advice {
        assert_eq!(format!("{}: {advice}", advice.question()), words);
    }
}
