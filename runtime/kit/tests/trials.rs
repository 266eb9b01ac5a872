//! A trial does what its calls say, and records what happened.

use std::time::Duration;

use laneway_core::{Capabilities, Ending, Refusal, Rows, Time, Tokens};
use laneway_sim::Sim;
use laneway_testkit::{Call, Consumer, Cue, Trial};

const SECOND: Duration = Duration::from_secs(1);

fn trial() -> Trial {
    let capabilities = Capabilities::new(1000, Tokens(4096)).slots(3).max_rows(Rows(100));
    Trial::new(Sim::new(capabilities.shared_pages(true)))
}

#[test]
fn calls_are_sent_when_they_say() {
    let run = trial().run([
        Call::sized(10, 30).at(2 * SECOND),
        Call::sized(10, 1).at(SECOND),
        Call::sized(10, 1).on(0, Cue::Tokens(7)),
        Call::sized(10, 1).after(0, SECOND),
        Call::sized(10, 1).on(1, Cue::Tokens(99)),
        Call::sized(10, 1).on(1, Cue::After(5 * SECOND)),
    ]);
    let records = &run.assert_sound().assert_finished().records;
    let expected = [
        Time::ZERO + 2 * SECOND,
        Time::ZERO + SECOND,
        records[0].token_times[6],
        records[0].ended.unwrap() + SECOND,
        records[1].ended.unwrap(),
        Time::ZERO + 6 * SECOND,
    ];
    assert_eq!(records.iter().map(|record| record.arrived).collect::<Vec<_>>(), expected);
}

#[test]
fn only_shared_text_and_earlier_turns_are_cached() {
    let run = trial().run([
        Call::sized(100, 29).sharing(7, 50),
        Call::sized(100, 1).sharing(7, 50).at(SECOND),
        Call::sized(100, 1).sharing(8, 50).at(SECOND),
        Call::sized(100, 1).at(SECOND),
        Call::sized(10, 1).continuing(0, SECOND),
    ]);
    let records = &run.assert_sound().assert_finished().records;
    assert_eq!(records.iter().map(|it| it.cached.0).collect::<Vec<_>>(), [0, 48, 0, 0, 128]);
    assert_eq!(records[4].prompt, Tokens(139));
}

#[test]
fn a_request_is_dropped_at_its_cue_or_refused_at_once() {
    let run = trial().run([Call::sized(1000, 5).cancel(Cue::Steps(2)), Call::sized(5000, 1)]);
    run.assert_sound();
    assert_eq!(run.records[0].ending, Some(Ending::Cancelled));
    assert_eq!(run.chunks(0), [100, 100, 100]);
    assert!(matches!(run.records[1].ending, Some(Ending::Refused(Refusal::PastContext { .. }))));
}

#[test]
fn slow_and_deaf_callers_hold_up_only_themselves() {
    let run = trial().buffer(4).run([
        Call::sized(10, 50).consumer(Consumer::Never),
        Call::sized(10, 50).consumer(Consumer::Slow(SECOND)),
        Call::sized(10, 50),
    ]);
    let [deaf, slow, prompt] = &run.assert_sound().records[..] else { panic!() };
    assert_eq!((deaf.token_times.len(), &deaf.ending), (4, &Some(Ending::Cancelled)));
    assert!(slow.tokens.len() == 50 && slow.ended > Some(Time::ZERO + 40 * SECOND));
    assert!(prompt.tokens.len() == 50 && prompt.ended < Some(Time::ZERO + SECOND));
}

#[test]
fn a_step_that_began_while_a_stream_was_stalled_is_no_pause_of_it() {
    let slow = Consumer::Slow(Duration::from_micros(700));
    let long = Call::sized(100, 1).on(0, Cue::Tokens(2));
    let run = trial().buffer(1).run([Call::sized(1, 8).consumer(slow), long]);
    let read = run.assert_finished().steps.iter().find(|step| step.rows == Rows(100)).unwrap();
    let (took, stream) = (read.fenced.unwrap() - read.launched, &run.records[0]);
    assert!(stream.token_times.windows(2).any(|pair| pair[1] - pair[0] > took));
    assert_eq!(stream.longest_pause, Duration::from_micros(330));
}

#[test]
fn a_call_repeats_while_the_others_last() {
    assert_eq!(trial().run([Call::sized(4, 1).repeats(9)]).assert_finished().records.len(), 10);
    let run = trial().run([Call::sized(4, 20), Call::sized(4, 1).repeats(1000)]);
    assert!((10..40).contains(&run.assert_finished().records.len()), "{}", run.records.len());
}
