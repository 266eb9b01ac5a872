//! Ways in which other engines' schedulers have failed their users, each cut down to a small case.
//!
//! A case whose outcome should not depend on the policy runs under every preset. Each runs on a
//! model that only attends, and on hybrid ones.

use std::time::Duration;

use laneway_core::{
    Bytes, Capabilities, Compose, Ending, Event, Lane, Lanes, Pages, Picture, Recurrence, Refusal,
    Rows, Rules, Stage, StepId, Tokens, View,
};
use laneway_policies::{PRESETS, chunk_limit, load, parse};
use laneway_sim::{Mishap, Sim};
use laneway_testkit::{Call, Consumer, Cue, Run, Trial};

use crate::request;

/// Devices with `slots` slots, and a pool of `pool` pages that each hold one position. The first
/// has no recurrent state. The others have many spare states and one, and take snapshots in them.
fn devices(slots: u32, pool: u32) -> [Capabilities; 3] {
    let device = Capabilities::new(1000, Tokens(32_768)).slots(slots).stages([Stage::new(4)]);
    let device = device.hidden_buffers(2).page_size(Tokens(1)).pages(Pages(pool));
    [device.clone(), hybrid(device.clone(), slots + 12), hybrid(device, slots + 1)]
}

fn hybrid(device: Capabilities, states: u32) -> Capabilities {
    device.recurrence(Recurrence::new(states, Bytes(1 << 20))).shared_pages(true)
}

fn run(device: Capabilities, policy: Rules, calls: impl IntoIterator<Item = Call>) -> Run {
    let run = Trial::new(Sim::new(device)).policy(policy).run(calls);
    run.assert_sound();
    run
}

fn presets() -> impl Iterator<Item = Rules> {
    PRESETS.iter().map(|name| load(name).unwrap())
}

/// Each of the [`devices`] with four slots, under each preset.
fn each(pool: u32) -> impl Iterator<Item = (Capabilities, Rules)> {
    devices(4, pool).into_iter().flat_map(|it| presets().map(move |policy| (it.clone(), policy)))
}

fn each_with_chunk(pool: u32, rows: u32) -> impl Iterator<Item = (Capabilities, Rules)> {
    each(pool).map(move |(device, preset)| (device, preset.and(chunk_limit(Tokens(rows)))))
}

fn rows_read(run: &Run, record: usize) -> u32 {
    run.chunks(record).into_iter().sum()
}

#[test]
fn a_request_that_can_never_fit_does_not_block_the_queue() {
    for (device, policy) in each(64) {
        let run = run(device, policy, [Call::sized(100, 1), Call::sized(8, 4)]);
        let Some(Ending::Refused(refusal @ Refusal::PastPool { .. })) = &run.records[0].ending
        else {
            panic!("{:?}", run.records[0].ending);
        };
        let message = refusal.to_string();
        assert!(message.contains("100 tokens") && message.contains("64 tokens"), "{message}");
        assert_eq!(run.records[0].id, None, "it must be refused at submit");
        assert!(run.records[1].is_finished());
    }
}

#[test]
fn half_read_prompts_cannot_deadlock() {
    for (device, policy) in each_with_chunk(32, 4) {
        let calls = [Call::sized(25, 2), Call::sized(19, 2).on(0, Cue::Steps(2))];
        let run = run(device, policy, calls);
        assert!(run.assert_finished().records[1].admitted >= run.records[0].ended);
    }
}

#[test]
fn a_prompt_waits_until_it_fits_whole_and_is_read_once() {
    for (device, policy) in each_with_chunk(64, 8) {
        let calls = [Call::sized(40, 20), Call::sized(40, 2).on(0, Cue::Tokens(1))];
        let run = run(device, policy, calls);
        assert!(run.assert_finished().records[1].admitted >= run.records[0].ended);
        assert_eq!((rows_read(&run, 0), rows_read(&run, 1), run.report.preemptions), (40, 40, 0));
    }
}

