//! A story gives the true cause of a wait, in situations whose cause is known.
//!
//! Every row takes a millisecond, so the times can be worked out by hand.

use laneway_testkit::requests::{Cause, Displaced, Period, RequestLog, Story, Subject};
use serde_json::{Value, json};

use crate::{machine, parse};

/// A row of a trace, with its time in milliseconds.
pub fn row(at: f64, prompt: u32, answer: u32) -> Value {
    json!({ "timestamp": at, "input_length": prompt, "output_length": answer })
}

pub fn with(mut row: Value, key: &str, value: impl Into<Value>) -> Value {
    row[key] = value.into();
    row
}

pub fn text(rows: &[Value]) -> String {
    rows.iter().map(|row| format!("{row}\n")).collect()
}

fn story(device: &str, policy: &str, rows: &[Value], id: u64) -> Story {
    let log = RequestLog::explaining("it", Subject::Request(id));
    let (trace, policy) = (parse(&text(rows)), laneway_policies::parse(policy).unwrap());
    trace.replay(policy).log(log.clone()).simulate(&machine(device)).unwrap();
    log.story().unwrap()
}

/// Each part of `period` as its milliseconds, its cause, whom it names and its rule's name.
fn parts(period: &Period) -> Vec<String> {
    let parts = period.parts.iter().map(|part| {
        let mut words = format!("{:.1} {:?}", part.seconds * 1e3, part.cause);
        words.extend(part.displaced.map(|it| format!(" {it}")));
        words.extend(part.behind.iter().map(|other| format!(" #{}", other.id)));
        let rule = part.rule.as_ref().and_then(|rule| rule.split(['(', ' ']).next());
        words.extend(rule.map(|rule| format!(" by {rule}")));
        words
    });
    parts.collect()
}

const PLAIN: &str = "chunk_limit(500)";

#[test]
fn with_the_slots_full_it_waits_behind_the_head_and_then_the_holder() {
    let rows = [row(0.0, 100, 1), row(10.0, 200, 1), row(20.0, 30, 1)];
    let story = story("slots = 1", PLAIN, &rows, 2);
    assert_eq!(parts(&story.first_token), ["280.0 Slot #1", "30.0 Reading"]);
    assert_eq!((story.queue, story.request.queued), (Some(1), 0.28));
}

#[test]
fn an_earlier_request_that_a_rule_also_prefers_is_not_that_rules_doing() {
    let rows = [row(0.0, 100, 1), row(10.0, 20, 1), row(20.0, 300, 1)];
    let story = story("slots = 1", "shortest_first", &rows, 2);
    assert_eq!(parts(&story.first_token), ["100.0 Slot #1", "300.0 Reading"]);
}

#[test]
fn with_pages_short_it_waits_behind_the_largest_holder_and_holds_up_one_that_would_fit() {
    let rows = [row(0.0, 800, 1), row(10.0, 600, 1), row(20.0, 10, 1)];
    let of = |id| parts(&story("pool = 1024", "chunk_limit(600)", &rows, id).first_token);
    assert_eq!(of(1), ["790.0 Pages #0", "600.0 Reading"]);
    assert_eq!(of(2), ["780.0 Pages #1", "600.0 ReadLane #1", "10.0 Reading"]);
}

#[test]
fn without_a_recurrent_state_it_waits_for_one() {
    let rows = [row(0.0, 50, 1), row(10.0, 20, 1)];
    let story = story("[recurrence]\nstates = 1", PLAIN, &rows, 1);
    assert_eq!(parts(&story.first_token), ["40.0 State #0", "20.0 Reading"]);
}

#[test]
fn a_deferring_rule_is_named() {
    let rows = [row(0.0, 100, 1), row(10.0, 20, 1)].map(|row| with(row, "tenant", "a"));
    let story = story("", "tenant_limit(1)", &rows, 1);
    assert_eq!(parts(&story.first_token), ["90.0 Deferred by tenant_limit", "20.0 Reading"]);
}

