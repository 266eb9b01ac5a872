//! Ways in which other engines' schedulers have failed their users, each cut down to a small case.
//!
//! A case whose outcome should not depend on the policy runs under every preset.

use std::time::Duration;

use laneway_core::{
    Bytes, Capabilities, Compose, Ending, Event, Lane, Lanes, Pages, Picture, Refusal, Rows, Rules,
    Stage, StepId, Tokens, View,
};
use laneway_policies::{PRESETS, chunk_limit, load, parse};
use laneway_sim::{Mishap, Sim};
use laneway_testkit::{Call, Consumer, Cue, Run, Trial};

use crate::request;

/// A device with four slots, and a pool of `pool` pages that each hold one position.
fn device(pool: u32) -> Capabilities {
    let capabilities = Capabilities::new(1000, Tokens(32_768)).slots(4).stages([Stage::new(4)]);
    capabilities.hidden_buffers(2).page_size(Tokens(1)).pages(Pages(pool))
}

fn run(device: Capabilities, policy: Rules, calls: impl IntoIterator<Item = Call>) -> Run {
    let run = Trial::new(Sim::new(device)).policy(policy).run(calls);
    run.assert_sound();
    run
}

fn presets() -> impl Iterator<Item = Rules> {
    PRESETS.iter().map(|name| load(name).unwrap())
}

fn presets_with_chunk(rows: u32) -> impl Iterator<Item = Rules> {
    presets().map(move |preset| preset.and(chunk_limit(Tokens(rows))))
}

fn rows_read(run: &Run, record: usize) -> u32 {
    run.chunks(record).into_iter().sum()
}

