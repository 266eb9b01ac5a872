//! Tiles that must be encoded before their rows are read.

use std::num::NonZeroU32;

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

/// An encoder of pictures of up to eight rows, whose blocks and hidden buffers are two rows each.
/// A block takes 2 ms to embed, and then 1 ms to attend to each of its tile's blocks.
fn of_any_size(hidden_buffers: u32) -> Encoder {
    let (embed, attend) = (EncoderTask::new(8).takes_pixels(true), EncoderTask::new(0).per_pair(1));
    Encoder::new(Rows(8), Bytes(8 << 20), [vec![embed], vec![attend]])
        .fewest_rows(Rows(1))
        .needs_columns(true)
        .patches_per_row(2)
        .block(4)
        .unit(16)
        .hidden_buffers(hidden_buffers)
        .buffer_rows(Rows(2))
}

fn with(encoder: Encoder) -> Capabilities {
    device(64).picture_row(Bytes(8)).encoder(encoder)
}

/// A prompt that is one picture.
fn shaped(rows: u32, columns: u32, content: u8) -> Request {
    let picture = Picture::new(Tokens::ZERO, Rows(rows), [content; 32]);
    ask(rows as usize, 1).picture(picture.columns(NonZeroU32::new(columns).unwrap()))
}

#[test]
fn a_tiles_parts_follow_from_its_size() {
    let encoder = of_any_size(0);
    let work = encoder.work(Rows(3));
    let parts =
        work.parts(work.whole()).map(|it| (it.task, it.patches, it.pixels.0 >> 20, it.cost));
    let expected = [(0, 0..4, 2, 2), (0, 4..6, 1, 1), (1, 0..4, 0, 2), (1, 4..6, 0, 1)];
    assert_eq!(parts.collect::<Vec<_>>(), expected);

    let mut rig = Rig::plain(with(encoder));
    assert_eq!(rig.decide().reservations, [[Bytes(2 << 20)]]);
    rig.submit([shaped(2, 1, 0), shaped(8, 1, 0)]);
    assert_eq!([0, 1].map(|id| rig.job(id).unencoded), [Tokens(3), Tokens(24)]);
}

#[test]
fn the_cost_of_any_range_of_parts_is_the_sum_of_theirs() {
    let task = |per_patch, per_pair| EncoderTask::new(per_patch).per_pair(per_pair);
    let passes = [vec![task(5, 0), task(9, 0)], vec![task(1, 2), task(30, 0), task(7, 1)]];
    let encoder = Encoder::new(Rows(9), Bytes(1), passes).patches_per_row(2).block(5).unit(7);
    for work in (1..=9).map(|rows| encoder.work(Rows(rows))) {
        let costs: Vec<_> = work.parts(work.whole()).map(|part| u64::from(part.cost)).collect();
        assert_eq!(costs.len(), work.whole().len());
        for (start, end) in (0..=costs.len()).flat_map(|end| (0..=end).map(move |at| (at, end))) {
            assert_eq!(work.cost(start as u32..end as u32), costs[start..end].iter().sum());
        }
    }
}

#[test]
fn a_small_picture_passes_a_large_one_only_if_a_hidden_buffer_is_left() {
    let first_steps = |hidden_buffers| {
        let mut rig = Rig::new(with(of_any_size(hidden_buffers)), slices(2).and(urgent_first()));
        rig.submit([shaped(8, 2, 1)]).ticks(7).forget();
        rig.submit([shaped(2, 2, 2).priority(1)]).drain().only(&["encode", "preempted"])
    };
    assert_eq!(first_steps(5), "encode[0..1] 1#0, encode[1..2] 1#0, encode[7..8] 0#0");
    assert_eq!(first_steps(4), "encode[7..8] 0#0, encode[0..1] 1#0, encode[1..2] 1#0");
}

#[test]
fn a_large_picture_preempts_as_many_parked_reads_as_it_needs_buffers_from() {
    for (rows, preempted) in [(4, 0), (6, 1), (8, 2)] {
        let policy = slices(2).and(urgent_may(Displace::Park));
        let mut rig = Rig::new(with(of_any_size(4)).slots(1), policy);
        rig.submit([shaped(2, 1, 1)]).ticks(1);
        rig.submit([shaped(2, 1, 2).priority(1)]).ticks(1);
        rig.submit([shaped(rows, 1, 3).priority(2)]).drain();
        assert_eq!(rig.only(&["preempted"]).matches("preempted").count(), preempted);
    }
}

#[test]
fn the_cache_is_bounded_in_rows_and_tells_shapes_apart() {
    let mut rig = Rig::plain(with(of_any_size(0).cached_tiles(9).cached_rows(Rows(6))));
    let mut is_cached = |request| rig.submit([request]).drain().only(&["encode"]).is_empty();
    let (wide, tall) = (|| shaped(2, 2, 1), || shaped(2, 1, 1));
    assert_eq!([wide(), tall(), wide(), tall()].map(&mut is_cached), [false, false, true, true]);
    // A picture that can never be cached evicts nothing.
    assert_eq!([shaped(8, 1, 1), wide()].map(&mut is_cached), [false, true]);
    assert_eq!([shaped(4, 1, 1), wide(), tall()].map(&mut is_cached), [false, true, false]);
}

#[test]
fn the_prefix_cache_tells_shapes_apart() {
    let mut rig = Rig::plain(with(of_any_size(0)).shared_pages(true));
    rig.submit([shaped(8, 2, 1)]).drain().submit([shaped(8, 2, 1), shaped(8, 4, 1)]);
    assert_eq!([1, 2].map(|id| rig.job(id).cached), [Tokens(4), Tokens::ZERO]);
}

#[test]
fn pixels_are_refused_unless_they_have_a_shape_and_its_size() {
    let refusal = |mut request: Request, mebibytes: usize| {
        request.pictures[0].content = Some(PictureContent::Tile(vec![0; mebibytes << 20].into()));
        with(of_any_size(0)).fit(&request).err().map_or(String::new(), |it| it.to_string())
    };
    assert_eq!(refusal(shaped(6, 3, 0), 6), "");
    assert!(refusal(shaped(6, 3, 0), 5).contains("but this model needs 6"));
    assert!(refusal(shaped(6, 4, 0), 6).ends_with("columns that divides its 6 rows"));
    assert!(refusal(pictured(4, &[(0, 1)]), 4).ends_with("columns that divides its 4 rows"));
    assert!(refusal(shaped(9, 3, 0), 9).ends_with("but a tile becomes 1 to 8 rows"));
}

#[test]
fn an_encoder_needs_hidden_buffers_for_its_largest_tile_or_none() {
    let lacks = [0, 3, 4].map(|buffers| with(of_any_size(buffers)).zero_size());
    assert_eq!(lacks, [None, Some("encoder's room for its largest tile"), None]);
}
