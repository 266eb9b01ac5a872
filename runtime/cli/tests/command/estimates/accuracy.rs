//! Holds estimates for an H100 to what was measured on one, with random weights.

use laneway::{Lane, Tokens, Work};
use laneway_testkit::sim::Profile;
use serde_json::Value;

use super::{H100, estimate, models};

#[derive(Clone, Copy, Debug)]
enum Job {
    /// Reading a prompt of this many tokens.
    Read(u32),
    /// A decode step of this many streams, with this many tokens cached for each.
    Step(u32, u32),
}

use Job::{Read, Step};

/// The milliseconds that `job` computes for on `profile`.
fn millis(profile: &Profile, job: Job) -> f64 {
    let device = profile.capabilities();
    let (idle, chunk) = (Work::through(device.layers()), device.max_rows.0);
    let steps = match job {
        Read(length) => Vec::from_iter((0..length).step_by(chunk as usize).map(|from| {
            let to = length.min(from + chunk);
            idle.with(Tokens(from)..Tokens(to), to == length)
        })),
        Step(streams, cached) => {
            let add = |work: Work, _| work.with(Tokens(cached)..Tokens(cached + 1), true);
            vec![(0..streams).fold(idle, add)]
        }
    };
    let lane = if matches!(job, Read(_)) { Lane::Read } else { Lane::Decode };
    steps.iter().map(|work| 1e3 * profile.compute_time(lane, work).as_secs_f64()).sum()
}

/// The estimate's relative error on each of the `measured` milliseconds.
fn errors(model: Value, flags: &str, measured: &[(Job, f64)]) -> Vec<f64> {
    let profile = estimate(&model, &format!("{H100} --slots 256 {flags}"));
    let errors = measured.iter().map(|&(job, real)| {
        let estimated = millis(&profile, job);
        println!(
            "{job:?}: {estimated:.2} ms for {real}, {:+.0}%",
            100.0 * (estimated / real - 1.0)
        );
        (estimated / real - 1.0).abs()
    });
    errors.collect()
}

#[test]
fn the_shares_of_peak_rates_fit_the_times_that_they_come_from() {
    let reads = [(Read(512), 20.7), (Read(8192), 152.0), (Read(32_768), 1184.0)];
    let steps = [(Step(1, 32), 4.28), (Step(32, 1024), 22.9), (Step(256, 128), 31.1)];
    let mut all = errors(models::qwen3_30b(), "", &[reads, steps].concat());

    let reads = [(Read(512), 42.7), (Read(8192), 189.0)];
    let steps = [(Step(1, 32), 4.08), (Step(4, 32), 5.69), (Step(32, 32), 12.7)];
    all.extend(errors(models::qwen3_30b(), "--weight-bits 4.5", &[&reads[..], &steps].concat()));

    let reads = [(Read(8192), 23.8), (Read(49_152), 368.0)];
    let steps = [(Step(1, 32), 1.05), (Step(32, 1024), 2.64)];
    all.extend(errors(models::granite(), "", &[reads, steps].concat()));
    assert!(all.iter().all(|&error| error < 0.3), "{all:?}");
    assert!(all.iter().sum::<f64>() / (all.len() as f64) < 0.12, "{all:?}");
}

#[test]
fn they_carry_over_to_a_model_that_they_were_not_fitted_to() {
    let measured = [(Read(8192), 139.0), (Step(1, 32), 3.44), (Step(32, 1024), 17.3)];
    let all = errors(models::qwen3_5_35b(), "", &measured);
    assert!(all.iter().all(|&error| error < 0.3), "{all:?}");
}

#[test]
fn an_estimate_is_near_the_profile_that_was_calibrated_on_the_card() {
    let measured = Profile::load("h100-qwen3-30b").unwrap();
    let reads = [128, 512, 2048, 8192, 32_768].map(Read);
    let steps = [Step(1, 32), Step(8, 1024), Step(32, 1024), Step(64, 1024)];
    let times = reads.into_iter().chain(steps).map(|job| (job, millis(&measured, job)));
    let all = errors(models::qwen3_30b(), "", &Vec::from_iter(times));
    // The estimate takes routing to be even, so its batches of streams fetch more experts than the
    // profile's, whose routes are skewed.
    let (rest, batches) = all.split_at(6);
    assert!(batches.iter().all(|&error| error < 0.4), "{all:?}");
    assert!(rest.iter().all(|&error| error < 0.25), "{all:?}");
}

#[test]
fn the_pool_is_the_size_that_the_real_card_had() {
    // With this context, an H100 gave its pool 197,312 tokens, which was all that it could spare.
    let mut model = models::qwen3_30b();
    model["max_position_embeddings"] = 262_144.into();
    let pool = estimate(&model, H100).capabilities().pool();
    assert!(pool.0.abs_diff(197_312) < 4000, "{pool}");
}