#[test]
fn a_request_that_can_never_fit_does_not_block_the_queue() {
    for policy in presets() {
        let run = run(device(64), policy, [Call::sized(100, 1), Call::sized(8, 4)]);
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
    for policy in presets_with_chunk(4) {
        let calls = [Call::sized(25, 2), Call::sized(19, 2).on(0, Cue::Steps(2))];
        let run = run(device(32), policy, calls);
        assert!(run.assert_finished().records[1].admitted >= run.records[0].ended);
    }
}

#[test]
fn a_prompt_waits_until_it_fits_whole_and_is_read_once() {
    for policy in presets_with_chunk(8) {
        let calls = [Call::sized(40, 20), Call::sized(40, 2).on(0, Cue::Tokens(1))];
        let run = run(device(64), policy, calls);
        assert!(run.assert_finished().records[1].admitted >= run.records[0].ended);
        assert_eq!((rows_read(&run, 0), rows_read(&run, 1), run.report.preemptions), (40, 40, 0));
    }
}

#[test]
fn one_shortage_has_one_victim_even_if_frees_land_late() {
    for policy in presets() {
        // Each request has one page of 16 tokens. Only the first outgrows its page, while a late
        // fence keeps the others in flight.
        let device = device(4).page_size(Tokens(16)).batch_groups(2).lanes(Lanes::Parallel);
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
    let device = device(256).slots(1).shared_pages(true);
    let run = run(device, parse("cached_first(at_most: 8)").unwrap(), calls);
    let cold = &run.records[1];
    let ahead =
        run.records[2..].iter().filter(|it| it.started.is_some() && it.started < cold.started);
    assert_eq!(ahead.map(|it| it.cached).collect::<Vec<_>>(), [Tokens(32); 8]);
}

#[test]
fn a_short_prompt_does_not_wait_out_a_long_one() {
    for (preset, slots) in [("default", 4), ("default", 1), ("strata", 4), ("strata", 1)] {
        let policy = load(preset).unwrap().and(chunk_limit(Tokens(512)));
        let calls = [Call::sized(20_000, 1), Call::sized(20, 1).on(0, Cue::Steps(3))];
        let run = run(device(32_768).slots(slots), policy, calls);
        let short = &run.assert_finished().records[1];
        let since = run.steps.iter().filter(|step| step.fenced > Some(short.arrived));
        assert!(since.filter(|step| step.fenced <= short.first_token).count() <= 2);
        assert_eq!((rows_read(&run, 0), run.records[0].preemptions), (20_000, 0));
    }
}

#[test]
fn an_urgent_request_runs_at_the_next_step_and_an_equal_one_waits() {
    let third = |priority| Call::sized(8, 4).with(|it| it.priority(priority)).on(0, Cue::Tokens(5));
    let with = |third| {
        let calls = [Call::sized(8, 200), Call::sized(8, 200), third];
        run(device(1024).slots(2), load("default").unwrap(), calls)
    };
    let run = with(third(1));
    let next = run.steps.iter().find(|step| step.launched > run.records[2].arrived).unwrap();
    assert_eq!(next.reads, [(2, Tokens(0)..Tokens(8))]);
    run.assert_finished();

    let run = with(third(0));
    assert!(run.assert_finished().records[2].admitted >= run.records[0].ended);
    assert!(run.records.iter().all(|record| record.parkings + record.preemptions == 0));
}

#[test]
fn no_room_left_is_not_read_as_no_limit() {
    let by_rule = (4, parse("tenant_limit(2)").unwrap());
    for (slots, policy) in presets().map(|preset| (2, preset)).chain([by_rule]) {
        let calls = [30, 40, 2].map(|answer| Call::sized(8, answer).with(|it| it.tenant("one")));
        let run = run(device(1024).slots(slots), policy, calls);
        assert!(run.assert_finished().records[2].admitted >= run.records[0].ended);
    }
}

#[test]
fn streams_with_and_without_pictures_both_advance() {
    for policy in presets() {
        let picture = Picture::new(Tokens(2), Rows(4), [1; 32]);
        let calls = [Call::sized(8, 20).with(|it| it.picture(picture)), Call::sized(8, 20)];
        let run = run(device(1024).picture_row(Bytes(64)), policy, calls);
        let together = run.assert_finished().steps.iter().filter(|step| step.streams.len() == 2);
        assert!(together.count() >= 18);
    }
}

#[test]
fn a_disconnect_is_noticed_while_reading() {
    for policy in presets_with_chunk(500) {
        let (sender, boundaries) = std::sync::mpsc::channel();
        let observer = move |view: &View, event: &Event<'_>| {
            if matches!(event, Event::Decided { .. }) && view.in_flight().len() == 0 {
                sender.send((view.free_slots(), view.memory().held)).unwrap();
            }
        };
        let trial = Trial::new(Sim::new(device(16_384))).policy(policy).observer(observer);
        let run = trial.run([Call::sized(10_000, 1).cancel(Cue::Steps(2))]);
        // The caller cancels when it learns that the second step is done. The third is already
        // running by then, so the request ends at the third step's fence.
        assert_eq!((run.assert_sound().steps.len(), Some(run.ended)), (3, run.steps[2].fenced));
        assert_eq!(boundaries.try_iter().last(), Some((4, Pages(0))));
    }
}

#[test]
fn a_chunk_ends_inside_a_picture_unless_the_model_needs_it_whole() {
    for (whole, chunks) in [(false, [6, 6]), (true, [4, 8])] {
        for policy in presets_with_chunk(6) {
            let call =
                Call::new(request(0, 12, 2).picture(Picture::new(Tokens(4), Rows(8), [1; 32])));
            let run = run(device(64).picture_row(Bytes(64)).whole_pictures(whole), policy, [call]);
            assert_eq!(run.assert_finished().chunks(0), chunks);
        }
    }
}

#[test]
fn a_stalled_caller_slows_nobody_else_and_its_tokens_stay_bounded() {
    for policy in presets() {
        let calls = [Call::sized(8, 2000).consumer(Consumer::Never), Call::sized(8, 300)];
        let run = Trial::new(Sim::new(device(4096))).policy(policy).buffer(16).run(calls);
        let [stalled, other] = &run.assert_sound().records[..] else { unreachable!() };
        assert_eq!((stalled.token_times.len(), other.tokens.len()), (16, 300));
        let decodes: Vec<_> = run.steps.iter().filter(|step| step.lane == Lane::Decode).collect();
        assert!(decodes.iter().all(|step| step.streams.contains(&1)));
        assert!(decodes.windows(2).all(|pair| pair[0].fenced == Some(pair[1].launched)));
    }
}
