//! Several processes load from a hub that fails at random. Each must give the right answer or name
//! a cause, the cache must never hold wrong bytes, and a healthy hub must then be enough.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;
use std::{fs, thread};

use fastrand::Rng;
use serde_json::Value;

use super::mock::{Fault, files_in, hash};
use super::{FIRST, Hub, RUN, sharded};
use crate::tiny::Tiny;

/// How many cases run at once. They mostly sleep, so this can exceed the number of cores.
const AT_ONCE: u64 = 8;
const SEEDS: u64 = 24;
const CAUSES: [&str; 7] = [
    "the hub answered",
    "connection",
    "hash",
    "HF_TOKEN",
    "the hub sent",
    "the hub did not send",
    "list of files",
];

fn any_fault(rng: &mut Rng) -> Fault {
    match rng.u8(..10) {
        0 | 1 => Fault::Status(rng.choice([204, 403, 404, 416, 429, 500, 502, 503]).unwrap()),
        2 | 3 => Fault::Cut(rng.f64()),
        4 if rng.bool() => Fault::Silence,
        4 => Fault::Stall(rng.f64()),
        5 | 6 => Fault::WrongByte(rng.f64()),
        7 => Fault::WrongPage,
        8 => Fault::Unframed(rng.f64()),
        _ => Fault::NoRanges,
    }
}

#[derive(Default)]
struct Tally {
    loaded: AtomicU32,
    failed: AtomicU32,
}

fn load_once(hub: &Hub, expected: &Value, kill_after: Option<Duration>, tally: &Tally) {
    let timeouts = [("HF_HUB_ETAG_TIMEOUT", "0.5"), ("HF_HUB_DOWNLOAD_TIMEOUT", "0.5")];
    let mut child = hub.run_with(&timeouts).arg("--json").0.spawn().unwrap();
    if let Some(delay) = kill_after {
        thread::sleep(delay);
        child.kill().unwrap();
    }
    let output = child.wait_with_output().unwrap();
    let log = String::from_utf8(output.stderr).unwrap();
    match output.status.code() {
        Some(0) => {
            assert_eq!(
                &serde_json::from_slice::<Value>(&output.stdout).unwrap(),
                expected,
                "{log}"
            );
            tally.loaded.fetch_add(1, Relaxed);
        }
        _ if kill_after.is_some() => {}
        code => {
            let last = log.lines().last().unwrap_or_default();
            let has_cause = CAUSES.iter().any(|it| last.contains(it));
            assert!(code == Some(1) && last.contains("acme/tiny") && has_cause, "{log}");
            tally.failed.fetch_add(1, Relaxed);
        }
    }
}

/// Runs one case. The seed fixes the sequence of faults, but not which process meets each.
fn case(seed: u64, tiny: &Tiny, expected: &Value, tally: &Tally) {
    let (mut rng, hub, files) = (Rng::with_seed(seed), Hub::serve(tiny), files_in(tiny.path()));
    let (mut faults, rate, mut left) = (rng.fork(), 0.1 + 0.6 * rng.f64(), 8);
    hub.fail(move |request| {
        let rate = if request.method == "GET" { rate } else { rate / 4.0 };
        (left > 0 && faults.f64() < rate).then(|| {
            left -= 1;
            any_fault(&mut faults)
        })
    });
    thread::scope(|scope| {
        for _ in 0..rng.u8(1..=3) {
            let kill_after = (rng.u8(..5) == 0).then(|| Duration::from_millis(rng.u64(..1500)));
            let (hub, process) = (&hub, thread::Builder::new().name(format!("seed {seed}")));
            process
                .spawn_scoped(scope, move || load_once(hub, expected, kill_after, tally))
                .unwrap();
        }
    });
    if fs::exists(hub.cached("blobs")).unwrap() {
        for (name, bytes) in files_in(&hub.cached("blobs")) {
            let is_right = files.iter().any(|(file, it)| *it == bytes && hash(file, it) == name);
            assert!(is_right, "seed {seed} cached a wrong {name}");
        }
    }
    hub.heal();
    assert_eq!(&hub.run().json(), expected, "seed {seed}");
    assert!(hub.snapshot(FIRST) == files, "seed {seed}");
}

#[test]
fn a_load_fails_with_its_cause_or_gives_the_right_bytes_and_the_next_succeeds() {
    let models = [Tiny::new(), sharded("shard.safetensors")];
    let (expected, tally) = (models[0].laneway(RUN).json(), Tally::default());
    thread::scope(|scope| {
        for first in 0..AT_ONCE {
            let (tiny, expected, tally) = (&models[first as usize % 2], &expected, &tally);
            let seeds = (first..SEEDS).step_by(AT_ONCE as usize);
            scope.spawn(move || seeds.for_each(|seed| case(seed, tiny, expected, tally)));
        }
    });
    let (loaded, failed) = (tally.loaded.into_inner(), tally.failed.into_inner());
    println!("{loaded} loads succeeded and {failed} failed");
    assert!(loaded > 0 && failed > 0, "the cases must reach both outcomes");
}
