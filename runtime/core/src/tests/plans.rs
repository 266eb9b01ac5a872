//! The sizes of uploads and loans.

use super::rig::*;
use super::rules::*;
use crate::plan::lending::Lending;
use crate::plan::uploads::{self, Upload};
use crate::*;

#[test]
fn a_pictures_run_is_four_mebibytes_or_one_row() {
    let rows = [10_240, 4 << 20, (4 << 20) + 1, 2 << 20].map(|row| uploads::run_rows(Bytes(row)).0);
    assert_eq!(rows, [409, 1, 1, 2]);
}

#[test]
fn the_largest_upload_is_a_table_the_ids_or_a_run() {
    let largest = |capabilities: Capabilities| uploads::largest(&capabilities, 0, true).0;
    assert_eq!(largest(device(64)), 65_536);
    assert_eq!(largest(device(64).max_rows(Rows(20_000))), 80_000);
    assert_eq!(largest(device(64).slots(30_000)), 120_000);
    assert_eq!(largest(device(64).picture_row(Bytes(10_240)).max_rows(Rows(100))), 1_024_000);
    assert_eq!(uploads::largest(&device(64).picture_row(Bytes(10_240)), 0, false), Bytes(65_536));
}

#[test]
fn ids_and_pictures_go_to_the_first_stage_before_the_first_layer() {
    let capabilities = deep(2, 1).picture_row(Bytes(2 << 20));
    let by_layer = split(|_, _, _| Some(Cut::rows(Rows(8)).layers(1)));
    let mut rig = Rig::new(capabilities.clone(), by_layer);
    rig.submit([ask(12, 1).picture(picture(0, 1)).picture(picture(5, 6))]);
    let of = |rig: &mut Rig, stage| uploads::of(&rig.decide().flights[0].1, &capabilities, stage);
    let run = |start, end| Upload::Picture { piece: 0, positions: Tokens(start)..Tokens(end) };

    let first = of(&mut rig, 0);
    assert_eq!(first, [Upload::Table(0..7), Upload::Ids(Rows(8)), run(0, 1), run(5, 7), run(7, 8)]);
    let sizes: Vec<_> = first.iter().map(|upload| upload.size(&capabilities).0).collect();
    assert_eq!(sizes, [28, 32, 2 << 20, 4 << 20, 2 << 20]);
    assert_eq!(of(&mut rig, 1), [Upload::Table(0..7)]);
    assert_eq!(of(rig.ticks(1), 0), [Upload::Table(0..7)]);
    assert_eq!(of(rig.ticks(1), 0)[2..], [run(8, 10), run(10, 11)]);
}

#[test]
fn a_long_table_goes_up_in_runs() {
    let capabilities =
        Capabilities::new(9, Tokens(20_000)).page_size(Tokens(1)).pages(Pages(20_000));
    let mut rig = Rig::plain(capabilities.clone().slots(2).max_rows(Rows(20_000)));
    let step = &rig.submit([ask(16_000, 1), ask(400, 1)]).decide().flights[0].1;
    assert_eq!(
        uploads::of(step, &capabilities, 1),
        [Upload::Table(0..16_384), Upload::Table(16_384..16_410)]
    );
}

#[test]
fn the_lend_cap_keeps_128_slots_and_a_tenth() {
    let cap = |slots| Lending::new(slots, Bytes(1), Bytes(1)).cap();
    assert_eq!([cap(100), cap(200), cap(4170)], [0, 72, 3753]);
}

#[test]
fn the_lendable_rows_are_the_most_whose_loan_is_within_the_cap() {
    let lending = Lending::new(200, Bytes(1000), Bytes(70)).fixed(Bytes(2500));
    assert_eq!(lending.lendable_rows(), Rows(992));
    assert_eq!([992, 993].map(|rows| lending.loan(Rows(rows))), [72, 73]);
    assert_eq!(lending.fixed(Bytes(72_001)).lendable_rows(), Rows(0));
    assert_eq!(Lending::new(200, Bytes(1), Bytes(0)).lendable_rows(), Rows::MAX);
}
