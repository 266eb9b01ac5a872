//! No policy, however hostile, gets anything past the guard.

use std::time::Duration;

use laneway_engine::{Rules, Settings};
use laneway_testkit::{Check, check, fuzz};

#[test]
fn no_policy_at_all_is_sound_and_meets_every_situation() {
    let summary = check(Rules::default);
    println!("{summary}");
    for (situation, cases) in &summary.situations {
        assert!(*cases >= 5, "only {cases} cases had: {situation}");
    }
}

#[test]
fn hostile_policies_break_nothing() {
    for seed in 0..500 {
        let settings = Settings::default().patience([1, 3, 12][seed as usize % 3]);
        let settings = settings.longest_idle(Duration::from_millis(200));
        let check = Check::new(|| fuzz::hostile(seed)).settings(settings).allow_guard();
        check.seed(seed).cases(1).run().unwrap();
    }
}
