//! Files in each version of each format, which every later release must load.
//!
//! Never edit one. When a format grows, add a file.

use std::time::Duration;

use laneway::{Lane, Tokens, Work, policies};
use laneway_testkit::sim::Profile;
use laneway_testkit::trace::{Format, Trace};

const POLICY: &str = include_str!("version-1.lane");
const PROFILE: &str = include_str!("version-1.toml");
const RECORDING: &str = include_str!("version-1.jsonl");

#[test]
fn a_policy_of_version_1_loads_whether_or_not_it_says_so() {
    let names = |text: &str| policies::parse(text).unwrap().names();
    assert_eq!(names(POLICY).len(), 33);
    assert_eq!(names(&POLICY.replace("\nversion 1", "\n")), names(POLICY));
}

#[test]
fn a_profile_of_version_1_describes_the_same_machine() {
    let profile = Profile::parse(PROFILE).unwrap();
    let it = profile.capabilities();
    assert_eq!((it.stages.len(), it.layers(), it.slots, it.pool()), (2, 32, 6, Tokens(1 << 21)));
    assert!(it.encoder.is_some() && it.stages.iter().all(|stage| stage.lending.is_some()));
    assert_eq!(Profile::parse(&profile.to_string()).unwrap().to_string(), profile.to_string());
}

#[test]
fn a_recording_of_version_1_replays_to_the_same_endings() {
    let trace = Trace::parse(RECORDING.as_bytes()).unwrap();
    assert_eq!((trace.format(), trace.span()), (Format::Recording, Duration::from_secs(80)));
    assert_eq!(trace.notes(), [""; 0]);
    let replay = trace.replay(policies::parse(POLICY).unwrap());
    let it = replay.simulate(&Profile::parse(PROFILE).unwrap()).unwrap();
    assert_eq!([it.finished, it.cancelled, it.failed, it.violations], [2, 2, 1, 0], "{it:?}");
    assert_eq!((it.cached_tokens, it.tenants["acme"].output_tokens), (128, 12));
}

#[test]
fn tool_calls_and_scores_came_within_version_1() {
    let trace = Trace::parse(include_bytes!("version-1-agents.jsonl")).unwrap();
    assert_eq!(trace.notes(), [""; 0]);
    let replay = trace.replay(policies::parse(include_str!("version-1-agents.lane")).unwrap());
    let it = replay.simulate(&Profile::parse(PROFILE).unwrap()).unwrap();
    assert_eq!([it.finished, it.violations], [3, 0], "{it:?}");
    // The third prompt would take 256 tokens from the cache, if it weren't scored from 130.
    assert_eq!(it.cached_tokens, 192 + 128);
}

#[test]
fn later_turns_came_within_version_1() {
    let trace = Trace::parse(include_bytes!("version-1-turns.jsonl")).unwrap();
    assert_eq!((trace.notes(), trace.span()), (&[][..], Duration::ZERO));
    let replay = trace.replay(policies::load("default").unwrap());
    let it = replay.simulate(&Profile::parse(PROFILE).unwrap()).unwrap();
    assert_eq!([it.finished, it.violations], [3, 0], "{it:?}");
    // The second prompt has the first answer, and the third stops short of the second.
    assert_eq!(it.cached_tokens, 256 + 320);
}

#[test]
fn hybrid_models_came_within_version_1() {
    let it = Profile::parse(include_str!("version-1-hybrid.toml")).unwrap().capabilities();
    assert_eq!(it.recurrence.map(|it| (it.states, it.size.0)), Some((12, 65_536)));
    assert_eq!((it.coordinates, it.lookups[0].layer, it.lookups[0].row.0), (true, 1, 10_240));
    // A profile without them is written as before, so that earlier releases can read it.
    let plain = Profile::parse(PROFILE).unwrap().to_string();
    assert!(!["recurrence", "coordinates", "lookups"].iter().any(|key| plain.contains(key)));
}

#[test]
fn the_lanes_costs_and_steps_times_came_within_version_1() {
    let profile = Profile::parse(include_str!("version-1-sharing.toml")).unwrap();
    let step = |layers| Work::through(layers).with(Tokens(511)..Tokens(512), true);
    assert_eq!(profile.compute_time(Lane::Decode, &step(1)), Duration::from_millis(3));

    let trace = Trace::parse(include_bytes!("version-1-steps.jsonl")).unwrap();
    let fitted = trace.measurements().unwrap().fit("").unwrap();
    assert_eq!(fitted.compute_time(Lane::Decode, &step(4)).as_millis(), 8);
}

#[test]
fn a_later_version_is_refused_as_such_whatever_it_holds() {
    let errors = [
        policies::parse("# Mine\n\n version 2 # new\n@rule").unwrap_err().to_string(),
        Profile::parse("version = 2\nnew = true").unwrap_err().to_string(),
        Trace::parse(br#"{"laneway_trace": 2, "new": true}"#).unwrap_err().to_string(),
    ];
    assert!(errors.iter().all(|error| error.contains("is of version 2")), "{errors:?}");
    assert!(errors[0].starts_with("policy:3:10: "), "{errors:?}");
}
