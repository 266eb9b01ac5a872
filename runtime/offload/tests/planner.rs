//! Under each `Schedule`, the planner uploads the experts that a step needs, and no others.

use std::ops::Range;

use laneway_core::Lane::{self, Decode, Read};
use laneway_core::plan::lending::Lending;
use laneway_core::{Bytes, Rows};
use laneway_offload::{CacheState, Layout, Move, Planner, Schedule, StageStep};

const THRESHOLD: u32 = 100;

/// An empty cache of `slots` slots for two layers of five experts, with rings of four slots.
fn cache(lane: Lane, slots: u32) -> (CacheState, Planner) {
    let layout = Layout::new(Lending::new(slots, Bytes(10), Bytes(0)).experts(2, 5), 4, 4);
    let state = CacheState::new(layout, Rows(THRESHOLD), vec![Bytes(10); 2], 1.0);
    (state, Planner::new(lane, layout))
}

fn step(rows: u32, layers: Range<u32>) -> StageStep {
    StageStep { rows: Rows(rows), layers, loan: None, staging: None }
}

/// The layer, the expert and the slot of each upload.
fn uploads(moves: &[Move]) -> Vec<(u32, u32, u32)> {
    let upload = |it: &Move| match *it {
        Move::Upload { layer, placed } => Some((layer, placed.expert, placed.slot)),
        _ => None,
    };
    moves.iter().filter_map(upload).collect()
}

/// The ids of the experts in each `Move::Run`.
fn windows(moves: &[Move]) -> Vec<Vec<u32>> {
    let window = |it: &Move| match it {
        Move::Run { window, .. } => Some(window.iter().map(|placed| placed.expert).collect()),
        _ => None,
    };
    moves.iter().filter_map(window).collect()
}

#[test]
fn only_reads_stream_everything_and_only_from_the_threshold_up() {
    for (lane, rows, schedule) in [
        (Read, THRESHOLD - 1, Schedule::Routed),
        (Read, THRESHOLD, Schedule::StreamAll),
        (Decode, THRESHOLD, Schedule::Routed),
    ] {
        let (mut state, mut planner) = cache(lane, 0);
        planner.begin(&mut state, &step(rows, 0..2));
        assert_eq!(planner.schedule(), schedule);
    }
}

#[test]
fn a_routed_layer_uploads_only_the_experts_with_rows_and_the_busiest_first() {
    let (mut state, mut planner) = cache(Read, 0);
    planner.begin(&mut state, &step(9, 0..1));
    assert_eq!(planner.layer(&mut state, 0), None);
    let moves = planner.routed_layer(&mut state, 0, &[1, 0, 5, 0, 3]);
    assert_eq!(uploads(&moves), [(0, 2, 0), (0, 4, 1), (0, 0, 2)]);
    assert_eq!(windows(&moves), [vec![2, 4], vec![0]]);
}

#[test]
fn a_tall_read_streams_across_layers_and_admits_nothing() {
    let (mut state, mut planner) = cache(Read, 3);
    let ahead = planner.begin(&mut state, &step(THRESHOLD, 0..2));
    assert_eq!(uploads(&ahead), [(0, 0, 3), (0, 1, 4), (0, 2, 5), (0, 3, 6)]);
    let first = planner.layer(&mut state, 0).unwrap();
    assert_eq!(uploads(&first), [(0, 4, 3), (1, 0, 4), (1, 1, 5), (1, 2, 6), (1, 3, 3)]);
    assert_eq!(windows(&first), [vec![0, 1], vec![2, 3], vec![4]]);
    let second = planner.layer(&mut state, 1).unwrap();
    assert_eq!(windows(&second), [vec![0], vec![1, 2], vec![3, 4]]);
    planner.end(&mut state, &[20; 10]);
    assert_eq!((state.report().read_uploads, state.refill().len()), (10, 3));
}

#[test]
fn a_step_through_dense_layers_alone_moves_no_expert() {
    for (rows, next) in [(1, 0), (THRESHOLD, 1), (THRESHOLD, 2)] {
        let (mut state, mut planner) = cache(Read, 3);
        assert_eq!(planner.begin(&mut state, &step(rows, next..next)), []);
        planner.end(&mut state, &[0; 10]);
        assert_eq!(state.report().uploaded, Bytes::ZERO);
    }
}

#[test]
fn the_host_takes_its_share_after_the_device_has_been_given_its_own() {
    let (mut state, mut planner) = cache(Decode, 0);
    planner.share_with_host(1.0);
    planner.begin(&mut state, &step(10, 0..1));
    let moves = planner.routed_layer(&mut state, 0, &[4, 1, 0, 2, 3]);
    assert_eq!(windows(&moves), [vec![0, 4]]);
    assert_eq!(moves.last(), Some(&Move::RunOnHost { layer: 0, experts: vec![1, 3], uploads: 2 }));
    assert_eq!((state.report().decode_uploads, state.report().hosted), (2, 2));
}

#[test]
fn a_hit_stays_a_hit_when_a_later_layer_of_the_step_evicts_the_expert() {
    let (mut state, mut planner) = cache(Decode, 5);
    let tallies = [1, 1, 1, 1, 1, 1, 0, 0, 0, 0];
    // The first step fills the cache with layer 0. In the last, layer 1's expert has become hot
    // enough to take one of those slots.
    for layers in [0..1, 1..2, 0..2] {
        planner.begin(&mut state, &step(5, layers.clone()));
        for layer in layers {
            if planner.layer(&mut state, layer).is_none() {
                planner.routed_layer(&mut state, layer, &tallies);
            }
        }
        planner.end(&mut state, &tallies);
    }
    assert_eq!((state.report().hits, state.report().misses), (5, 7));
    planner.begin(&mut state, &step(5, 0..1));
    assert_eq!(planner.layer(&mut state, 0), None, "an expert of layer 0 was evicted");
}
