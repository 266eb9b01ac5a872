//! How prompts are cut, and what their steps borrow and upload.

use laneway_core::plan::lending::Lending;
use laneway_core::{Bytes, Capabilities, Invariant, Picture, Rows, Stage, Tokens};
use laneway_testkit::{Call, Cue, Trial};

use crate::{device, ms, rules, run, sim};

/// A device whose stages can each lend buffers for the given number of rows, at one expert slot for
/// each row.
fn lending(stages: &[u32]) -> Capabilities {
    let cache = |rows: u32| Lending::new(2 * rows, Bytes(64), Bytes(64)).kept(rows);
    let stages = stages.iter().map(|&rows| Stage::new(2).lending(cache(rows)));
    device(1).max_rows(Rows(1 << 16)).stages(stages.collect::<Vec<_>>())
}

#[track_caller]
fn chunks(device: Capabilities, policy: &str, prompt: u32) -> Vec<u32> {
    run(device, policy, &[Call::sized(prompt, 1)]).assert_finished().chunks(0)
}

#[test]
fn strata_reads_equal_chunks_unless_the_last_is_cheap() {
    assert_eq!(chunks(lending(&[30_000]), "strata", 20_036), [6912, 6912, 6212]);
    assert_eq!(chunks(lending(&[30_000]), "strata", 16_402), [8192, 8192, 18]);
    assert_eq!(chunks(device(1), "strata", 8192 + 1023), [8192, 1023]);
    assert_eq!(chunks(device(1), "strata", 8192 + 1024), [4608, 4608]);
    assert_eq!(chunks(device(1).stream_all_from(Rows(16)), "strata", 16_402), [5632, 5632, 5138]);
}

#[test]
fn auto_takes_five_chunks_where_8192_takes_eight() {
    let finer = "chunk_limit(auto: 16384)\nequal_chunks";
    assert_eq!(chunks(lending(&[13_312]), finer, 65_426), [13_312, 13_312, 13_312, 13_312, 12_178]);
    assert_eq!(chunks(lending(&[13_312]), "strata", 65_426).len(), 8);
}

#[test]
fn auto_takes_the_largest_size_that_every_stage_can_lend() {
    for (stages, expected) in [
        (&[30_000][..], 16_384),
        (&[14_335], 13_312),
        (&[30_000, 9300], 9216),
        (&[8191], 7168),
        (&[1024], 1024),
        (&[1023], 512),
        (&[100], 64),
    ] {
        assert_eq!(chunks(lending(stages), "chunk_limit(auto: 16384)", 17_000)[0], expected);
    }
}

#[test]
fn auto_tries_its_limit_first() {
    for (limit, stages, expected) in [
        (6000, &[30_000][..], 6000),
        (6000, &[6000], 6000),
        (6000, &[30_000, 5999], 5120),
        (1500, &[1499], 1024),
        (700, &[700], 700),
        (700, &[699], 512),
    ] {
        let policy = format!("chunk_limit(auto: {limit})");
        assert_eq!(chunks(lending(stages), &policy, 7000)[0], expected, "{limit} in {stages:?}");
    }
    assert_eq!(chunks(device(1), "chunk_limit(auto: 1500)", 4000), [1500, 1500, 1000]);
}

#[test]
fn a_line_can_tighten_the_limit_of_a_preset_and_not_loosen_it() {
    let first = |policy| chunks(lending(&[40_000]), policy, 32_768)[0];
    assert_eq!(first("default\nchunk_limit(32768)"), 16_384);
    assert_eq!(first("default\nchunk_limit(4096)"), 4096);
}

#[test]
fn rounding_never_passes_the_limit() {
    assert_eq!(chunks(device(1), "chunk_limit(6000)\nequal_chunks", 12_000), [6000, 6000]);
    assert_eq!(chunks(device(1), "chunk_limit(6000)\nequal_chunks(1)", 8001), [4001, 4000]);
}

#[test]
fn only_the_uncached_part_is_equalised_and_it_sizes_the_loan() {
    let calls = [
        Call::sized(4097, 1).sharing(0, 4096),
        Call::sized(24_132, 1).sharing(0, 4096).after(0, ms(1)),
    ];
    let run = run(lending(&[30_000]).shared_pages(true), "strata", &calls);
    assert_eq!(run.chunks(1), [6912, 6912, 6212]);
    assert_eq!(run.steps[1].loans, [6912]);
}

#[test]
fn a_chunk_limit_leaves_the_streams_alone() {
    let calls = vec![Call::sized(2, 20); 4];
    let run = run(device(4), "chunk_limit(2)\nmixed_batch(100)", &calls);
    assert!(run.steps.iter().any(|step| step.streams.len() == 4));
    assert!(run.steps.iter().any(|step| step.streams.len() == 3 && step.rows == Rows(5)));
}

#[test]
fn slice_layers_takes_a_chunk_through_a_layer_range_at_a_time() {
    let run = run(device(1).hidden_buffers(1), "slice_layers(3)", &[Call::sized(5000, 1)]);
    let steps: Vec<_> = run.steps.iter().map(|step| (step.rows.0, step.layers.clone())).collect();
    assert_eq!(steps, [(5000, 0..3), (5000, 3..4)]);
}

#[test]
fn interruptible_slices_by_layers_or_not_at_all() {
    let ranges = |buffers| {
        let run =
            run(device(1).hidden_buffers(buffers), "interruptible(500ms)", &[Call::sized(8000, 1)]);
        run.steps.iter().map(|step| step.layers.len()).collect::<Vec<_>>()
    };
    assert_eq!((ranges(1), ranges(0)), (vec![2, 2], vec![4]));
}

#[test]
fn the_ring_has_room_for_pictures_only_if_it_is_reserved() {
    let picture = Picture::new(Tokens(10), Rows(900), [7; 32]);
    let long = Call::sized(1000, 1).with(|request| request.picture(picture));
    let broken = |pictures: bool| {
        let policy = rules(&format!("read_beside(150ms)\nreserve_uploads(pictures: {pictures})"));
        let trial = Trial::new(sim(device(2).picture_row(Bytes(10_240)))).policy(policy);
        let run = trial.run([Call::sized(8, 50), long.clone().on(0, Cue::Tokens(2))]);
        run.corrections.iter().map(|correction| correction.invariant).collect::<Vec<_>>()
    };
    assert_eq!((broken(true), broken(false)), (vec![], vec![Invariant::UploadFitsRing]));
}
