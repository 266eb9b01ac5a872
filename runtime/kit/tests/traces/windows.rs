//! A timeline shows any window, with the steps, the queue and the KV pool, in bounded space.

use std::time::Duration;

use laneway_core::Rules;
use laneway_testkit::requests::{RequestLog, Subject};
use laneway_testkit::timeline::{Timeline, perfetto, svg};
use serde_json::Value;

use crate::stories::{row, text};
use crate::{machine, parse};

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Runs `rows` on one slot, and returns the log of the worst request.
fn run(rows: &[Value], timeline: &Timeline) -> RequestLog {
    let (trace, log) = (parse(&text(rows)), RequestLog::explaining("it", Subject::Worst));
    let replay = trace.replay(Rules::default()).timeline(timeline.clone()).log(log.clone());
    replay.judged(false).simulate(&machine("slots = 1\nmax_rows = 100")).unwrap();
    log
}

/// The SVG, and the Perfetto trace's events.
fn drawn(timeline: Timeline) -> (String, Vec<Value>) {
    let (timelines, mut picture, mut trace) = ([timeline], Vec::new(), Vec::new());
    svg(&timelines, &mut picture).and(perfetto(&timelines, &mut trace)).unwrap();
    let mut trace: Value = serde_json::from_slice(&trace).unwrap();
    let events = serde_json::from_value(trace["traceEvents"].take()).unwrap();
    (String::from_utf8(picture).unwrap(), events)
}

/// Each slice of `category` as its name, its start and its length in milliseconds.
fn slices(events: &[Value], category: &str) -> Vec<String> {
    let spell = |it: &Value| {
        let [ts, dur] = ["ts", "dur"].map(|key| it[key].as_f64().unwrap() / 1e3);
        format!("{} {ts}+{dur}", it["name"].as_str().unwrap())
    };
    events.iter().filter(|event| event["cat"] == category).map(spell).collect()
}

/// Each level of a counter, with its time in milliseconds.
fn levels(events: &[Value], name: &str, unit: &str) -> Vec<(u64, u64)> {
    let level =
        |it: &Value| (it["ts"].as_u64().unwrap() / 1000, it["args"][unit].as_u64().unwrap());
    events.iter().filter(|it| it["ph"] == "C" && it["name"] == name).map(level).collect()
}

/// The file's first row is refused before the scheduler, and its last is the first to be served.
fn four() -> [Value; 4] {
    [row(0.0, 0, 1), row(500.0, 10, 1), row(50.0, 100, 1), row(10.0, 200, 3)]
}

#[test]
fn a_window_cuts_requests_steps_and_counters_whether_it_is_set_before_the_run_or_after() {
    let (before, after) = (Timeline::new("it").window(ms(60)..ms(250)), Timeline::new("it"));
    [&before, &after].into_iter().for_each(|timeline| drop(run(&four(), timeline)));
    let (picture, events) = drawn(before);
    assert_eq!(slices(&events, "request"), ["request 3 60+152", "request 2 60+190"]);
    let reads = ["read step 60+50", "read step 110+100", "read step 212+38"];
    let decodes = ["decode step 210+1", "decode step 211+1"];
    assert_eq!(slices(&events, "step"), [&reads[..], &decodes].concat());
    assert_eq!(levels(&events, "queued", "requests"), [(60, 1), (212, 0)]);
    assert_eq!(levels(&events, "held KV", "pages"), [(60, 4), (212, 2)]);
    assert_eq!(levels(&events, "filled KV", "pages"), [(60, 4), (212, 5)]);
    assert!(picture.contains(">3 steps<") && picture.contains(">up to 1<"), "{picture}");
    assert_eq!(drawn(after.window(ms(60)..ms(250))), (picture, events));
}

#[test]
fn a_story_sets_the_window_unless_there_is_one() {
    let timeline = Timeline::new("it");
    timeline.focus(&run(&four(), &timeline).story().unwrap());
    let (picture, events) = drawn(timeline.clone());
    assert_eq!(slices(&events, "request"), ["request 2 50+262", "request 3 50+162"]);
    assert!(picture.lines().any(|it| it.contains("\"marked\"") && it.contains(">request 2<")));
    let (_, events) = drawn(timeline.window(ms(400)..Duration::MAX));
    assert_eq!(slices(&events, "request"), ["request 1 500+10"]);
}

#[test]
fn a_window_with_nothing_in_it_says_so() {
    for window in [ms(9000)..ms(9500), Duration::MAX..Duration::MAX, ms(9000)..ms(1)] {
        let timeline = Timeline::new("it").window(window);
        run(&four(), &timeline);
        let (picture, events) = drawn(timeline);
        assert!(picture.contains("no request was live") && !picture.contains("NaN"), "{picture}");
        assert!(events.iter().all(|event| event["ph"] != "X"));
    }
}

#[test]
fn many_steps_are_merged_and_all_counted() {
    let timeline = Timeline::new("it");
    run(&[row(0.0, 10, 25_001)], &timeline);
    let (picture, events) = drawn(timeline);
    assert!(picture.contains(">25,000 steps<") && picture.len() < 10_000);
    let steps = events.iter().filter_map(|event| event["args"]["steps"].as_u64());
    assert!(steps.clone().count() <= 10_001);
    assert_eq!(steps.sum::<u64>(), 25_001);
}
