//! Calibration recovers the costs of a simulated machine whose costs are known.

use std::time::Duration;

use laneway_core::{Capabilities, StepId, Tokens, Work};
use laneway_engine::Backend;
use laneway_sim::{Mishap, Profile, ProfileError, Sim};

const MACHINE: &str = "
version = 1
device = { layers = [24], slots = 16, max_rows = 2048, context = 32768 }
beside = { read = 1.2, decode = 3 }
bytes_per_second.pinning = 2e9
[seconds]
layer = 5e-4
row = 4e-5
attended = 1e-8
context = 5e-8
sample = 2e-4
layer_by_rows = [[4, 9e-4], [16, 1.6e-3]]
step_by_samples = [[1, 2e-3]]
";

fn calibrate(sim: &Sim) -> Result<Profile, ProfileError> {
    let about = "a \"test\"\n";
    sim.block_on(Profile::calibrate(sim.clone(), about, Duration::from_secs(4))).unwrap()
}

#[test]
fn a_calibrated_profile_predicts_steps_that_it_never_saw() {
    let real = Sim::from_profile(&Profile::parse(MACHINE).unwrap()).spot_checked();
    // The fitted costs must stay accurate even though one step's fence comes a second late.
    let real = real.with_mishaps([Mishap::LateFence(StepId(9), Duration::from_secs(1))]);
    let text = calibrate(&real).unwrap().to_string();
    let fitted = Sim::from_profile(&Profile::parse(&text).unwrap());
    assert_eq!(fitted.capabilities(), real.capabilities());

    let read = |layers, start, end| Work::through(layers).with(Tokens(start)..Tokens(end), false);
    let decode = |streams, at| {
        (0..streams).fold(Work::through(24), |work, _| work.with(Tokens(at)..Tokens(at + 1), true))
    };
    for work in [read(24, 0, 700), read(3, 9000, 9300), decode(3, 500), decode(11, 6000)] {
        let ratio = fitted.costs().predict(&work).div_duration_f64(real.costs().predict(&work));
        assert!((ratio - 1.0).abs() < 0.03, "{ratio} for {work:?} from\n{text}");
    }
    let figure = |key: &str| -> f64 {
        text.lines().find_map(|line| line.strip_prefix(key)).unwrap().parse().unwrap()
    };
    for (key, value) in [("read = ", 1.2), ("decode = ", 3.0), ("pinning = ", 2e9)] {
        assert!((figure(key) / value - 1.0).abs() < 0.03, "{text}");
    }
}

#[test]
fn calibration_carries_over_what_a_hybrid_back_end_declares() {
    let text = "version = 1\nseconds.row = 1e-2\nrecurrence = { states = 3, size = 4096 }\n\
        device = { layers = [4], slots = 4, coordinates = true, lookups = [[1, 640]] }";
    let real = Sim::from_profile(&Profile::parse(text).unwrap());
    let fitted = Profile::parse(&calibrate(&real).unwrap().to_string()).unwrap().capabilities();
    assert!(fitted.recurrence.is_some() && fitted.coordinates && fitted.lookups.len() == 1);
    assert_eq!((fitted, real.violations()), (real.capabilities(), vec![]));
}

#[test]
fn the_least_of_back_ends_can_be_calibrated() {
    let sim = Sim::new(Capabilities::new(10, Tokens(24)));
    assert_eq!(calibrate(&sim).unwrap().capabilities().context, Tokens(24));
}

#[test]
fn a_back_end_that_fails_gives_no_profile() {
    let sim = Sim::new(Capabilities::new(10, Tokens(99)));
    let error = calibrate(&sim.with_mishaps([Mishap::LostDevice(StepId(5))])).unwrap_err();
    assert!(error.to_string().contains("the back end is lost"), "{error}");
}
