//! Each example does its job on the simulated back end, and is safe on generated workloads.

#![allow(dead_code, reason = "the examples' `main`s are not called")]

#[path = "../custom_policy.rs"]
mod custom_policy;
#[path = "../feedback_queue.rs"]
mod feedback_queue;
#[path = "../slack_chunks.rs"]
mod slack_chunks;
#[path = "../vtc.rs"]
mod vtc;

use std::time::Duration;

use laneway::{Capabilities, LinearCosts, Rules, Tokens, policies};
use laneway_testkit::sim::Sim;
use laneway_testkit::{Call, Check, Cue, Run, Trial};

/// Runs `calls` on a simulated device whose steps take 10 ms, plus 0.1 ms for each row.
fn run(slots: u32, policy: Rules, calls: &[Call]) -> Run {
    let costs = LinearCosts::default().layer(1e-2).row(1e-4);
    let sim = Sim::new(Capabilities::new(1000, Tokens(1 << 16)).slots(slots)).with_costs(costs);
    let run = Trial::new(sim.spot_checked()).policy(policy).run(calls.to_vec());
    run.assert_sound().assert_finished();
    run
}

fn preset(name: &str) -> Rules {
    policies::load(name).unwrap()
}

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

#[test]
fn every_example_passes_the_check() {
    for policy in [custom_policy::policy, vtc::policy, feedback_queue::policy, slack_chunks::policy]
    {
        Check::new(policy).cases(64).run().unwrap_or_else(|error| panic!("{error}"));
    }
}

#[test]
fn keep_free_leaves_background_work_all_slots_but_one() {
    let calls = vec![Call::sized(8, 20).with(|request| request.priority(-1)); 4];
    let widest = |policy| run(3, policy, &calls).steps.iter().map(|it| it.streams.len()).max();
    assert_eq!((widest(preset("default")), widest(custom_policy::policy())), (Some(3), Some(2)));
}

#[test]
fn vtc_serves_backlogged_tenants_equally_from_when_the_second_comes() {
    let of = |tenant, prompt| Call::sized(prompt, 10).with(|request| request.tenant(tenant));
    let calls = [vec![of("a", 280); 40], vec![of("b", 80).after(9, ms(1)); 60]].concat();
    // Counts the tokens that each tenant is served in the four seconds after `b` arrives. An
    // answer's tokens count double.
    let served = |policy| {
        let run = run(1, policy, &calls);
        let window = Some(run.records[40].arrived)..Some(run.records[40].arrived + ms(4000));
        [&run.records[..40], &run.records[40..]].map(|records| {
            let admitted = records.iter().filter(|record| window.contains(&record.admitted));
            admitted.map(|record| record.prompt.0 + 2 * 10).sum::<u32>()
        })
    };
    let [a, b] = served(vtc::policy());
    assert!(a > 2000 && a.abs_diff(b) <= 2 * 300, "{a} and {b}");
    let [a, b] = served(preset("blocking"));
    assert!(a > 10 * b, "{a} and {b}");
}

#[test]
fn the_feedback_queue_parks_a_long_answer_for_a_short_request() {
    let calls = [Call::sized(8, 200), Call::sized(8, 3).on(0, Cue::Tokens(50))];
    let took = |run: &Run| run.records[1].ended.unwrap() - run.records[1].arrived;
    let fed_back = run(1, feedback_queue::policy(), &calls);
    assert!(took(&fed_back) < ms(50) && took(&run(1, preset("blocking"), &calls)) > ms(1000));
    assert_eq!((fed_back.records[0].parkings, fed_back.records[0].preemptions), (1, 0));
}

#[test]
fn a_long_prompt_skips_the_top_levels_and_is_promoted_when_it_starves() {
    let short = Call::sized(8, 1).repeats(1000);
    let calls = [Call::sized(4000, 1), Call::sized(8, 1)];
    assert_eq!(run(1, feedback_queue::policy(), &calls).steps[0].reads[0].0, 1);

    let short = short.with(|request| request.max_tokens(Tokens(3)));
    let calls = [short.clone(), short.clone(), short, Call::sized(4000, 1)];
    let long = &run(1, feedback_queue::policy(), &calls).records[3];
    let wait = long.started.unwrap() - long.arrived;
    assert!((ms(5000)..ms(5200)).contains(&wait), "{wait:?}");
}

#[test]
fn slack_buys_large_chunks_and_no_token_is_late() {
    let calls = [Call::sized(8, 100), Call::sized(8000, 1).on(0, Cue::Tokens(10))];
    let is_on_time = |run: &Run| {
        let times = &run.records[0].token_times;
        (0..).zip(times).all(|(nth, &time)| time <= times[0] + ms(50) * nth)
    };
    let slack = run(2, slack_chunks::policy(), &calls);
    // Among fixed chunk sizes that are multiples of 64, 384 is the largest at which no token of the
    // stream is late.
    let fixed = run(2, policies::mixed_batch(Tokens(385)).into(), &calls);
    assert!(is_on_time(&slack) && is_on_time(&fixed));
    assert!(!is_on_time(&run(2, preset("blocking"), &calls)));
    assert!(slack.chunks(1)[0] > 4000 && slack.chunks(1)[2] < 500, "{:?}", slack.chunks(1));
    assert!(slack.records[1].first_token < fixed.records[1].first_token);
}
