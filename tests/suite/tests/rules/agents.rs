//! Rules see tool calls, and an agent's pages are kept while its tool runs.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use futures::{StreamExt, join};
use laneway_core::{
    Capabilities, Event, ReplyFormat, Request, Settings, TokenId, Tokens, ToolReader, View,
};
use laneway_engine::Engine;
use laneway_testkit::{Call, Cue, Run, Trial};

use crate::{ms, rules, run, sim, tight};

const PAGE: u32 = 16;

fn cache(slots: u32, tokens: u32) -> Capabilities {
    tight(slots, tokens).shared_pages(true)
}

/// The turns of an agent that names no conversation. Each calls `tool`, which takes a second.
fn turns(count: usize, tool: &str) -> Vec<Call> {
    let later = (1..count).map(|turn| Call::sized(30, 10).continuing(turn - 1, ms(1000)));
    [Call::sized(200, 10)].into_iter().chain(later).map(|call| call.calling(tool)).collect()
}

/// A caller that goes through more than a pool of 2,048 tokens every second.
fn pressure() -> Call {
    Call::sized(400, 1).repeats(1000)
}

/// How many tokens each later one of ten turns reads, beside another caller.
fn read_by_turns(policy: &str, tool: &str) -> Vec<u32> {
    let run = run(cache(2, 2048), policy, &[turns(10, tool), vec![pressure()]].concat());
    run.records[1..10].iter().map(|turn| (turn.prompt - turn.cached).0).collect()
}

fn keeps_pages(policy: &str, tool: &str) -> bool {
    let read = read_by_turns(policy, tool);
    let kept = read.iter().all(|&tokens| tokens <= 30 + PAGE);
    assert!(kept || read.iter().all(|&tokens| tokens > 200), "{policy}: {read:?}");
    kept
}

/// Runs `calls`. Also returns how many pages the pins listed after each request had ended.
fn pins(device: Capabilities, policy: &str, calls: &[Call]) -> (Run, Vec<usize>) {
    let listed = Arc::new(Mutex::new(Vec::new()));
    let seen = listed.clone();
    let observer = move |view: &View, event: &Event<'_>| {
        if let Event::Ended { .. } = event {
            seen.lock().unwrap().push(view.retained().count());
        }
    };
    let run = Trial::new(sim(device)).policy(rules(policy)).observer(observer).run(calls.to_vec());
    run.assert_sound();
    (run, listed.lock().unwrap().clone())
}

fn of_ids(prompt: impl IntoIterator<Item = TokenId>) -> Call {
    Call::new(Request::new(Vec::from_iter(prompt)).max_tokens(Tokens(40)))
}

#[test]
fn under_cache_pressure_a_ten_turn_loop_keeps_its_pages_only_with_the_rule() {
    let preset = include_str!("../../../../policies/presets/default.lane");
    let without = preset.replace("retain_for_tool(2min)", "");
    assert!(keeps_pages("default", "search") && keeps_pages("fair", "search"));
    assert!(!keeps_pages(&without, "search"));
    assert!(!keeps_pages("retain_for_tool(10ms)", "search"), "the pin outlasted its time");
}

#[test]
fn a_condition_sees_which_tool_is_called() {
    let only_searches = r#"retain_for_tool(2s) when tool == "search""#;
    assert!(keeps_pages(only_searches, "search") && !keeps_pages(only_searches, "run"));
}

#[test]
fn plain_retain_still_needs_a_conversation() {
    assert!(!keeps_pages("retain(2s)", "search"));
    let named = Call::sized(64, 1).with(|request| request.conversation("talk"));
    let pinned = |call| pins(cache(1, 2048), "retain(2s) when calls_tool", &[call]).1;
    assert_eq!([pinned(named.clone().calling("run")), pinned(named)], [[4], [0]]);
}

#[test]
fn each_turn_takes_the_place_of_the_pin_before_and_the_last_leaves_none() {
    let mut calls = turns(100, "run");
    calls.push(Call::sized(30, 10).continuing(99, ms(1000)));
    let (run, listed) = pins(cache(1, 1 << 16), "default", &calls);
    let own = run.records[..100].iter().map(|turn| ((turn.prompt.0 + 9) / PAGE) as usize);
    assert_eq!(listed, Vec::from_iter(own.chain([0])));
}

#[test]
fn a_next_turn_is_known_though_its_history_rewrites_the_answer() {
    // The second prompt drops the first's last four tokens, which open the answer, and the answer.
    let calls = [of_ids(0..162).calling("run"), of_ids((0..158).chain(500..600)).after(0, ms(5))];
    assert_eq!(pins(cache(1, 2048), "default", &calls).1, [12, 0]);
}