#[test]
fn one_shortage_has_one_victim_even_if_frees_land_late() {
    for (device, policy) in each(4) {
        // Each request has one page of 16 tokens. Only the first outgrows its page, while a late
        // fence keeps the others in flight.
        let device = device.page_size(Tokens(16)).batch_groups(2).lanes(Lanes::Parallel);
        let late =
            (2..12).map(|step| Mishap::LateFence(StepId(step), Duration::from_millis(step % 3)));
        let calls =
            [(15, 8), (8, 9), (8, 9), (8, 9)].map(|(prompt, answer)| Call::sized(prompt, answer));
        let run = Trial::new(Sim::new(device).with_mishaps(late)).policy(policy).run(calls);
        assert_eq!(run.assert_sound().assert_finished().report.preemptions, 1);
    }
}

#[test]
fn a_cold_request_starts_within_the_bound_of_cache_first_order() {
    let cached = || Call::sized(33, 1).sharing(7, 32);
    let hot = (0..3).map(|_| cached().after(0, Duration::ZERO).repeats(200));
    let calls = [cached(), Call::sized(33, 1).after(0, Duration::ZERO)].into_iter().chain(hot);
    let calls: Vec<_> = calls.collect();
    // With only one spare state, each prompt's snapshot would evict the one that the others need.
    for device in devices(1, 256).into_iter().take(2) {
        let run = run(
            device.shared_pages(true),
            parse("cached_first(at_most: 8)").unwrap(),
            calls.clone(),
        );
        let cold = &run.records[1];
        let ahead =
            run.records[2..].iter().filter(|it| it.started.is_some() && it.started < cold.started);
        assert_eq!(ahead.map(|it| it.cached).collect::<Vec<_>>(), [Tokens(32); 8]);
    }
}

#[test]
fn a_short_prompt_does_not_wait_out_a_long_one() {
    let devices = [4, 1].into_iter().flat_map(|slots| devices(slots, 32_768));
    for (device, preset) in devices.flat_map(|it| [(it.clone(), "default"), (it, "strata")]) {
        let policy = load(preset).unwrap().and(chunk_limit(Tokens(512)));
        let calls = [Call::sized(20_000, 1), Call::sized(20, 1).on(0, Cue::Steps(3))];
        let run = run(device, policy, calls);
        let short = &run.assert_finished().records[1];
        let since = run.steps.iter().filter(|step| step.fenced > Some(short.arrived));
        assert!(since.filter(|step| step.fenced <= short.first_token).count() <= 2);
        assert_eq!((rows_read(&run, 0), run.records[0].preemptions), (20_000, 0));
    }
}

#[test]
fn an_urgent_request_runs_at_the_next_step_and_an_equal_one_waits() {
    let third = |priority| Call::sized(8, 4).with(|it| it.priority(priority)).on(0, Cue::Tokens(5));
    // With no spare state, the urgent request must take one from a stream.
    let no_spare = hybrid(devices(2, 1024)[0].clone(), 2);
    for device in devices(2, 1024).into_iter().chain([no_spare]) {
        let with = |third| {
            let calls = [Call::sized(8, 200), Call::sized(8, 200), third];
            run(device.clone(), load("default").unwrap(), calls)
        };
        let run = with(third(1));
        let next = run.steps.iter().find(|step| step.launched > run.records[2].arrived).unwrap();
        assert_eq!(next.reads, [(2, Tokens(0)..Tokens(8))]);
        run.assert_finished();

        let run = with(third(0));
        assert!(run.assert_finished().records[2].admitted >= run.records[0].ended);
        assert!(run.records.iter().all(|record| record.parkings + record.preemptions == 0));
    }
}

#[test]
fn no_room_left_is_not_read_as_no_limit() {
    let by_slots = each(1024).map(|(device, preset)| (device.slots(2), preset));
    let by_states = presets().map(|preset| (hybrid(devices(4, 1024)[0].clone(), 2), preset));
    let by_rule = devices(4, 1024).map(|device| (device, parse("tenant_limit(2)").unwrap()));
    for (device, policy) in by_slots.chain(by_states).chain(by_rule) {
        let calls = [30, 40, 2].map(|answer| Call::sized(8, answer).with(|it| it.tenant("one")));
        let run = run(device, policy, calls);
        assert!(run.assert_finished().records[2].admitted >= run.records[0].ended);
    }
}

