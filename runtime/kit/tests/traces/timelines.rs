//! A timeline shows what each request did, and keeps its callers' labels as text.

use laneway_core::{Job, Policy, Purpose, Rules, Tokens, View};
use laneway_testkit::timeline::{Timeline, perfetto, svg};
use laneway_testkit::trace::{Generator, Trace};
use serde_json::Value;

use crate::{machine, parse};

const LABEL: &str = "</text><a>&\"\u{0}";

struct ShortestFirst;

impl Policy for ShortestFirst {
    fn rank(&self, _: &View, job: &Job, _: Purpose) -> Option<f64> {
        Some(job.prompt.0.into())
    }
}

fn timeline(trace: &Trace, policy: impl Into<Rules>) -> Timeline {
    let timeline = Timeline::new(LABEL);
    let replay = trace.replay(policy).observer(timeline.clone());
    replay.simulate(&machine("max_rows = 500")).unwrap();
    timeline
}

/// A trace of three requests: a stream, a prompt of two chunks, and a short prompt that arrives
/// during the first chunk.
fn three() -> Trace {
    let line = |at: f64, prompt: u32, answer: u32| {
        let lengths = serde_json::json!({
            "timestamp": at, "input_length": prompt, "output_length": answer, "tenant": LABEL,
        });
        lengths.to_string()
    };
    parse(&[line(0.0, 10, 9), line(11.5, 1000, 1), line(100.0, 20, 1)].join("\n"))
}

fn picture(timelines: &[Timeline]) -> String {
    let mut bytes = Vec::new();
    svg(timelines, &mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

fn slices(timeline: Timeline) -> Vec<Value> {
    let mut bytes = Vec::new();
    perfetto(&[timeline], &mut bytes).unwrap();
    let mut trace: Value = serde_json::from_slice(&bytes).unwrap();
    let Value::Array(events) = trace["traceEvents"].take() else { panic!("no events") };
    events.into_iter().filter(|event| event["ph"] == "X" && event["cat"] != "step").collect()
}

#[test]
fn each_state_lasts_as_long_as_it_did() {
    let slices = slices(timeline(&three(), ShortestFirst));
    assert_eq!(slices[0]["args"]["labels"], LABEL);
    let spell = |it: &Value| format!("{} {}+{}", it["name"].as_str().unwrap(), it["ts"], it["dur"]);
    let expected = [
        "request 0 0+1038000",
        "reading 0+10000",
        "decoding 10000+2000",
        "stalled 12000+521000",
        "stalled 533000+501000",
        "decoding 1034000+4000",
        "request 1 11500+1021500",
        "waiting 11500+500",
        "reading 12000+500000",
        "parked 512000+21000",
        "reading 533000+500000",
        "request 2 100000+432000",
        "waiting 100000+412000",
        "reading 512000+20000",
    ];
    let found: Vec<_> = slices.iter().map(spell).collect();
    assert_eq!(found, expected);
}

#[test]
fn a_hybrid_models_snapshots_are_shown() {
    let line = |at| {
        format!(
            r#"{{"timestamp": {at}, "input_length": 600, "output_length": 1, "hash_ids": [1, 2]}}"#
        )
    };
    let (trace, timeline) = (parse(&[0, 5000].map(line).join("\n")), Timeline::new("hybrid"));
    let replay = trace.replay(Rules::default()).observer(timeline.clone());
    assert_eq!(replay.simulate(&machine("[recurrence]\nstates = 4")).unwrap().snapshots, Some(1));
    let picture = picture(std::slice::from_ref(&timeline));
    assert!(
        picture.contains("576 tokens restored from a snapshot; snapshots taken: 0"),
        "{picture}"
    );
    let requests = slices(timeline).into_iter().filter(|slice| slice["args"].is_object());
    let counts = |it: Value| ["restored_tokens", "snapshots"].map(|key| it["args"][key].clone());
    assert_eq!(Vec::from_iter(requests.map(counts)), [[0, 1], [576, 0]]);
}

#[test]
fn labels_never_become_markup() {
    let picture = picture(&[timeline(&three(), Rules::default())]);
    assert!(picture.contains("&lt;/text&gt;&lt;a&gt;&amp;\"\u{fffd}"));
    assert!(!picture.contains("<a>") && !picture.contains('\0'));
    assert!(picture.contains(">stalled 1.0 s<"));
}

#[test]
fn a_long_run_is_cut_down_in_the_picture_and_whole_in_the_trace() {
    let generator = Generator::new(2).lengths(Tokens(20), Tokens(5)).documents(0.01, Tokens(900));
    let timeline = timeline(&generator.trace(2000), Rules::default());
    let picture = picture(std::slice::from_ref(&timeline));
    assert_eq!(picture.matches("<g>").count(), 120);
    assert!(picture.contains("120 of 2,000 requests") && picture.len() < 100_000);

    let mut requests = slices(timeline);
    requests.retain(|slice| slice["args"].is_object());
    assert_eq!(requests.len(), 2000);
    let mut free_from = std::collections::HashMap::new();
    for request in &requests {
        let [tid, ts, dur] = ["tid", "ts", "dur"].map(|key| request[key].as_u64().unwrap());
        assert!(free_from.insert(tid, ts + dur).is_none_or(|free| free <= ts));
    }
    assert!(free_from.len() < 100);
}

#[test]
fn a_timeline_with_nothing_in_it_can_be_drawn() {
    for timelines in [&[][..], &[Timeline::new("idle")]] {
        let picture = picture(timelines);
        assert!(picture.ends_with("</svg>\n") && !picture.contains("NaN"));
    }
}