#[test]
fn a_rule_that_holds_back_a_step_is_named() {
    let story = story("", "gather(50ms)", &[row(0.0, 20, 1)], 0);
    assert_eq!(parts(&story.first_token), ["50.0 ReadLane by gather", "20.0 Reading"]);
}

#[test]
fn being_overtaken_is_told_apart_from_waiting_for_earlier_requests() {
    let rows = [row(0.0, 100, 1), row(10.0, 300, 1), with(row(40.0, 20, 1), "priority", 1)];
    for policy in ["shortest_first", "priority(displace: no)"] {
        let story = story("slots = 1", policy, &rows, 1);
        let overtaken = format!("80.0 Slot #2 by {}", policy.split('(').next().unwrap());
        assert_eq!(parts(&story.first_token), ["30.0 Slot #0", &overtaken, "300.0 Reading"]);
        let later = story.first_token.parts.iter().map(|part| part.behind_later);
        assert_eq!(Vec::from_iter(later), [0, 1, 0]);
    }
}

#[test]
fn a_short_prompt_waits_behind_a_long_read() {
    let story = story("", PLAIN, &[row(0.0, 2000, 1), row(100.0, 20, 1)], 1);
    assert_eq!(parts(&story.first_token), ["1900.0 ReadLane #0", "20.0 Reading"]);
}

#[test]
fn a_companion_is_told_whose_step_it_shared() {
    let rows = [row(0.0, 900, 1), row(100.0, 20, 1)];
    let of = |id| parts(&story("", PLAIN, &rows, id).first_token);
    assert_eq!(of(1), ["400.0 ReadLane #0", "420.0 Reading #0"]);
    assert_eq!(of(0), ["920.0 Reading"]);
}

#[test]
fn a_read_that_gives_way_names_the_rule_and_so_does_one_that_it_stops_giving_way_to() {
    let rows = [row(0.0, 2000, 1), row(100.0, 20, 1), row(600.0, 20, 1)];
    let policy = "chunk_limit(500)\nshortest_first\ngive_way(ratio: 2, at_most: 1)";
    let of = |id| parts(&story("", policy, &rows, id).first_token);
    assert_eq!(of(0), ["2000.0 Reading", "20.0 ReadLane #1 by give_way"]);
    assert_eq!(of(2), ["1420.0 ReadLane #0 by give_way", "20.0 Reading"]);
}

#[test]
fn a_read_that_lends_its_slot_names_the_rule() {
    let rows = [row(0.0, 2000, 1), row(100.0, 20, 1)];
    let story = story("slots = 1", "chunk_limit(500)\ngive_way(ratio: 2, at_most: 1)", &rows, 0);
    assert_eq!(parts(&story.first_token), ["2000.0 Reading", "20.0 Slot parked #1 by give_way"]);
}

#[test]
fn a_stream_beside_a_read_is_in_a_step_all_along() {
    let story = story(
        "[beside]\ndecode = 2.0",
        "read_beside(pause: 10s)",
        &[row(0.0, 10, 50), row(12.5, 1000, 1)],
        0,
    );
    let mut causes = story.worst_gaps[0].parts.iter().map(|part| (part.cause, part.behind_count));
    assert_eq!(causes.next_back(), Some((Cause::DecodingBeside, 1)), "{story}");
    assert_eq!(story.request.awaiting_decode, 0.0);
}

#[test]
fn a_streams_worst_gap_names_the_read_that_blocked_it_or_that_it_rode_in() {
    let rows = [row(0.0, 10, 50), row(12.5, 1000, 1)];
    let blocked = story("", PLAIN, &rows, 0);
    let [gap] = &blocked.worst_gaps[..] else { panic!("{blocked}") };
    assert_eq!(parts(gap), ["1000.0 Blocked #1", "1.0 Decoding"]);
    assert_eq!((gap.token, gap.start, blocked.other_gaps), (5, 0.013, 48));
    assert_eq!(parts(&story("", PLAIN, &rows, 1).first_token), ["0.5 Streams", "1000.0 Reading"]);

    let mixed = story("", "mixed_batch(budget: 101)", &rows, 0);
    assert_eq!(parts(&mixed.worst_gaps[0]), ["101.0 Riding #1 by mixed_batch"]);
}

