//! Calibration recovers the costs of a simulated machine whose costs are known.

use std::time::Duration;

use laneway_core::{Capabilities, Lane, StepId, Tokens, Work};
use laneway_engine::Backend;
use laneway_sim::{Mishap, Profile, ProfileError, Sim};
use toml::{Table, Value};

const MACHINE: &str = "
version = 1
device = { layers = [24], slots = 16, max_rows = 2048, context = 32768 }
bytes_per_second.pinning = 2e9
jitter = { alone = 0.02, beside = 0.05 }
estimate = { layer = 1e-3, row = 2e-5, attended = 3e-8 }
[seconds]
layer = 5e-4
row = 4e-5
attended = 1e-8
context = 5e-8
sample = 2e-4
layer_by_rows = [[4, 9e-4], [16, 1.6e-3]]
step_by_samples = [[1, 2e-3]]
[decode_seconds]
layer = 3e-4
row = 2e-5
context = 9e-8
layer_by_rows = [[4, 6e-4]]
[sharing]
rows = [128, 2048]
streams = [1, 16]
read = [[2, 5], [1.3, 2.5], [1.3, 2.5]]
decode = [[1.4, 1.1], [2.4, 1.5], [2.4, 1.5]]
";

fn calibrate(sim: &Sim) -> Result<Profile, ProfileError> {
    let about = "a \"test\"\n";
    let profile = sim.block_on(Profile::calibrate(sim.clone(), about, Duration::from_secs(4)));
    Profile::parse(&profile.unwrap()?.to_string())
}

/// Checks that the number at `path` in a profile's file is within `share` of `expected`.
#[track_caller]
fn assert_figure(profile: &Profile, path: &str, expected: f64, share: f64) {
    let file = Value::Table(profile.to_string().parse::<Table>().unwrap());
    let found = path.split('.').fold(&file, |it, key| match key.parse::<usize>() {
        Ok(index) => &it[index],
        Err(_) => &it[key],
    });
    let found = found.as_float().or(found.as_integer().map(|it| it as f64)).unwrap();
    assert!((found / expected - 1.0).abs() <= share, "{path} is {found} in\n{profile}");
}

fn read(layers: u32, start: u32, end: u32) -> (Lane, Work) {
    (Lane::Read, Work::through(layers).with(Tokens(start)..Tokens(end), false))
}

fn decode(layers: u32, streams: u32, at: u32) -> (Lane, Work) {
    let add = |work: Work, _| work.with(Tokens(at)..Tokens(at + 1), true);
    (Lane::Decode, (0..streams).fold(Work::through(layers), add))
}

#[track_caller]
fn assert_alike(fitted: &Profile, real: &Profile, steps: &[(Lane, Work)], share: f64) {
    for (lane, work) in steps {
        let ratio =
            fitted.compute_time(*lane, work).div_duration_f64(real.compute_time(*lane, work));
        assert!((ratio - 1.0).abs() < share, "{ratio} for {work:?} from\n{fitted}");
    }
}

#[test]
fn a_calibrated_profile_predicts_steps_that_it_never_saw() {
    let machine = Profile::parse(MACHINE).unwrap();
    // The fitted costs must stay accurate even though one step's fence comes a second late.
    let late = Mishap::LateFence(StepId(9), Duration::from_secs(1));
    let real = Sim::from_profile(&machine).spot_checked().with_mishaps([late]);
    let fitted = calibrate(&real).unwrap();
    assert_eq!(fitted.capabilities(), real.capabilities());
    let steps = [read(24, 0, 700), read(3, 9000, 9300), decode(24, 3, 500), decode(24, 11, 6000)];
    assert_alike(&fitted, &machine, &steps, 0.03);
    assert_figure(&fitted, "bytes_per_second.pinning", 2e9, 0.03);

    // The scheduler is told what the real one was, and not what the steps take.
    for (_, work) in &steps {
        let [ours, its] = [&Sim::from_profile(&fitted), &real].map(|it| it.costs().predict(work));
        assert!((ours.div_duration_f64(its) - 1.0).abs() < 0.03, "{work:?} from\n{fitted}");
    }
    // Lines 0 and 3 are for up to 64 and 512 rows, and columns 0 and 3 for 1 and 16 streams.
    for (cell, slowdown) in [("read.0.3", 5.0), ("read.3.0", 1.3), ("read.3.3", 2.5)] {
        assert_figure(&fitted, &format!("sharing.{cell}"), slowdown, 0.1);
    }
    for (cell, slowdown) in [("decode.0.3", 1.1), ("decode.3.0", 2.4), ("decode.3.3", 1.5)] {
        assert_figure(&fitted, &format!("sharing.{cell}"), slowdown, 0.1);
    }
    assert_figure(&fitted, "jitter.alone", 0.02, 0.25);
    assert_figure(&fitted, "jitter.beside", 0.05, 0.25);
}

