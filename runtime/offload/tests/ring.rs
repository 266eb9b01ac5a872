//! Every walk over a small layer keeps its ring in order.

use std::num::NonZeroU32;

use laneway_core::{Capabilities, Rows, Tokens};
use laneway_offload::ring::{Demand, Move, Turn, Walk};

/// Every layer of five experts that each have 0 to 2 rows, on every ring of up to six slots.
fn layers() -> impl Iterator<Item = (Vec<Demand>, NonZeroU32)> {
    let demand = |digit: u32| Demand { rows: Rows(digit % 3), resident: digit % 6 >= 3 };
    let layer = move |code: u32| (0..5).map(|place| demand(code / 6u32.pow(place))).collect();
    let rings = (1..=6).filter_map(NonZeroU32::new);
    rings.flat_map(move |ring| (0..6u32.pow(5)).map(move |code| (layer(code), ring)))
}

fn uploads(moves: &[Move]) -> Vec<usize> {
    let expert = |it: &Move| match it {
        Move::Upload { expert, .. } => Some(*expert as usize),
        Move::Run(_) => None,
    };
    moves.iter().filter_map(expert).collect()
}

/// Makes the moves, and checks each against what the ring holds then.
fn carry_out(moves: &[Move], demands: &[Demand], size: usize) {
    let (mut ring, mut served) = (vec![None; size], vec![Rows::ZERO; demands.len()]);
    let mut to_come = uploads(moves).len();
    for next in moves {
        match next {
            Move::Upload { expert, slot } => {
                assert_eq!(ring[*slot as usize].replace(*expert), None);
                to_come -= 1;
            }
            Move::Run(window) => {
                assert!(to_come == 0 || ring.iter().all(Option::is_some), "the link idles");
                assert!(window.is_sorted_by(|one, next| one.rows >= next.rows));
                let streamed = window.iter().filter(|turn| turn.slot.is_some()).count();
                assert!(streamed == (size / 2).max(1).min(ring.iter().flatten().count()));
                for &Turn { expert, rows, slot } in window {
                    assert_eq!(slot.is_none(), demands[expert as usize].resident);
                    assert!(slot.is_none_or(|slot| ring[slot as usize].take() == Some(expert)));
                    assert!(slot.is_some() || rows > Rows::ZERO);
                    served[expert as usize] += rows;
                }
            }
        }
    }
    assert!(ring.iter().all(Option::is_none));
    assert!(served.into_iter().eq(demands.iter().map(|demand| demand.rows)));
}

#[test]
fn the_stream_all_walk_sends_every_absent_expert_in_order() {
    for (demands, ring) in layers() {
        let moves = Walk::StreamAll.moves(&demands, ring);
        carry_out(&moves, &demands, ring.get() as usize);
        assert!(uploads(&moves).into_iter().eq((0..5).filter(|&id| !demands[id].resident)));
    }
}

#[test]
fn the_routed_walk_sends_only_what_is_needed_and_the_busiest_first() {
    for (demands, ring) in layers() {
        let moves = Walk::Routed.moves(&demands, ring);
        carry_out(&moves, &demands, ring.get() as usize);
        let rows: Vec<_> = uploads(&moves).into_iter().map(|id| demands[id].rows).collect();
        assert!(rows.is_sorted_by(|one, next| one >= next) && !rows.contains(&Rows::ZERO));
    }
}

#[test]
fn everything_streams_from_the_threshold_up() {
    let capabilities = Capabilities::new(10, Tokens(4096));
    assert_eq!(Walk::of(Rows(1023), &capabilities), Walk::Routed);
    assert_eq!(Walk::of(Rows(1024), &capabilities), Walk::StreamAll);
}
