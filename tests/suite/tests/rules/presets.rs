//! `default` keeps its word on a slow processor and on a fast card, and the others keep theirs.

use laneway_engine::{Capabilities, Lanes, LinearCosts, Rows, Stage};
use laneway_sim::Sim;
use laneway_testkit::{Call, Cue, Run, Trial};

use crate::{device, first_token, ms, order, rules, run};

type Machine = (Capabilities, LinearCosts);

fn machine(slots: u32) -> Capabilities {
    device(slots).stages([Stage::new(24)]).carries(3)
}

/// Reads about 150 tokens a second, and decodes four streams in about 100 ms.
fn processor(slots: u32) -> Machine {
    let costs = LinearCosts { layer: 3.1e-3, row: 2.7e-4, ..LinearCosts::default() };
    (machine(slots).max_rows(Rows(512)), costs)
}

/// Reads 49,152 tokens in about 0.5 s, and decodes in about 1.5 ms.
fn card(slots: u32) -> Machine {
    let costs = LinearCosts { layer: 6e-5, row: 4.2e-7, ..LinearCosts::default() };
    (machine(slots).lanes(Lanes::Parallel), costs)
}

fn on((device, costs): &Machine, preset: &str, calls: impl IntoIterator<Item = Call>) -> Run {
    let sim = Sim::new(device.clone()).with_costs(*costs).spot_checked();
    let run = Trial::new(sim).policy(rules(preset)).run(calls);
    run.assert_sound().assert_finished();
    run
}

#[test]
fn default_reads_a_long_prompt_beside_four_streams() {
    for (machine, prompt, step) in [(processor(8), 4096, ms(101)), (card(8), 49_152, ms(2))] {
        let alone = |preset| first_token(&on(&machine, preset, [Call::sized(prompt, 1)]), 0);
        assert!(alone("default") <= alone("blocking").mul_f64(1.001));

        let beside = |preset| {
            let long = Call::sized(prompt, 1).on(0, Cue::Tokens(3));
            on(&machine, preset, vec![Call::sized(8, 500); 4].into_iter().chain([long]))
        };
        let (run, blocked) = (beside("default"), beside("blocking"));
        let pause = run.records[0].longest_pause;
        assert!(pause * 20 <= blocked.records[0].longest_pause && pause <= 4 * step, "{pause:?}");
        let slowdown = first_token(&run, 4).div_duration_f64(alone("blocking"));
        assert!(slowdown <= 1.5, "{slowdown}");
    }
}

#[test]
fn default_answers_short_prompts_during_a_long_read_even_with_no_free_slot() {
    for slots in [1, 8] {
        let shorts = (1..=6).map(|it| Call::sized(20, 1).at(ms(it * 3000)));
        let run =
            on(&processor(slots), "default", [Call::sized(4096, 1)].into_iter().chain(shorts));
        assert!((1..=6).all(|short| first_token(&run, short) < ms(750)));
        assert_eq!(run.chunks(0).iter().sum::<u32>(), 4096);
    }
}

#[test]
fn default_batches_short_prompts_and_keeps_a_long_one_out() {
    let run = on(&card(8), "default", [8000, 20, 100, 60].map(|prompt| Call::sized(prompt, 1)));
    assert_eq!(run.steps[0].rows, Rows(180));
}

#[test]
fn sliced_never_runs_more_than_its_budget() {
    let calls = [Call::sized(8, 50), Call::sized(2000, 1).on(0, Cue::Tokens(2))];
    assert_eq!(run(device(2), "sliced", &calls).chunks(1), [511, 511, 511, 467]);
}

#[test]
fn fair_lets_a_quiet_tenant_past_a_flood_whatever_its_priority() {
    let flood = Call::sized(100, 5).with(|request| request.tenant("loud").priority(9));
    let quiet = Call::sized(100, 5).with(|request| request.tenant("quiet")).at(ms(1));
    let calls: Vec<_> = vec![flood; 20].into_iter().chain([quiet]).collect();
    let place = |preset| order(&run(device(1), preset, &calls)).iter().position(|&it| it == 20);
    assert!(place("fair") <= Some(2) && place("default") == Some(20));
}
