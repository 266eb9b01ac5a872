//! Requests that arrive together read a shared prefix once, under every preset.

use laneway_core::{Capabilities, Rows, Tokens};
use laneway_policies::PRESETS;
use laneway_testkit::{Call, Cue, Run};

use crate::{device, first_token, ms, run};

fn caching(slots: u32) -> Capabilities {
    device(slots).shared_pages(true).hidden_buffers(3)
}

fn rows_read(run: &Run) -> u32 {
    (0..run.records.len()).flat_map(|record| run.chunks(record)).sum()
}

#[test]
fn four_equal_prompts_read_their_full_pages_once() {
    for &preset in PRESETS {
        for slots in [1, 2, 8] {
            let run = run(caching(slots), preset, &vec![Call::sized(130, 4).sharing(0, 130); 4]);
            assert_eq!(rows_read(run.assert_finished()), 128 + 4 * 2, "{preset}, {slots} slots");
        }
    }
}

#[test]
fn so_do_prompts_that_come_during_the_read_whatever_their_length_and_priority() {
    let follower = |nth: u32| {
        let call = Call::sized(2100 - 10 * nth, 4).sharing(0, 2048).on(1, Cue::Steps(nth));
        call.with(|request| request.priority(nth as i32))
    };
    let mut calls =
        vec![Call::sized(8, 100), Call::sized(2100, 4).sharing(0, 2048).on(0, Cue::Tokens(2))];
    calls.extend((1..4).map(follower));
    for &preset in PRESETS {
        let run = run(caching(8).max_rows(Rows(512)), preset, &calls);
        assert_eq!(rows_read(run.assert_finished()), 8 + 2048 + 52 + 42 + 32 + 22, "{preset}");
    }
}

#[test]
fn requests_that_may_not_share_pages_do_not_wait_for_each_other() {
    let call = || Call::sized(130, 1).sharing(0, 130);
    let calls = [
        call().with(|request| request.tenant("a")),
        call().with(|request| request.tenant("b")),
        call().with(|request| request.cache_salt("c")),
        call(),
    ];
    let run = run(caching(8), "default", &calls);
    assert_eq!((run.steps.len(), rows_read(&run)), (1, 4 * 130));
}

#[test]
fn a_short_prompt_does_not_wait_for_a_long_chunk_that_begins_like_it() {
    let wait = |shared| {
        let short = Call::sized(40, 1).sharing(0, shared).at(ms(100));
        let run = run(caching(8), "default", &[Call::sized(16_000, 1).sharing(0, 32), short]);
        assert_eq!(run.records[1].cached, Tokens(0));
        first_token(&run, 1)
    };
    assert_eq!(wait(32), wait(0));
}

#[test]
fn gather_counts_the_prompts_that_follow_and_does_not_hold_them_twice() {
    let policy = "gather(wait: 2s)\ndefault";
    let together = run(caching(8), policy, &vec![Call::sized(200, 4).sharing(0, 200); 4]);
    assert!((0..4).all(|call| first_token(together.assert_finished(), call) < ms(100)));

    // Each new request has a higher priority and so becomes the primary, but `gather` still counts
    // its wait from the oldest request's arrival.
    let rising = (0..200).map(|nth: u16| {
        let call = Call::sized(100, 4).sharing(0, 100).at(ms(500 * u64::from(nth)));
        call.with(|request| request.priority(nth.into()).timeout(ms(2400)))
    });
    run(caching(8), policy, &Vec::from_iter(rising)).assert_finished();
}
