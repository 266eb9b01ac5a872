//! The rules and presets take snapshots of recurrent state where later requests need them.

use laneway_core::{Bytes, Capabilities, Compose, Recurrence, Request, Tokens};
use laneway_policies::conditions::is_recurrent;
use laneway_policies::{PRESETS, no_snapshots};
use laneway_testkit::{Call, Trial};

use crate::{ms, run, sim, tight};

const PAGE: u32 = 16;

fn hybrid(slots: u32, states: u32) -> Capabilities {
    let device = tight(slots, 1 << 14).shared_pages(true).hidden_buffers(2);
    device.recurrence(Recurrence::new(states, Bytes(1 << 20)))
}

/// A prompt of `length` ids, of which the first `shared` are their positions and the rest `own`.
fn branch(shared: u32, own: u32, length: u32) -> Call {
    let ids = (0..length).map(|at| if at < shared { at } else { own });
    Call::new(Request::new(Vec::from_iter(ids)).max_tokens(Tokens(40)))
}

fn cached(device: Capabilities, policy: &str, calls: &[Call]) -> Vec<u32> {
    run(device, policy, calls).records.iter().map(|record| record.cached.0).collect()
}

#[test]
fn under_every_preset_a_second_turn_reads_only_what_follows_the_first_prompt() {
    // Qwen3.5's template ends a prompt with two or four tokens that its history leaves out.
    for policy in PRESETS.iter().chain(&[""]) {
        for (prompt, opening) in (160..160 + PAGE).flat_map(|prompt| [(prompt, 2), (prompt, 4)]) {
            let shared = prompt - opening;
            let turns = [branch(shared, 900, prompt), branch(shared, 901, 300).after(0, ms(5))];
            let found = cached(hybrid(1, 4), policy, &turns);
            assert_eq!(found, [0, shared / PAGE * PAGE], "{policy}: {prompt} less {opening}");
        }
    }
}

#[test]
fn an_answer_that_comes_back_unchanged_is_not_read_again_if_a_rule_says_so() {
    let turns = [Call::sized(100, 70), Call::sized(30, 1).continuing(0, ms(5))];
    let found = |policy| cached(hybrid(1, 4), policy, &turns)[1];
    assert_eq!(["default", "fair", "sliced", "snapshot_at(answer: true)"].map(found), [160; 4]);
    assert_eq!(["", "default\nsnapshot_at(answer: false)"].map(found), [96; 2]);
    assert_eq!(found("default\nno_snapshots"), 0);
}

#[test]
fn under_every_preset_choices_and_shared_prefixes_are_read_once() {
    for policy in PRESETS.iter().chain(&[""]) {
        let choices = [(); 4].map(|()| branch(900, 0, 900));
        assert_eq!(cached(hybrid(4, 5), policy, &choices), [0, 896, 896, 896], "{policy}");
        let questions = [900, 901, 902, 903].map(|own| branch(700, own, 800));
        assert_eq!(cached(hybrid(4, 5), policy, &questions), [0, 688, 688, 688], "{policy}");
    }
}

#[test]
fn a_system_prompt_is_read_twice_unless_an_interval_ends_with_it() {
    let calls = [0, 1, 2].map(|nth| branch(220, 900 + nth, 400).at(ms(5000) * nth));
    let found = |policy| cached(hybrid(1, 16), policy, &calls);
    assert_eq!(found("default"), [0, 0, 208]);
    assert_eq!(found("snapshot_at(branch: false)"), [0, 0, 0]);
    assert_eq!(found("snapshot_every(100)"), [0, 208, 208]);
    assert_eq!(found("snapshot_every(128)"), [0, 128, 208]);
}

#[test]
fn an_agents_snapshots_outlast_other_callers_only_with_the_rule() {
    let later = (1..6).map(|turn| Call::sized(30, 10).continuing(turn - 1, ms(1000)));
    let turns = [Call::sized(200, 10)].into_iter().chain(later).map(|call| call.calling("run"));
    let calls = Vec::from_iter(turns.chain([Call::sized(40, 1).repeats(600)]));
    let read = |policy| {
        let run = run(hybrid(2, 8), policy, &calls);
        Vec::from_iter(run.records[1..6].iter().map(|turn| (turn.prompt - turn.cached).0))
    };
    assert!(read("default").iter().all(|&tokens| tokens <= 30 + PAGE));
    assert!(read("snapshot_at(answer: true)").iter().all(|&tokens| tokens > 200));
}

#[test]
fn conditions_see_the_states() {
    let calls = [branch(0, 900, 44), branch(0, 901, 44).after(0, ms(5))];
    let taken = |policy: &str| run(hybrid(2, 8), policy, &calls).report.states.unwrap().taken;
    assert_eq!(taken("no_snapshots when not recurrent"), 2);
    assert_eq!(taken("no_snapshots when snapshots == 1 and free_states == 7"), 1);
    let trial = Trial::new(sim(hybrid(2, 8))).policy(no_snapshots().when(is_recurrent()));
    assert_eq!(trial.run(calls).report.states.unwrap().taken, 0);
}