#[test]
fn a_parked_stream_names_who_took_its_slot() {
    let rows = [row(0.0, 10, 50), with(row(12.5, 100, 1), "priority", 1)];
    let story = story("slots = 1", "priority(displace: park)", &rows, 0);
    assert_eq!(parts(&story.worst_gaps[0]), ["100.0 Slot parked #1 by priority", "1.0 Decoding"]);
    assert_eq!(story.request.parked, 0.1);
}

#[test]
fn a_preempted_stream_waits_for_pages_and_is_read_again() {
    let rows = [row(0.0, 60, 150), row(0.5, 60, 150)];
    let story = story("pool = 256\nshared_pages = false", PLAIN, &rows, 1);
    let [waited, read] = &story.worst_gaps[0].parts[..] else { panic!("{story}") };
    let (preempted, line) = (Some(Displaced::Preempted), &story.request);
    assert_eq!((waited.cause, waited.displaced, &waited.rule), (Cause::Pages, preempted, &None));
    assert_eq!((waited.behind[0].id, waited.seconds, line.preemptions), (0, line.preempted, 1));
    // All that it had is read again: its prompt, and its answer before the awaited token.
    let rows = 60 + story.worst_gaps[0].token - 1;
    assert_eq!((read.cause, read.seconds), (Cause::Rereading, f64::from(rows) / 1e3));
}

#[test]
fn a_request_that_gets_no_token_is_told_up_to_its_ending() {
    let rows = [row(0.0, 400, 1), with(row(10.0, 20, 1), "timeout_ms", 50), row(20.0, 0, 1)];
    let timed_out = story("slots = 1", PLAIN, &rows, 1);
    assert_eq!(parts(&timed_out.first_token), ["50.0 Slot #0"]);
    assert!(timed_out.to_string().contains("0.0500 s without a first token"), "{timed_out}");
    assert_eq!(
        story("slots = 1", PLAIN, &rows, 2).to_string(),
        "Under it, request 2 (0 tokens) arrived at 0.0200 s.\n\
         It was refused at once: the prompt is empty.\n"
    );
}

/// A long request, and after it a thousand short ones that keep the only slot busy.
fn crowd() -> Vec<Value> {
    let short = (0..1000).map(|at| with(row(f64::from(at), 2, 1), "tenant", "\u{1b}[2J"));
    [row(0.5, 400, 1)].into_iter().chain(short).collect()
}

#[test]
fn a_wait_behind_a_thousand_is_told_in_a_few_lines_of_plain_text() {
    let told = story("slots = 1", "shortest_first(ageing: 0)", &crowd(), 0).to_string();
    assert!(told.lines().count() <= 9 && !told.contains('\u{1b}'), "{told}");
    assert!(told.contains("at least 999 later requests") && told.contains("\\u{1b}[2J"), "{told}");
}

#[test]
fn one_run_tells_the_worst_story_but_for_the_time_far_back_in_the_queue() {
    let log = RequestLog::explaining("it", Subject::Worst);
    let (trace, policy) = (parse(&text(&crowd())), laneway_policies::parse(PLAIN).unwrap());
    trace.replay(policy).log(log.clone()).simulate(&machine("slots = 1")).unwrap();
    let story = log.story().unwrap();
    let causes = story.first_token.parts.iter().map(|part| part.cause);
    assert_eq!(Vec::from_iter(causes), [Cause::Queue, Cause::Slot, Cause::Reading]);
    assert_eq!((story.request.id, Some(story.request)), (1000, log.line(Subject::Worst)));
}