#[test]
fn calibration_tells_an_expert_caches_link_from_its_computing() {
    for (lanes, overlap) in [("parallel", 1), ("shared", 0)] {
        let text = format!(
            "version = 1\nseconds = {{ layer = 2e-3, row = 4e-5 }}\n\
            device = {{ layers = [4], slots = 4, max_rows = 2048, context = 8192, lanes = '{lanes}' }}\n\
            bytes_per_second = {{ link = 2e8, decode_link = 4e8 }}\n\
            [experts]\nper_layer = 64\nper_row = 4\nsize = 1000000\nresident = 24\nskew = 1.2\n\
            overlap = {overlap}\ndecode_overlap = 0\nbuffers_per_row = 1000"
        );
        let machine = Profile::parse(&text).unwrap();
        let fitted = calibrate(&Sim::from_profile(&machine).spot_checked()).unwrap();
        assert_eq!(fitted.capabilities(), machine.capabilities());
        assert_figure(&fitted, "experts.per_row", 4.0, 0.0);
        assert_figure(&fitted, "experts.skew", 1.2, 0.1);
        assert_figure(&fitted, "bytes_per_second.link", 2e8, 0.03);
        assert_figure(&fitted, "bytes_per_second.decode_link", 4e8, 0.05);
        assert_alike(&fitted, &machine, &[read(4, 0, 40), read(4, 0, 2000), decode(4, 2, 99)], 0.1);
    }
}

#[test]
fn calibration_times_the_picture_encoder() {
    let text = "version = 1\nseconds = { row = 1e-3, encoded = 7e-5 }\nestimate.row = 1e-3\n\
        device = { layers = [4], slots = 2, picture_row = 64 }\n\
        encoder = { rows = 256, fewest_rows = 4, tile = 3072, parts = 10, cost = 500 }";
    let machine = Profile::parse(text).unwrap();
    let fitted = calibrate(&Sim::from_profile(&machine)).unwrap();
    assert_alike(&fitted, &machine, &[(Lane::Read, Work::encoding(999)), read(4, 0, 99)], 0.01);
    assert_figure(&fitted, "estimate.encoded", 1e-3, 0.01);
}

#[test]
fn calibration_carries_over_what_a_hybrid_back_end_declares() {
    let text = "version = 1\nseconds.row = 1e-2\nrecurrence = { states = 3, size = 4096 }\n\
        device = { layers = [4], slots = 4, coordinates = true, lookups = [[1, 640]] }";
    let real = Sim::from_profile(&Profile::parse(text).unwrap());
    let fitted = calibrate(&real).unwrap().capabilities();
    assert!(fitted.recurrence.is_some() && fitted.coordinates && fitted.lookups.len() == 1);
    assert_eq!((fitted, real.violations()), (real.capabilities(), vec![]));
}

#[test]
fn a_split_with_batch_groups_can_be_calibrated() {
    let machine = Profile::load("two-cards").unwrap();
    let fitted = calibrate(&Sim::from_profile(&machine).spot_checked()).unwrap();
    assert_alike(
        &fitted,
        &machine,
        &[read(48, 0, 3000), decode(48, 1, 99), decode(48, 3, 99)],
        0.05,
    );
}

#[test]
fn a_small_pool_takes_no_more_steps_to_calibrate_than_a_large_one() {
    let steps = |pool| {
        let text = format!("version = 1\nseconds.row = 1e-6\n[device]\nslots = 16\npool = {pool}");
        let sim = Sim::from_profile(&Profile::parse(&text).unwrap()).spot_checked();
        calibrate(&sim).unwrap();
        sim.tally().steps
    };
    let (small, large) = (steps(2048), steps(65_536));
    assert!(small <= large, "{small} and {large}");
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