#[test]
fn streams_with_and_without_pictures_both_advance() {
    for (device, policy) in each(1024) {
        let picture = Picture::new(Tokens(2), Rows(4), [1; 32]);
        let calls = [Call::sized(8, 20).with(|it| it.picture(picture)), Call::sized(8, 20)];
        let run = run(device.picture_row(Bytes(64)), policy, calls);
        let together = run.assert_finished().steps.iter().filter(|step| step.streams.len() == 2);
        assert!(together.count() >= 18);
    }
}

#[test]
fn a_disconnect_is_noticed_while_reading() {
    for (device, policy) in each_with_chunk(16_384, 500) {
        let (sender, boundaries) = std::sync::mpsc::channel();
        let observer = move |view: &View, event: &Event<'_>| {
            if matches!(event, Event::Decided { .. }) && view.in_flight().len() == 0 {
                let states = view.states().map_or(0, |it| it.held + it.unfinished);
                sender.send((view.free_slots(), view.memory().held, states)).unwrap();
            }
        };
        let trial = Trial::new(Sim::new(device)).policy(policy).observer(observer);
        let run = trial.run([Call::sized(10_000, 1).cancel(Cue::Steps(2))]);
        // The caller cancels when it learns that the second step is done. The third is already
        // running by then, so the request ends at the third step's fence.
        assert_eq!((run.assert_sound().steps.len(), Some(run.ended)), (3, run.steps[2].fenced));
        assert_eq!(boundaries.try_iter().last(), Some((4, Pages(0), 0)));
    }
}

#[test]
fn a_chunk_ends_inside_a_picture_unless_the_model_needs_it_whole() {
    for (whole, chunks) in [(false, [6, 6]), (true, [4, 8])] {
        for (device, policy) in each_with_chunk(64, 6) {
            let call =
                Call::new(request(0, 12, 2).picture(Picture::new(Tokens(4), Rows(8), [1; 32])));
            let run = run(device.picture_row(Bytes(64)).whole_pictures(whole), policy, [call]);
            assert_eq!(run.assert_finished().chunks(0), chunks);
        }
    }
}

#[test]
fn a_stalled_caller_slows_nobody_else_and_its_tokens_stay_bounded() {
    for (device, policy) in each(4096) {
        let calls = [Call::sized(8, 2000).consumer(Consumer::Never), Call::sized(8, 300)];
        let run = Trial::new(Sim::new(device)).policy(policy).buffer(16).run(calls);
        let [stalled, other] = &run.assert_sound().records[..] else { unreachable!() };
        assert_eq!((stalled.token_times.len(), other.tokens.len()), (16, 300));
        let decodes: Vec<_> = run.steps.iter().filter(|step| step.lane == Lane::Decode).collect();
        assert!(decodes.iter().all(|step| step.streams.contains(&1)));
        assert!(decodes.windows(2).all(|pair| pair[0].fenced == Some(pair[1].launched)));
    }
}

#[test]
fn a_stalled_caller_gives_up_the_only_state() {
    for policy in presets() {
        let calls = [Call::sized(8, 2000).consumer(Consumer::Never), Call::sized(8, 300)];
        let sim = Sim::new(hybrid(devices(4, 4096)[0].clone(), 1));
        let run = Trial::new(sim).policy(policy).buffer(16).run(calls);
        let [stalled, other] = &run.assert_sound().records[..] else { unreachable!() };
        assert_eq!((stalled.preemptions, other.tokens.len()), (1, 300));
    }
}

#[test]
fn a_second_turn_reads_only_what_follows_the_first_prompt_or_its_answer() {
    for rewrites in [None, Some(Tokens(2))] {
        for (&name, policy) in PRESETS.iter().zip(presets()) {
            // These two presets take no snapshot at the end of an answer.
            let has_answer = rewrites.is_none() && !["blocking", "strata"].contains(&name);
            let cached = if has_answer { 128 } else { 96 };
            let mut next = Call::sized(20, 4).continuing(0, Duration::from_secs(1));
            next.rewrites = rewrites;
            let device = devices(4, 64)[1].clone().page_size(Tokens(16));
            let run = run(device, policy, [Call::sized(100, 40), next]);
            let prompt = run.assert_finished().records[1].prompt;
            assert_eq!(rows_read(&run, 1), prompt.0 - cached, "{name}");
        }
    }
}