#[test]
fn neither_a_shared_system_prompt_nor_another_tenant_ends_a_pin() {
    let agent = of_ids(0..175).calling("run");
    let stranger = of_ids(0..300).with(|request| request.tenant("other"));
    let calls = [agent, of_ids((0..150).chain(500..600)).after(0, ms(5)), stranger.after(1, ms(5))];
    let shared = Arc::new(Mutex::new(Vec::new()));
    let seen = shared.clone();
    let observer = move |view: &View, event: &Event<'_>| {
        if let Event::Admitted(job) = event {
            seen.lock().unwrap().push((job.cached.0, view.retained().count()));
        }
    };
    let trial = Trial::new(sim(cache(1, 2048))).settings(Settings::default().share_cache(true));
    trial.policy(rules("default")).observer(observer).run(calls).assert_sound();
    assert_eq!(*shared.lock().unwrap(), [(0, 0), (144, 13), (160, 13)]);
}

#[test]
fn agents_pay_once_for_the_system_prompt_that_they_share() {
    let agent =
        |nth: u32| Call::sized(512 + 32, 1).sharing(0, 512).calling("run").at(ms(200) * nth);
    let (_, listed) = pins(cache(1, 2048), "default", &Vec::from_iter((0..20).map(agent)));
    // Half of the pool is 64 pages: the 32 that are shared, and two each for 16 agents.
    assert_eq!((listed[15], listed[19]), (16 * 34, 16 * 34));
}

#[test]
fn a_pin_neither_delays_nor_displaces_a_live_request() {
    // The last prompt fits only if it gets the agent's pages, or evicts the stream.
    let urgent = Call::sized(700, 1).with(|request| request.priority(1));
    for last in [Call::sized(700, 1), urgent] {
        let stream = Call::sized(100, 100).after(0, ms(1));
        let calls = [Call::sized(500, 1).calling("run"), stream, last.on(1, Cue::Tokens(3))];
        let (run, listed) = pins(cache(4, 1024), "default", &calls);
        assert_eq!(listed, [31, 0, 0]);
        assert_eq!(run.records[2].admitted, Some(run.records[2].arrived));
        assert_eq!(run.assert_finished().records[1].preemptions, 0);
    }
    let calls = [Call::sized(500, 1).calling("run"), Call::sized(100, 900).after(0, ms(1))];
    assert_eq!(pins(cache(4, 1024), "default", &calls).0.records[1].preemptions, 0);
}

#[test]
fn pages_kept_for_a_tool_count_as_cached_so_an_idle_engine_looks_idle() {
    let memory =
        run(cache(1, 1024), "default", &[Call::sized(500, 1).calling("run")]).report.memory;
    assert_eq!([memory.held, memory.cached, memory.for_tools].map(|pages| pages.0), [0, 31, 31]);
}

/// Names the tool after the answer's length, and panics on an answer of three tokens.
struct Counter;

impl ToolReader for Counter {
    fn tool_called(&self, answer: &[TokenId]) -> Option<Arc<str>> {
        assert_ne!(answer.len(), 3, "a planted panic");
        Some(format!("after {}", answer.len()).into())
    }
}

#[test]
fn the_reader_sees_each_finished_or_stopped_answer_and_its_panic_harms_nobody() {
    let (sim, tools) = (sim(cache(4, 1024)), Arc::new(Mutex::new(BTreeSet::new())));
    let seen = tools.clone();
    let observer = move |_: &View, event: &Event<'_>| {
        if let Event::Ended { job, .. } = event {
            let tool = job.tool.as_deref().map(|tool| tool == format!("after {}", job.generated.0));
            seen.lock().unwrap().insert((job.id.0, tool));
        }
    };
    let builder = Engine::builder(sim.clone()).policy(rules("default")).observer(observer);
    let (engine, driver) = builder.build().unwrap();
    let callers = async move {
        let request = Request::new([1; 40]).reply_format(ReplyFormat::new(Counter));
        let submit = |most| engine.submit(request.clone().max_tokens(Tokens(most))).unwrap();
        assert_eq!(submit(5).await.unwrap().count().await, 5);
        assert_eq!(
            submit(3).await.unwrap().filter(|it| std::future::ready(it.is_ok())).count().await,
            3
        );
        submit(900).await.unwrap().stop();
        drop(submit(900).await.unwrap());
    };
    sim.block_on(async { join!(callers, driver) }).unwrap();
    let expected = [(0, Some(true)), (1, None), (2, Some(true)), (3, None)];
    assert_eq!(*tools.lock().unwrap(), expected.into());
}
