//! Two built-in profiles reproduce the Strata engine's published measurements, all but one.
//!
//! The figures are from its pull requests 693 (an RTX 5070 Ti) and 2989 (two RTX 5090s). The
//! profiles were fitted to them, so this shows that the simulator has the right shape, not that it
//! predicts.

use std::sync::{Arc, Mutex};

use laneway_core::{Event, Lane, View};
use laneway_sim::Profile;
use laneway_testkit::figures::Figures;
use laneway_testkit::trace::{Replay, Trace};

const CHUNKINGS: [&str; 3] = [
    "chunk_limit(8192)",
    "chunk_limit(auto)\nequal_chunks(round_to: 256)",
    "chunk_limit(auto: 16384)\nequal_chunks(round_to: 256)",
];

/// A prompt's length, and the tokens a second that it was read at under each of [`CHUNKINGS`].
const PROMPT_SPEEDS: [(u32, [f64; 3]); 8] = [
    (9_010, [1511.0, 1517.0, 2410.0]),
    (16_402, [2289.0, 2303.0, 2449.0]),
    (20_036, [2101.0, 2148.0, 2898.0]),
    (26_700, [2143.0, 2172.0, 2783.0]),
    (32_716, [2570.0, 2583.0, 3120.0]),
    (40_013, [2546.0, 2547.0, 3088.0]),
    (65_426, [2597.0, 2602.0, 3392.0]),
    (100_117, [2428.0, 2451.0, 3275.0]),
];

fn simulate(replay: Replay<'_>, profile: &str) -> Figures {
    let figures = replay.simulate(&Profile::load(profile).unwrap()).unwrap();
    assert_eq!((figures.finished, figures.violations), (figures.requests, 0), "{figures:?}");
    figures
}

#[track_caller]
fn assert_near(what: &str, simulated: f64, published: f64, tolerance: f64) {
    let error = simulated / published - 1.0;
    println!("{what}: {simulated:.2} simulated, {published} published, {:+.1}%", 100.0 * error);
    assert!(error.abs() < tolerance, "{what} is {simulated}, and was measured as {published}");
}

#[test]
fn two_fitted_numbers_give_all_24_prompt_speeds_within_a_tenth() {
    for (prompt, speeds) in PROMPT_SPEEDS {
        let line = format!(r#"{{"timestamp": 0, "input_length": {prompt}, "output_length": 1}}"#);
        let trace = Trace::parse(line.as_bytes()).unwrap();
        for (policy, published) in CHUNKINGS.into_iter().zip(speeds) {
            let rules = laneway_policies::parse(policy).unwrap();
            let seconds = simulate(trace.replay(rules), "streamed-experts").first_token.max;
            assert_near(
                &format!("{prompt}, {policy:?}"),
                f64::from(prompt) / seconds,
                published,
                0.1,
            );
        }
    }
}

/// Simulates a prompt with a picture beside four streams. Returns the run's figures, and a stream's
/// rate of tokens while the prompt is read.
fn picture_beside_streams(preset: &str) -> (Figures, f64) {
    let stream = r#"{"timestamp": 0, "input_length": 32, "output_length": 500}"#;
    let prompt = r#"{"timestamp": 1000, "input_length": 49800, "output_length": 1, "pictures": [[20, 1024]]}"#;
    let trace =
        Trace::parse([stream, stream, stream, stream, prompt].join("\n").as_bytes()).unwrap();

    let rows = Arc::new(Mutex::new(0));
    let count = rows.clone();
    let observer = move |view: &View, event: &Event<'_>| {
        if let Event::Stepped { step, .. } = event
            && step.lane == Lane::Decode
            && view.reading().len() > 0
        {
            *count.lock().unwrap() += step.rows().0;
        }
    };
    let replay = trace.replay(laneway_policies::load(preset).unwrap()).observer(observer);
    let figures = simulate(replay, "two-cards");
    let rate = f64::from(*rows.lock().unwrap()) / 4.0 / figures.first_token.max;
    (figures, rate)
}

#[test]
fn four_fitted_numbers_give_the_times_of_a_picture_beside_streams() {
    let (blocking, _) = picture_beside_streams("blocking");
    let (beside, rate) = picture_beside_streams("strata");
    assert_near("pause when blocking", blocking.pause.max, 5.95, 0.06);
    assert_near("first token when blocking", blocking.first_token.max, 6.40, 0.06);
    assert_near("first token beside", beside.first_token.max, 7.44, 0.06);
    assert_near("its delay", beside.first_token.max / blocking.first_token.max, 1.16, 0.02);
    assert_near("each stream meanwhile", rate, 35.4, 0.06);
}

/// This profile has no jitter, so the longest pause is just one decode step beside the read,
/// which is shorter than the published pauses. This test checks the size of that known error, which
/// `docs/accuracy.md` reports.
#[test]
fn the_longest_pause_beside_a_picture_is_half_the_shortest_that_was_published() {
    let pause = picture_beside_streams("strata").0.pause.max;
    println!("pause beside: {pause:.3} simulated, 0.07 to 0.16 published");
    assert!((0.45..0.55).contains(&(pause / 0.07)), "{pause}");
}
