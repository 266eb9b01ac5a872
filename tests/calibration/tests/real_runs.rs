//! The built-in profiles predict the replays that were measured on their machines.
//!
//! The traces are other people's and are not in the repository, so these tests are ignored unless
//! asked for. `LANEWAY_TRACES` must then name the folder that `docs/accuracy.md` describes.

use std::path::{Path, PathBuf};

use laneway_calibration::{Experiment, Outcome, Run};
use laneway_testkit::sim::Profile;

/// A figure's name, and how to take it from a run.
type Figure = (&'static str, fn(&Outcome) -> f64);

const FIGURES: [Figure; 5] = [
    ("first token", |it| it.first_token),
    ("its p99", |it| it.first_token_p99),
    ("latency", |it| it.latency),
    ("its p99", |it| it.latency_p99),
    ("gap", |it| it.gap),
];

/// The most by which each of [`FIGURES`] may be off on a GPU, as a share of the real figure.
const GPU: [f64; 5] = [0.1, 0.2, 0.1, 0.2, 0.05];

/// On a CPU only the means are held.
const CPU: [f64; 5] = [0.15, f64::INFINITY, 0.15, f64::INFINITY, 0.15];

/// Two real means that differ by less than this share are a tie, which has no order to predict.
const TIE: f64 = 0.05;

/// The experiment of the built-in profile of this name, and that profile.
fn open(name: &str) -> (Experiment, Profile) {
    let runs = Path::new(env!("CARGO_MANIFEST_DIR")).join("runs");
    let experiment = Experiment::open(&runs.join(format!("{name}.json"))).unwrap();
    let profile = Profile::load(&experiment.profile).unwrap();
    (experiment, profile)
}

fn traces() -> PathBuf {
    std::env::var_os("LANEWAY_TRACES").expect("LANEWAY_TRACES names the traces' folder").into()
}

/// Prints a table of the real figures and the predictions' errors, and checks those errors and the
/// order of the policies.
fn compare(name: &str, tolerances: [f64; 5]) {
    let ((experiment, profile), mut faults) = (open(name), Vec::new());
    for slice in &experiment.slices {
        let traffic = experiment.traffic(slice, &traces()).unwrap();
        // Runs beyond the capacity only show where it ends.
        let within = slice.runs.iter().filter(|run| run.load < 1.0 && run.of == "default");
        let both = |run: &'_ Run| {
            let real = run.real.expect("every run has been measured");
            (
                run.policy.clone(),
                real,
                traffic.predict(&profile, &run.policy, real.rate_scale).unwrap(),
            )
        };
        let runs = Vec::from_iter(within.map(both));
        assert!(!runs.is_empty());
        for (policy, real, predicted) in &runs {
            let rate = traffic.rate(real.rate_scale);
            let mut line = format!("| {} | {rate:.2} | `{policy}` |", slice.trace);
            for ((figure, of), tolerance) in FIGURES.into_iter().zip(tolerances) {
                let error = of(predicted) / of(real) - 1.0;
                line += &format!(" {:.4} ({:+.1}%) |", of(real), 100.0 * error);
                if error.is_nan() || error.abs() > tolerance {
                    faults.push(format!("{}, {policy} at {rate:.2}: {figure}", slice.trace));
                }
            }
            println!("{line}");
            let rivals = runs.iter().filter(|(_, other, _)| other.rate_scale == real.rate_scale);
            for (rival, its_real, its_predicted) in rivals {
                for (figure, of) in [FIGURES[0], FIGURES[2], FIGURES[4]] {
                    if of(real) * (1.0 + TIE) < of(its_real) && of(predicted) >= of(its_predicted) {
                        faults.push(format!("at {rate:.2}, {policy}'s {figure} beat {rival}'s"));
                    }
                }
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
#[ignore = "needs the public traces"]
fn an_h100_with_every_expert_resident() {
    compare("h100-qwen3-30b", GPU);
}

#[test]
#[ignore = "needs the public traces"]
fn two_cores() {
    compare("cpu-granite", CPU);
}

/// The real capacity lies between a rate at which a replay attained and one at which it didn't.
#[test]
#[ignore = "needs the public traces"]
fn the_predicted_capacity_is_within_a_tenth_of_an_h100s() {
    let ((experiment, profile), mut checked) = (open("h100-qwen3-30b"), 0);
    for slice in &experiment.slices {
        let traffic = experiment.traffic(slice, &traces()).unwrap();
        for policy in slice.runs.iter().filter(|run| run.load > 1.0).map(|run| &run.policy) {
            let runs = slice.runs.iter().filter(|run| run.policy == *policy);
            let (attained, missed): (Vec<_>, Vec<_>) =
                runs.filter_map(|run| run.real).partition(|it| it.attainment >= slice.attainment);
            let least = attained.iter().map(|it| it.rate_scale).fold(0.0, f64::max);
            let most = missed.iter().map(|it| it.rate_scale).fold(f64::INFINITY, f64::min);
            let predicted = traffic.capacity(&profile, policy).unwrap();
            let rates = [predicted, least, most].map(|scale| traffic.rate(scale));
            println!("| {} | `{policy}` | {rates:.2?} |", slice.trace);
            assert!((least..most).contains(&predicted), "{rates:?}");
            // Only under `default` do the two replays lie near enough to show a tenth.
            if policy == "default" {
                assert!(predicted <= 1.1 * least && predicted >= 0.9 * most, "{rates:?}");
                checked += 1;
            }
        }
    }
    assert_eq!(checked, experiment.slices.len());
}
