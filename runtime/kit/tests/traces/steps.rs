//! A profile that is fitted to a recording predicts the machine that it was recorded on.

use laneway_core::Tokens;
use laneway_sim::Profile;
use laneway_testkit::figures::Figures;
use laneway_testkit::trace::{Generator, Recorder, Trace};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use crate::parse;
use crate::recordings::Sink;

fn traffic(seed: u64, requests: usize) -> Trace {
    let generator = Generator::new(seed).per_second(8.0).lengths(Tokens(700), Tokens(40));
    generator.documents(0.02, Tokens(6000)).trace(requests)
}

fn simulate(trace: &Trace, machine: &Profile) -> Figures {
    let replay = trace.replay(laneway_policies::load("default").unwrap());
    replay.judged(false).simulate(machine).unwrap()
}

fn record(trace: &Trace) -> String {
    let sink = Sink::default();
    let replay = trace.replay(laneway_policies::load("default").unwrap());
    replay.observer(Recorder::new(sink.clone())).judged(false).simulate(&h100()).unwrap();
    sink.text()
}

fn h100() -> Profile {
    Profile::load("h100-qwen3-30b").unwrap()
}

#[test]
fn the_fitted_profile_predicts_other_traffic() {
    let recording = parse(&record(&traffic(1, 400)));
    let fitted = recording.measurements().unwrap().fit("").unwrap();
    assert_eq!(fitted.capabilities(), h100().capabilities());
    let [ours, its] = [fitted, h100()].map(|machine| simulate(&traffic(2, 300), &machine));
    let ratios = [
        ours.first_token.mean / its.first_token.mean,
        ours.latency.mean / its.latency.mean,
        ours.gap.mean / its.gap.mean,
    ];
    assert!(ratios.iter().all(|ratio| (ratio - 1.0).abs() < 0.05), "{ratios:?}");
}

#[test]
fn a_long_recording_grows_with_its_requests_and_not_with_its_steps() {
    let rows =
        (0..60).map(|at| json!({"timestamp": at * 9000, "input_length": 1, "output_length": 200}));
    let text = record(&parse(&rows.map(|row| format!("{row}\n")).collect::<String>()));
    let steps =
        |line| serde_json::from_str::<Value>(line).unwrap()["steps"].as_array().map(Vec::len);
    let steps = Vec::from_iter(text.lines().map(steps));
    assert_eq!((steps.len(), steps[1], steps[60]), (61, Some(1 + 32), Some(1 + 3)));
}

#[test]
fn too_few_steps_or_damaged_ones_are_refused() {
    let text = record(&parse(r#"{"timestamp": 0, "input_length": 5, "output_length": 3}"#));
    let error = parse(&text).measurements().unwrap().fit("").unwrap_err().to_string();
    assert!(error.contains("3 steps were timed"), "{error}");
    for (from, to, cause) in [
        ("\"steps\":[[", "\"steps\":[[-", "line 2: its steps"),
        ("\"slots\":64", "\"slots\":0", "line 2: its machine is not a profile: device.slots is 0"),
    ] {
        let error = Trace::parse(text.replace(from, to).as_bytes()).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn one_cold_read_does_not_set_the_cost_of_all() {
    // Decode steps take three times what was declared. The only lone read took 400 ms more.
    let machine = json!({"version": 1, "device": {"layers": [1]}, "seconds": {"row": 1e-3}});
    let (none, token) = ([0; 7], [1, 1, 9, 9, 1, 0, 0]);
    let mut steps = vec![json!([1, 3000, 0, 0, token, none]); 20];
    steps.push(json!([0, 430_000, 0, 0, [1, 10, 55, 10, 1, 0, 0], none]));
    let line = json!({"timestamp": 0, "input_length": 100, "output_length": 1, "machine": machine, "steps": steps});
    let recording = parse(&format!("{}\n{line}\n", json!({"laneway_trace": 1, "block": 64})));
    let fitted = recording.measurements().unwrap().fit("").unwrap();
    let first_token = simulate(&recording, &fitted).first_token.mean;
    assert!((first_token / 0.3 - 1.0).abs() < 0.02, "{first_token} from\n{fitted}");
}

#[test]
fn any_numbers_in_place_of_the_steps_give_a_profile_or_an_error() {
    let text = record(&parse(r#"{"timestamp": 0, "input_length": 5, "output_length": 3}"#));
    let (header, line) = text.split_once('\n').unwrap();
    let number = |most: u64| prop_oneof![Just(0), Just(1), 0..most.min(9999), Just(most)];
    let (word, wide) = (|| number(u32::MAX.into()), || number(u64::MAX));
    let size = || (number(49), number(16), wide(), wide(), word(), number(300), 0..4);
    let steps = prop::collection::vec((0..2, word(), word(), word(), size(), size()), 40..80);
    let config = Config { cases: 8, rng_seed: RngSeed::Fixed(1), ..Config::default() };
    proptest!(config, |(steps in steps)| {
        let mut line: Value = serde_json::from_str(line).unwrap();
        line["steps"] = json!(steps);
        match parse(&format!("{header}\n{line}\n")).measurements().unwrap().fit("") {
            Ok(profile) => prop_assert_eq!(Profile::parse(&profile.to_string()).unwrap(), profile),
            Err(error) => prop_assert!(error.to_string().starts_with("can't calibrate: ")),
        }
    });
}
