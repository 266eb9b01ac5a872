//! Tiles that must be encoded before their rows are read.

use super::rig::*;
use super::rules::*;
use crate::*;

/// A device with an encoder, which turns a tile into four rows in four parts of 2 ms each.
fn seeing(pool: u32, hidden_buffers: u32) -> Capabilities {
    let encoder =
        Encoder::even(Rows(4), Bytes(1 << 20), 4, 2).hidden_buffers(hidden_buffers).cached_tiles(1);
    device(pool).picture_row(Bytes(8)).encoder(encoder)
}

/// A prompt with tiles, each given as its position and its content.
fn pictured(prompt: usize, tiles: &[(u32, u8)]) -> Request {
    let tile = |&(at, content): &(u32, u8)| Picture::new(Tokens(at), Rows(4), [content; 32]);
    tiles.iter().map(tile).fold(ask(prompt, 1), Request::picture)
}

#[test]
fn a_tile_is_encoded_just_before_the_chunk_that_reaches_it() {
    let mut rig = Rig::new(seeing(64, 1), chunks(8));
    let expected = "encode[0..4] 0#0, read 0:0..8, read 0:8..16, encode[0..4] 0#1, read 0:16..20";
    assert_eq!(rig.submit([pictured(20, &[(6, 1), (16, 2)])]).drain().steps(), expected);
}

#[test]
fn a_limit_in_rows_or_in_time_slices_a_tile_that_has_a_hidden_buffer() {
    let steps = |hidden_buffers, policy| {
        let mut rig = Rig::new(seeing(64, hidden_buffers), policy);
        rig.submit([pictured(4, &[(0, 1)])]).drain().only(&["encode"])
    };
    assert_eq!(steps(1, chunks(5)), "encode[0..2] 0#0, encode[2..4] 0#0");
    assert_eq!(steps(1, slices(6)), "encode[0..3] 0#0, encode[3..4] 0#0");
    assert_eq!(steps(1, slices(1)).matches("encode").count(), 4);
    assert_eq!(steps(0, slices(6)), "encode[0..4] 0#0");
}

#[test]
fn streams_wait_for_one_part_of_an_encoder_that_has_never_been_timed() {
    let mut rig = Rig::new(seeing(64, 1), slices(12).and(sharing(Share::Beside)));
    rig.submit([ask(1, 9)]).ticks(2).forget().slowness = 3;
    rig.submit([pictured(4, &[(0, 1)])]);
    let expected = "encode[0..1] 1#0, decode 0, encode[1..3] 1#0, decode 0, encode[3..4] 1#0";
    assert_eq!(rig.ticks(5).steps(), expected);
}

#[test]
fn a_read_that_is_parked_inside_a_tile_goes_on_from_there() {
    let mut rig = Rig::new(seeing(64, 1).slots(1), chunks(4).and(to_shorter()));
    rig.submit([pictured(4, &[(0, 1)])]).ticks(1).forget();
    assert_eq!((rig.job(0).unencoded, rig.job(0).effort()), (Tokens(4), Tokens(12)));
    let expected = "parked 0, read 1:0..2, encode[2..4] 0#0, read 0:0..4";
    assert_eq!(rig.submit([ask(2, 1)]).drain().only(&["parked", "read", "encode"]), expected);
}

#[test]
fn a_preemption_loses_half_a_tile_and_no_whole_one() {
    let mut rig = Rig::new(seeing(8, 1), chunks(4).and(urgent_may(Displace::Evict)));
    rig.submit([pictured(8, &[(0, 1), (4, 2)])]).ticks(4).forget();
    let expected = "read 1:0..1, read 0:0..4, encode[0..2] 0#1, encode[2..4] 0#1, read 0:4..8";
    assert_eq!(rig.submit([ask(1, 1).priority(1)]).drain().steps(), expected);
}

