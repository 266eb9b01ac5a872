//! Checks on the machine of a profile.

use std::cell::RefCell;
use std::time::Duration;

use laneway_core::{Compose, Event, Promise, Rules, Tokens, View};
use laneway_testkit::sim::Profile;
use laneway_testkit::{Check, CheckError};

fn profile(device: &str, seconds: &str) -> Profile {
    Profile::parse(&format!("version = 1\n[device]\n{device}\n[seconds]\n{seconds}")).unwrap()
}

fn small() -> Profile {
    let device = "layers = [2]\nslots = 40\ncontext = 6000\npool = 12800\nmax_rows = 1024";
    profile(device, "layer = 2e-3\nrow = 1e-5")
}

#[test]
fn cases_reach_the_machines_own_limits() {
    let summary = Check::new(Rules::default)
        .profile(small())
        .cases(64)
        .require("every slot is taken", |view, _| view.running().count() == 40)
        .require(
            "a prompt fills the context",
            |_, event| matches!(event, Event::Started(job) if job.prompt > Tokens(5990)),
        )
        .require("the pool runs out", |_, event| matches!(event, Event::Preempted(_)))
        .run()
        .unwrap();
    assert!(summary.refused * 50 < summary.requests, "{summary}");
}

#[test]
fn callers_keep_pace_with_the_machine() {
    let latest = |layer: f64| {
        let ends = RefCell::new(Vec::new());
        let profile =
            profile("layers = [1]\nslots = 4\ncontext = 999", &format!("layer = {layer}"));
        let check = Check::new(Rules::default).profile(profile).cases(12);
        let timeouts = |case: &mut laneway_testkit::Case| {
            ends.borrow_mut().extend(case.calls.iter().filter_map(|call| call.request.timeout));
        };
        check.adapt(timeouts).run().unwrap();
        ends.take().into_iter().max().unwrap()
    };
    let ratio = latest(10.0).div_duration_f64(latest(0.01));
    assert!((990.0..1010.0).contains(&ratio), "{ratio}");
}

/// Promises that no stream pauses for over 20 ms while 30 slots are taken.
struct QuickCrowds;

impl Promise for QuickCrowds {
    fn name(&self) -> String {
        "quick crowds".into()
    }

    fn check(&mut self, view: &View, _: &Event<'_>) -> Option<Result<(), String>> {
        let pause = view.streams().filter_map(|job| job.pause).max()?;
        let is_broken = view.running().count() >= 30 && pause > Duration::from_millis(20);
        Some(if is_broken { Err(format!("{pause:?}")) } else { Ok(()) })
    }
}

#[test]
fn a_failure_shrinks_on_the_same_machine_and_replays_from_its_seed() {
    let slow = profile("layers = [2]\nslots = 200\ncontext = 6000", "layer = 2e-3\nrow = 1e-3");
    let check = || Check::new(|| Rules::default().expect(QuickCrowds)).profile(slow.clone());
    let Err(CheckError::Broken(found)) = check().run() else { panic!("it passed") };
    assert_eq!(
        (found.case.profile(), &found.case.capabilities),
        (Some(&slow), &slow.capabilities())
    );
    assert_eq!(found.case.calls.len(), 30, "{found}");
    assert_eq!(check().seed(found.seed).cases(1).run(), Err(CheckError::Broken(found)));
}

#[test]
fn machines_at_the_ends_of_a_profiles_ranges_are_checked_too() {
    for (device, seconds) in [
        (
            "slots = 1\ncontext = 2\npool = 1\npage_size = 1\nmax_rows = 1\nvocabulary = 2",
            "step = 1e-9",
        ),
        ("slots = 65536\ncontext = 300\npage_size = 65536\nvocabulary = 4294967295", "layer = 60"),
        ("slots = 3\ncontext = 16777216\nmax_rows = 1\npicture_row = 1", "layer = 1e-3"),
    ] {
        let check = Check::new(Rules::default).profile(profile(device, seconds)).cases(12);
        assert!(check.run().expect(device).steps > 0, "{device}");
    }
}
