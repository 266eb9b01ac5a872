//! How a read shares the device with streams, and with other prompts.

use std::time::Duration;

use laneway_core::{Bytes, CostModel, Lane, Lanes, Picture, Rows, Tokens, Work};
use laneway_sim::Sim;
use laneway_testkit::{Call, Cue, Trial};

use crate::{device, first_token, ms, order, rules, run, sim};

/// A stream, and a prompt that arrives while it decodes and takes 0.8 s to read.
fn beside() -> [Call; 2] {
    [Call::sized(8, 200), Call::sized(8000, 1).on(0, Cue::Tokens(2))]
}

fn with_picture(call: Call) -> Call {
    call.with(|request| request.picture(Picture::new(Tokens(10), Rows(100), [7; 32])))
}

#[test]
fn read_beside_keeps_pauses_within_its_target() {
    let pause =
        |policy| run(device(2).hidden_buffers(1), policy, &beside()).records[0].longest_pause;
    assert!(pause("") > ms(800));
    assert!((ms(100)..=ms(150)).contains(&pause("read_beside(150ms)")));
    assert!((ms(35)..=ms(41)).contains(&pause("read_beside(4 steps)")));
}

#[test]
fn a_pause_that_cannot_be_met_does_not_make_the_read_crawl() {
    let run = run(device(2).hidden_buffers(1), "read_beside(1ms)", &beside());
    assert!(first_token(&run, 1) < 3 * ms(810), "{:?}", first_token(&run, 1));
}

#[test]
fn a_read_is_left_whole_when_it_is_alone_or_has_its_own_lane() {
    assert_eq!(
        run(device(2).hidden_buffers(1), "read_beside(20ms)", &[Call::sized(8000, 1)]).steps.len(),
        1
    );
    let run =
        run(device(2).hidden_buffers(1).lanes(Lanes::Parallel), "read_beside(50ms)", &beside());
    assert_eq!(run.records[1].steps, 1);
    assert!(run.records[0].longest_pause <= ms(50));
}

#[test]
fn when_not_pictures_reads_pictures_the_blocking_way() {
    let [stream, long] = beside();
    let pause = |policy, long| {
        let device = device(2).hidden_buffers(1).picture_row(Bytes(64));
        run(device, policy, &[stream.clone(), long]).records[0].longest_pause
    };
    assert!(pause("read_beside(150ms) when not pictures", long.clone()) <= ms(150));
    assert!(pause("read_beside(150ms) when not pictures", with_picture(long.clone())) > ms(800));
    assert!(pause("read_beside(150ms)", with_picture(long)) <= ms(150));
}

#[test]
fn mixed_batches_fill_the_budget_with_the_streams_in_it() {
    let run = run(device(2), "mixed_batch(budget: 501)", &beside());
    assert_eq!(run.chunks(1), [500; 16]);
    let mut reads = run.steps.iter().filter(|step| step.lane == Lane::Read).skip(1);
    assert!(reads.all(|step| step.streams == [0]));
}

#[test]
fn streams_ride_along_at_an_even_pace_within_the_tightest_pause() {
    for (policy, pause) in [("ride_along(4 steps)", 40), ("ride_along(1s)\nread_beside(30ms)", 30)]
    {
        let run = run(device(2).hidden_buffers(1), policy, &beside());
        let mut reads = run.steps.iter().filter(|step| step.lane == Lane::Read).skip(1);
        assert!(reads.all(|step| step.streams == [0]), "{policy}");
        assert!(
            (ms(pause - 3)..=ms(pause + 1)).contains(&run.records[0].longest_pause),
            "{policy}"
        );
    }
}

#[test]
fn ride_along_has_no_opinion_where_short_steps_are_dear_or_streams_have_a_lane() {
    let rides = |sim: Sim| {
        let policy = rules("ride_along(4 steps)\nread_beside(4 steps)");
        let run = Trial::new(sim).policy(policy).run(beside().to_vec());
        run.steps.iter().any(|step| step.lane == Lane::Read && !step.streams.is_empty())
    };
    assert!(rides(sim(device(2).hidden_buffers(1))));
    assert!(!rides(sim(device(2).hidden_buffers(1).lanes(Lanes::Parallel))));
    assert!(!rides(sim(device(2).hidden_buffers(1)).with_costs(Sparse)));
}

/// The costs of a mixture of experts. Each row uses another twentieth of the weights, so even a
/// short read step takes far longer than a decode step.
#[derive(Debug)]
struct Sparse;

