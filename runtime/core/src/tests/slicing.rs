//! Cutting a read by rows and by layers.

use super::rig::*;
use super::rules::*;
use crate::plan::lending::Lending;
use crate::*;

fn steps(capabilities: Capabilities, policy: Rules, request: Request) -> String {
    Rig::new(capabilities, policy).submit([request]).drain().steps()
}

fn by_layers(layers: u32) -> Rules {
    split(move |_, _, limit| Some(Cut::rows(limit).layers(layers)))
}

#[test]
fn the_least_limit_and_the_first_split_win() {
    let policy = chunks(9).and(chunks(4)).and(slices(99)).and(chunks(6));
    assert_eq!(steps(device(64), policy, ask(6, 1)), "read 0:0..4, read 0:4..6");
    let cut = |rows| split(move |_, _, _| Some(Cut::rows(Rows(rows))));
    assert_eq!(steps(device(64), cut(5).and(cut(2)), ask(6, 1)), "read 0:0..5, read 0:5..6");
    assert_eq!(
        steps(device(64).max_rows(Rows(5)), chunks(9), ask(6, 1)),
        "read 0:0..5, read 0:5..6"
    );
}

#[test]
fn a_chunk_fits_the_lend_cap_of_every_stage_and_borrows_for_its_own_rows() {
    let lending = |per_row| Lending::new(20, Bytes(10), Bytes(per_row)).kept(10);
    let stages =
        [Stage::new(1).lending(lending(10)), Stage::new(1), Stage::new(1).lending(lending(20))];
    let mut rig = Rig::plain(device(64).stages(stages));
    assert_eq!(rig.submit([ask(7, 1)]).decide().flights[0].1.loans, [5, 0, 10]);
    assert_eq!(rig.ticks(1).decide().flights[0].1.loans, [2, 0, 4]);
}

#[test]
fn a_slow_chunk_is_cut_by_layers_first() {
    let expected = "read[0..2] 0:0..8, read[2..4] 0:0..8, read[4..5] 0:0..8";
    assert_eq!(steps(deep(5, 1), slices(16), ask(8, 1)), expected);
    assert_eq!(steps(deep(5, 1), slices(23), ask(8, 1)), expected);
    assert_eq!(steps(deep(5, 1), by_layers(2), ask(8, 1)), expected);
    assert_eq!(steps(deep(5, 1), slices(40), ask(8, 1)), "read 0:0..8");
}

#[test]
fn then_by_rows_in_slices_of_one_size() {
    let mut rig = Rig::new(deep(2, 1), slices(7));
    rig.submit([ask(8, 1)]);
    let progress = [(); 3].map(|()| rig.ticks(1).job(0).read.0);
    assert_eq!((progress, rig.decide().flights[0].1.pieces[0].hidden_at), ([2, 4, 6], Rows(4)));
    let expected = "read[0..1] 0:0..4, read[0..1] 0:4..8, read[1..2] 0:0..4, read[1..2] 0:4..8";
    assert_eq!(rig.drain().steps(), expected);
}

#[test]
fn without_a_hidden_buffer_it_is_cut_by_rows_alone() {
    assert_eq!(steps(deep(2, 0), slices(8), ask(8, 1)), "read 0:0..4, read 0:4..8");
    assert_eq!(steps(deep(2, 0), by_layers(1), ask(8, 1)), "read 0:0..8");
    let mixed = slices(8).and(sharing(Share::Mixed));
    assert_eq!(steps(deep(2, 1), mixed, ask(8, 1)), "read 0:0..4, read 0:4..8");
}

#[test]
fn slices_through_all_layers_are_evened_over_the_prompt_and_not_the_chunk() {
    let steps = |tokens| steps(deep(1, 0), chunks(8).and(slices(7)), ask(tokens, 1));
    assert_eq!(steps(21), "read 0:0..7, read 0:7..14, read 0:14..21");
    assert_eq!(steps(15), "read 0:0..5, read 0:5..10, read 0:10..15");
}

#[test]
fn riders_take_their_share_of_the_time() {
    let mut rig = Rig::new(deep(2, 0), slices(8).and(sharing(Share::Mixed)));
    rig.submit([ask(1, 9)]).ticks(1).forget().submit([ask(6, 1)]).ticks(2);
    assert_eq!(rig.steps(), "read 1:0..3 0, read 1:3..6 0");
}

#[test]
fn a_limit_that_no_step_can_meet_gives_steps_of_twice_the_least() {
    assert_eq!(steps(deep(3, 0), slices(1), ask(4, 1)), "read 0:0..2, read 0:2..4");
    assert_eq!(steps(deep(3, 0), slices(3), ask(2, 1)), "read 0:0..1, read 0:1..2");
}

#[test]
fn slices_follow_what_steps_really_take() {
    let mut rig = Rig::new(device(256), slices(8));
    rig.slowness = 2;
    assert_eq!(
        rig.submit([ask(16, 1)]).drain().steps(),
        "read 0:0..8, read 0:8..12, read 0:12..16"
    );
}

#[test]
fn steps_that_overlap_teach_nothing() {
    let mut rig = Rig::new(device(64).lanes(Lanes::Parallel), sharing(Share::Beside));
    rig.submit([ask(1, 9)]).ticks(2).slowness = 3;
    rig.submit([ask(1, 1)]).ticks(1);
    let row = Work::through(1).with(Tokens(0)..Tokens(1), true);
    assert_eq!([Lane::Read, Lane::Decode].map(|lane| rig.view().predict(lane, &row)), [ms(1); 2]);
}

