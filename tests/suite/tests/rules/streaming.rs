//! Long prompts on a simulated card that holds a quarter of its experts.

use laneway_core::Lane;
use laneway_sim::{Profile, Sim};
use laneway_testkit::{Call, Cue, Run, StepRecord, Trial};

use crate::rules;

const LENGTHS: [u32; 8] = [9_010, 16_402, 20_036, 26_700, 32_716, 40_013, 65_426, 100_117];

/// The simulated card of the `quarter-resident` profile, with the `changes` made to the profile's
/// text. Its steps take exact times, which the scheduler knows.
fn card(changes: &[(&str, &str)]) -> Sim {
    let text = Profile::load("quarter-resident").unwrap().to_string();
    let is_exact =
        |table: &&str| !table.starts_with("[estimate]") && !table.starts_with("[jitter]");
    let text = Vec::from_iter(text.split("\n\n").filter(is_exact)).join("\n\n");
    let text = changes.iter().fold(text, |text, (from, to)| {
        assert!(text.contains(from), "{text}");
        text.replace(from, to)
    });
    Sim::from_profile(&Profile::parse(&text).unwrap()).spot_checked()
}

fn run(sim: &Sim, policy: &str, calls: &[Call]) -> Run {
    let run = Trial::new(sim.clone()).policy(rules(policy)).run(calls.to_vec());
    run.assert_sound();
    run
}

fn first_token(run: &Run) -> f64 {
    run.records.last().unwrap().first_token_time().unwrap().as_secs_f64()
}

fn read(sim: &Sim, policy: &str, prompt: u32) -> f64 {
    first_token(&run(sim, policy, &[Call::sized(prompt, 1)]))
}

#[test]
fn by_layers_takes_little_more_than_one_pass_over_the_link_or_the_computing() {
    let one_pass = 48.0 * 96.0 * 9_437_184.0 / 4.1e10;
    for prompt in LENGTHS {
        let computing =
            read(&card(&[("link = 4.1e10", "link = inf")]), "chunk_limit(8192)", prompt);
        let sim = card(&[]);
        let [by_layers, fixed] =
            [read(&sim, "default", prompt), read(&card(&[]), "chunk_limit(8192)", prompt)];
        println!(
            "{prompt}: {by_layers:.2} s by layers, {fixed:.2} fixed, {computing:.2} computing"
        );
        assert_eq!(sim.tally().layers_staged, 48);
        assert!(by_layers <= 1.25 * computing.max(one_pass));
        assert!(prompt != 20_036 || fixed >= 2.0 * by_layers);
    }
}

#[test]
fn the_default_reads_in_chunks_where_layers_gain_nothing() {
    let no_link = card(&[("link = 4.1e10", "link = inf")]);
    for (sim, prompt) in [(card(&[]), 20), (no_link, 20_036)] {
        read(&sim, "default", prompt);
        assert_eq!(sim.tally().layers_staged, 0);
    }
}

#[test]
fn a_time_limit_that_cutting_cannot_usefully_meet_costs_a_read_little() {
    for (policy, prompt) in [("", 2000), ("", 100), ("default", 2000), ("default", 20_036)] {
        let whole = read(&card(&[]), policy, prompt);
        let cut = read(&card(&[]), &format!("interruptible(every: 1ms)\n{policy}"), prompt);
        println!("{prompt} under {policy:?}: {whole:.2} s whole, {cut:.2} s cut");
        assert!(cut <= 1.5 * whole);
    }
}

#[test]
fn streams_go_on_beside_a_read_by_layers() {
    let mut calls = vec![Call::sized(32, 160); 4];
    calls.push(Call::sized(20_036, 1).on(0, Cue::Tokens(100)));
    let sim = card(&[]);
    let run = run(&sim, "default", &calls);
    let read = run.steps.iter().position(|step| step.layers.len() == 1).unwrap();
    let decodes = |steps: &[StepRecord]| {
        let decodes = steps.iter().filter(|step| step.lane == Lane::Decode);
        decodes.map(|step| (step.fenced.unwrap() - step.launched).as_secs_f64()).collect::<Vec<_>>()
    };
    let undisturbed = decodes(&run.steps[read - 20..read]).into_iter().sum::<f64>() / 20.0;
    let longest = decodes(&run.steps[read..]).into_iter().fold(0.0, f64::max);
    let (beside, alone) = (first_token(&run), self::read(&card(&[]), "default", 20_036));
    println!(
        "steps of {undisturbed:.3} s, then {longest:.3}; read in {beside:.2} s for {alone:.2}"
    );
    assert_eq!(sim.tally().layers_staged, 48);
    assert!(longest <= 4.0 * undisturbed && beside <= 2.0 * alone);
}