impl CostModel for Sparse {
    fn predict(&self, work: &Work) -> Duration {
        (ms(2) * work.rows.0.min(20) + ms(1) * work.rows.0 / 40) * work.layers
    }
}

#[test]
fn decode_share_gives_the_streams_their_part_of_the_time() {
    let calls = [Call::sized(8, 500), Call::sized(8000, 1).on(0, Cue::Tokens(2))];
    for (share, expected) in [("25%", 0.25), ("75%", 0.75)] {
        let run = run(device(2), &format!("chunk_limit(500)\ndecode_share({share})"), &calls);
        let (from, to) = (run.records[1].started.unwrap(), run.records[1].first_token.unwrap());
        let during = run.steps.iter().filter(|step| (from..to).contains(&step.launched));
        let decoding = ms(10) * during.filter(|step| step.lane == Lane::Decode).count() as u32;
        let share = decoding.div_duration_f64(to - from);
        assert!((share - expected).abs() < 0.03, "{share}");
    }
}

#[test]
fn decode_share_repays_only_the_time_that_streams_have_waited() {
    // A chunk takes as long as six decode steps, so a share of 50% owes the stream six decode steps
    // after each chunk.
    let policy = "chunk_limit(500)\ndecode_share(50%)";
    let also_beside = &format!("{policy}\nread_beside(10s)");
    let reads = |lanes, policy: &str, calls: &[Call]| {
        let steps = run(device(2).lanes(lanes), policy, calls).steps.into_iter();
        steps.enumerate().filter(|(_, step)| step.lane == Lane::Read).collect::<Vec<_>>()
    };
    let later = [Call::sized(8, 50), Call::sized(1000, 1).on(0, Cue::Tokens(5))];
    for (lanes, policy) in
        [(Lanes::Shared, policy), (Lanes::Shared, also_beside), (Lanes::Parallel, policy)]
    {
        let reads = reads(lanes, policy, &later);
        assert_eq!(reads[2].0 - reads[1].0 - 1, 6, "{lanes:?}: {policy}");
    }
    let parallel = reads(Lanes::Parallel, also_beside, &later);
    assert_eq!(Some(parallel[2].1.launched), parallel[1].1.fenced);

    // `decode_share` owes a stream no decoding for the time that its own prompt took to read. So
    // the stream gets only the one decode step that follows the end of any prompt.
    let together = reads(Lanes::Shared, policy, &[Call::sized(500, 50), Call::sized(1000, 1)]);
    assert_eq!(together[1].0 - together[0].0 - 1, 1);
}

#[test]
fn a_read_gives_way_to_half_its_length_and_no_more() {
    for slots in [1, 2] {
        let first = |other: Call| {
            let calls = [Call::sized(4000, 1), other.at(ms(1))];
            let run = run(device(slots), "chunk_limit(500)\ngive_way(ratio: 2)", &calls);
            assert_eq!(run.chunks(0), [500; 8]);
            order(&run)[0]
        };
        assert_eq!(first(Call::sized(2000, 1)), 1);
        assert_eq!(first(Call::sized(2001, 1)), 0);
        assert_eq!(first(Call::sized(20, 1).with(|request| request.priority(-1))), 0);
    }
}

#[test]
fn after_its_interruptions_a_read_holds_against_all_but_the_urgent() {
    let short = |at| Call::sized(20, 1).at(ms(at));
    let urgent = short(600).with(|request| request.priority(1));
    let calls = [Call::sized(8000, 1), short(1), short(200), short(400), urgent];
    let policy = "chunk_limit(500)\npriority\nshortest_first\ngive_way(at_most: 2)";
    assert_eq!(order(&run(device(4), policy, &calls)), [1, 2, 4, 0, 3]);
}

#[test]
fn a_yield_is_honoured_only_by_the_rule() {
    let calls = [Call::sized(4000, 1).yields(Cue::Steps(1)), Call::sized(4000, 1).at(ms(1))];
    assert_eq!(order(&run(device(2), "chunk_limit(500)\nhonor_yield", &calls)), [1, 0]);
    assert_eq!(order(&run(device(2), "chunk_limit(500)", &calls)), [0, 1]);
}

#[test]
fn under_strata_a_prompt_with_pictures_neither_gives_way_nor_yields() {
    let gave_way = |long: Call| {
        let calls = [long.yields(Cue::Steps(1)), Call::sized(20, 1).at(ms(1))];
        run(device(2).picture_row(Bytes(64)), "strata", &calls).records[0].gave_way
    };
    assert_eq!(gave_way(Call::sized(30_000, 1)), 1);
    assert_eq!(gave_way(with_picture(Call::sized(30_000, 1))), 0);
}