#[test]
fn a_hidden_buffer_comes_back_at_the_fence_of_a_cancelled_tile() {
    let mut rig = Rig::new(seeing(64, 1), chunks(4));
    rig.submit([pictured(4, &[(0, 1)]), pictured(4, &[(0, 1)])]).decide();
    rig.scheduler.cancel(RequestId(0));
    let expected = "encode[0..2] 0#0, encode[0..2] 1#0, encode[2..4] 1#0";
    assert_eq!(rig.drain().only(&["encode"]), expected);
}

#[test]
fn a_read_that_finds_no_hidden_buffer_gives_its_steps_away_until_one_is_free() {
    let mut rig = Rig::new(seeing(64, 1), slices(4).and(urgent_first()));
    rig.submit([pictured(4, &[(0, 1)])]).ticks(1).forget();
    rig.submit([pictured(4, &[(0, 2)]).priority(1)]).drain();
    let expected = "encode[2..4] 0#0, encode[0..2] 1#0, encode[2..4] 1#0, read 1:0..4, read 0:0..4";
    assert_eq!(rig.only(&["read", "encode", "preempted"]), expected);
}

#[test]
fn a_read_that_has_begun_keeps_its_place_while_it_gives_its_steps_away() {
    let mut rig = Rig::new(seeing(64, 1), chunks(4).and(urgent_first()));
    rig.submit([pictured(4, &[(0, 1)])]).ticks(1).forget();
    rig.submit([pictured(8, &[(4, 2)]).priority(1)]).drain();
    let expected = "read 1:0..4, encode[2..4] 0#0, encode[0..2] 1#0, encode[2..4] 1#0, read 1:4..8, read 0:0..4";
    assert_eq!(rig.steps(), expected);
}

#[test]
fn a_parked_read_is_preempted_for_the_last_hidden_buffer_only_if_the_tile_must_be_sliced() {
    for (most, preempted) in [(4, "preempted 0"), (8, "")] {
        let urgent = move |_: &View, job: &Job| job.priority > 0;
        let limits = chunks(most).when(urgent).or_else(chunks(4));
        let mut rig = Rig::new(seeing(64, 1).slots(1), limits.and(urgent_may(Displace::Park)));
        rig.submit([pictured(4, &[(0, 1)])]).ticks(1);
        rig.submit([pictured(4, &[(0, 2)]).priority(1)]).drain();
        assert_eq!(rig.only(&["preempted"]), preempted);
    }
}

#[test]
fn a_tile_is_shared_wherever_it_stands_until_it_is_evicted() {
    let mut rig = Rig::plain(seeing(64, 1));
    let mut encoded = |request| rig.submit([request]).drain().only(&["encode"]);
    assert_eq!(encoded(pictured(9, &[(0, 1), (5, 1)])), "encode[0..4] 0#0");
    assert_eq!(encoded(pictured(9, &[(2, 1)])), "");
    assert_eq!(encoded(pictured(9, &[(2, 1)]).cache_salt("theirs")), "encode[0..4] 2#0");
    assert_eq!(encoded(pictured(9, &[(2, 1)])), "encode[0..4] 3#0");
    assert_eq!(encoded(pictured(9, &[(2, 1)]).tenant("acme")), "encode[0..4] 4#0");
}

#[test]
fn a_tile_in_a_cached_prefix_is_not_encoded() {
    let mut rig = Rig::plain(seeing(64, 1).shared_pages(true));
    rig.submit([pictured(12, &[(0, 1), (4, 2)])]).drain().forget();
    rig.submit([pictured(12, &[(0, 1), (4, 3)])]);
    assert_eq!((rig.job(1).cached, rig.job(1).unencoded), (Tokens(4), Tokens(8)));
    assert_eq!(rig.drain().steps(), "encode[0..4] 1#1, read 1:4..12");
}

#[test]
fn the_ring_is_sized_for_pixels() {
    let mut rig = Rig::plain(seeing(64, 1));
    assert_eq!(rig.decide().reservations, [[Bytes(1 << 20)]]);
}