#[test]
fn short_prompts_are_sliced_together_if_that_does_not_double_the_primarys_wait() {
    let mut rig = Rig::new(deep(2, 1), slices(4));
    rig.submit([ask(3, 1), ask(4, 1), ask(3, 1)]).ticks(1);
    let step = &rig.decide().flights[0].1;
    assert_eq!((step.pieces[0].hidden_at, step.hidden_buffer), (Rows(3), Some(0)));
    let expected = "read[0..1] 0:0..3, read[0..1] 2:0..3, read[1..2] 0:0..3, read[1..2] 2:0..3";
    assert_eq!(rig.ticks(3).steps(), expected);

    let mut rig = Rig::new(deep(2, 0), slices(10));
    rig.submit([ask(3, 1), ask(3, 1), ask(2, 1)]).ticks(1);
    assert_eq!(rig.steps(), "read 0:0..3 2:0..2");
}

#[test]
fn a_slice_can_end_in_the_middle_of_a_companion() {
    let mut rig = Rig::new(deep(2, 1), slices(4));
    rig.submit([ask(5, 1), ask(3, 1)]).ticks(2);
    assert_eq!(rig.steps(), "read[0..1] 0:0..4, read[0..1] 0:4..5 1:0..3");
}

#[test]
fn a_chunk_goes_on_without_a_member_that_has_left_and_frees_its_hidden_buffer() {
    let mut rig = Rig::new(deep(2, 1), slices(3));
    rig.submit([ask(3, 1), ask(3, 1)]).ticks(1).forget().scheduler.cancel(RequestId(1));
    assert_eq!(rig.drain().steps(), "read[1..2] 0:0..3");
    rig.submit([ask(3, 1), ask(3, 1)]).ticks(2).forget().scheduler.cancel(RequestId(2));
    assert_eq!(rig.drain().steps(), "read[1..2] 3:0..3");
}

#[test]
fn streams_do_not_ride_from_the_middle_of_the_layers() {
    let late = share(|_, read| (read.read > Tokens(0)).then_some(Share::Mixed));
    let mut rig = Rig::new(deep(3, 1), by_layers(1).and(late));
    rig.submit([ask(1, 9)]).ticks(4).forget().submit([ask(6, 1)]).ticks(4);
    assert_eq!(rig.steps(), "read[0..1] 1:0..6, read[1..2] 1:0..6, decode 0, read[2..3] 1:0..6");
}

#[test]
fn a_cut_goes_through_a_picture_unless_it_must_be_whole() {
    let (request, any) =
        (|| ask(14, 1).picture(picture(4, 8)), || device(64).picture_row(Bytes(8)));
    let whole = || any().whole_pictures(true);
    assert_eq!(steps(any(), chunks(6), request()), "read 0:0..6, read 0:6..12, read 0:12..14");
    for policy in [chunks(6), slices(6)] {
        assert_eq!(steps(whole(), policy, request()), "read 0:0..4, read 0:4..12, read 0:12..14");
    }
    assert_eq!(steps(whole(), chunks(12), request()), "read 0:0..12, read 0:12..14");
}

#[test]
fn a_whole_picture_in_a_companion_waits_for_the_next_slice() {
    let whole = deep(2, 1).picture_row(Bytes(8)).whole_pictures(true);
    let mut rig = Rig::new(whole, slices(6));
    rig.submit([ask(4, 1), ask(4, 1).picture(picture(0, 4))]).ticks(2);
    assert_eq!(rig.steps(), "read[0..1] 0:0..4, read[0..1] 1:0..4");
}

#[test]
fn streams_whose_rows_a_whole_picture_takes_get_a_step_of_their_own() {
    let whole = device(64).picture_row(Bytes(8)).whole_pictures(true).max_rows(Rows(5));
    let mut rig = Rig::new(whole, sharing(Share::Mixed));
    rig.submit([ask(1, 9), ask(1, 9)]).ticks(1).forget();
    rig.submit([ask(4, 1).picture(picture(0, 4)), ask(3, 1), ask(3, 1)]).ticks(4);
    assert_eq!(rig.steps(), "read 2:0..4 0, decode 0 1, read 3:0..3 0 1, read 4:0..3 0 1");
}

#[test]
fn a_later_chunk_starts_at_the_top_of_its_hidden_buffer() {
    let mut rig = Rig::new(deep(4, 1), chunks(8).and(slices(4)));
    rig.submit([ask(16, 1)]).ticks(8);
    let slices = [(); 4].map(|()| {
        let step = rig.decide().flights[0].1.clone();
        (step.pieces[0].hidden_at.0, step.work.layers, rig.ticks(1).job(0).read.0)
    });
    assert_eq!(slices, [(0, 1, 9), (4, 1, 10), (0, 1, 11), (4, 1, 12)]);
}

#[test]
fn a_range_keeps_its_layers_until_all_its_rows_are_through() {
    let mut rig = Rig::new(deep(3, 1), slices(4));
    rig.submit([ask(8, 1)]).ticks(1).scheduler.set_policy(Rules::default());
    assert_eq!(rig.drain().steps(), "read[0..1] 0:0..4, read[0..1] 0:4..8, read[1..3] 0:0..8");
}
