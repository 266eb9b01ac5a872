//! Every preset serves generated traffic to the end, the same way each time.

use laneway_core::Tokens;
use laneway_policies::{PRESETS, load};
use laneway_sim::Profile;
use laneway_testkit::figures::Figures;
use laneway_testkit::trace::{Generator, Trace};

fn simulate(trace: &Trace, preset: &str, profile: &Profile) -> Figures {
    let figures = trace.replay(load(preset).unwrap()).simulate(profile).unwrap();
    assert_eq!(figures.first_violations, [""; 0], "{preset}");
    assert_eq!(figures.finished, trace.requests().len() as u64, "{preset}");
    let answers = trace.requests().map(|(.., answer)| u64::from(answer.0));
    assert_eq!(figures.output_tokens, answers.sum::<u64>(), "{preset}");
    figures
}

#[test]
fn every_preset_finishes_every_request_on_every_built_in_profile() {
    let generator =
        Generator::new(1).lengths(Tokens(300), Tokens(24)).documents(0.05, Tokens(9000));
    let trace = generator.trace(60);
    for profile in Profile::names().map(|name| Profile::load(name).unwrap()) {
        for &preset in PRESETS {
            assert_eq!(simulate(&trace, preset, &profile), simulate(&trace, preset, &profile));
        }
    }
}

#[test]
fn a_tight_pool_on_shared_lanes_loses_nothing() {
    let machine = "version = 1
        device = { layers = [8], lanes = 'shared', slots = 16, pool = 4096, page_size = 16 }
        seconds = { layer = 1e-3, row = 5e-5 }";
    let generator = Generator::new(2).lengths(Tokens(100), Tokens(150)).documents(0.0, Tokens(1));
    let trace = generator.per_second(20.0).trace(60);
    for &preset in PRESETS {
        assert!(simulate(&trace, preset, &Profile::parse(machine).unwrap()).preemptions > 0);
    }
}

#[test]
fn the_default_profile_reads_262_144_tokens() {
    let line = br#"{"timestamp": 0, "input_length": 262144, "output_length": 100}"#;
    for &preset in PRESETS {
        simulate(&Trace::parse(line).unwrap(), preset, &Profile::load("default").unwrap());
    }
}
