//! Each built-in rule does its job on the simulated back end, and equivalent ways of writing a
//! policy give the same run.

mod admitting;
mod agents;
mod batching;
mod chunks;
mod expressions;
mod laws;
mod long_queues;
mod opinions;
mod ordering;
mod prefixes;
mod presets;
mod promises;
mod sharing;
mod snapshots;
mod streaming;
mod waiting;

use std::time::Duration;

use laneway_core::{Capabilities, LinearCosts, Pages, Rules, Stage, Tokens};
use laneway_sim::Sim;
use laneway_testkit::{Call, Run, Trial};

/// A device with four layers, shared lanes, and plenty of slots and pages.
fn device(slots: u32) -> Capabilities {
    Capabilities::new(1000, Tokens(1 << 17)).slots(slots).stages([Stage::new(4)])
}

/// A device whose pool holds `tokens`.
fn tight(slots: u32, tokens: u32) -> Capabilities {
    device(slots).pages(Pages(tokens / 16))
}

/// A step through four layers takes 10 ms, and 0.1 ms more for each row.
fn sim(device: Capabilities) -> Sim {
    let costs = LinearCosts::default().layer(2.5e-3).row(2.5e-5);
    Sim::new(device).with_costs(costs).spot_checked()
}

#[track_caller]
fn rules(text: &str) -> Rules {
    match text {
        "" => Rules::default(),
        _ => laneway_policies::parse(text).unwrap(),
    }
}

/// Runs `calls` under the policy in `text`, which the guard must not have to correct.
#[track_caller]
fn run(device: Capabilities, text: &str, calls: &[Call]) -> Run {
    let run = Trial::new(sim(device)).policy(rules(text)).run(calls.to_vec());
    run.assert_sound();
    run
}

/// The calls in the order of their first tokens.
fn order(run: &Run) -> Vec<usize> {
    let mut order: Vec<_> = (0..run.records.len()).collect();
    order.sort_by_key(|&call| run.records[call].first_token.unwrap());
    order
}

fn first_token(run: &Run, call: usize) -> Duration {
    run.records[call].first_token_time().unwrap()
}

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}
