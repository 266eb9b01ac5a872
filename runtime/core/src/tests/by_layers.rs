//! A whole prompt through one layer at a time.

use super::rig::*;
use super::rules::*;
use crate::plan::lending::Lending;
use crate::*;

/// A device that can lend `lendable` expert slots. It has two layers of three experts, so a read by
/// layers borrows six staging slots, and one more for each row.
fn streaming(lendable: u32) -> Capabilities {
    let lending = Lending::new(lendable + 2, Bytes(1), Bytes(1)).experts(2, 3).kept(2);
    device(256)
        .stages([Stage::new(2).lending(lending)])
        .max_rows(Rows(4))
        .long_hidden_buffer(Rows(12))
}

fn by_layers() -> Rules {
    split(|_, read, _| (read.prompt > Tokens(3)).then(Cut::by_layers))
}

fn steps(capabilities: Capabilities, request: Request) -> String {
    Rig::new(capabilities, by_layers()).submit([request]).drain().steps()
}

/// Returns the next step, after running it to its fence.
fn next(rig: &mut Rig) -> Step {
    let step = Step::clone(&rig.decide().flights[0].1);
    rig.ticks(1);
    step
}

#[test]
fn a_prompt_taller_than_any_step_ends_each_layer_before_the_next() {
    let expected = "read[0..1] 0:0..4, read[0..1] 0:4..7, read[1..2] 0:0..4, read[1..2] 0:4..7";
    assert_eq!(steps(streaming(10), ask(7, 1)), expected);
}

#[test]
fn its_steps_share_one_loan_and_say_where_they_stand() {
    let mut rig = Rig::new(streaming(10), by_layers());
    rig.submit([ask(7, 1)]);
    let seen = [(); 4].map(|()| {
        let step = next(&mut rig);
        let Staging { ends_layer, ends_loan } = step.staging.unwrap();
        assert_eq!((step.loans, step.hidden_buffer), (vec![6 + 4], Some(0)));
        (step.work.supply, ends_layer, ends_loan)
    });
    let [begins, ends] = [(Supply::Staging, false, false), (Supply::Staged, true, false)];
    assert_eq!(seen, [begins, ends, begins, (Supply::Staged, true, true)]);
}

#[test]
fn its_slices_shrink_to_leave_the_staging_slots_and_it_declines_if_there_is_none() {
    let pairs = "read[0..1] 0:0..2, read[0..1] 0:2..4, read[1..2] 0:0..2, read[1..2] 0:2..4";
    assert_eq!(steps(streaming(8), ask(4, 1)), pairs);
    for device in
        [streaming(6), streaming(10).long_hidden_buffer(Rows(0)), deep(2, 1).max_rows(Rows(4))]
    {
        assert_eq!(steps(device, ask(6, 1)), "read 0:0..4, read 0:4..6");
    }
    let mixed = by_layers().and(sharing(Share::Mixed));
    assert_eq!(Rig::new(streaming(10), mixed).submit([ask(4, 1)]).drain().steps(), "read 0:0..4");
}

#[test]
fn a_prompt_that_no_hidden_buffer_holds_takes_equal_passes() {
    let expected = "read[0..1] 0:0..4, read[1..2] 0:0..4, read[0..1] 0:4..8, read[1..2] 0:4..8";
    assert_eq!(steps(streaming(10).long_hidden_buffer(Rows(7)), ask(8, 1)), expected);
}

#[test]
fn the_long_hidden_buffer_is_kept_for_those_that_need_it_and_comes_back() {
    let mut rig = Rig::new(streaming(10).hidden_buffers(1), by_layers());
    for (prompt, buffer) in [(4, 0), (5, 1), (9, 1)] {
        assert_eq!(next(rig.submit([ask(prompt, 1)])).hidden_buffer, Some(buffer));
        rig.drain();
    }
}

#[test]
fn after_giving_way_it_stages_its_layer_again_and_computes_nothing_twice() {
    let shortest = rank(|_, job, _| Some(job.prompt.0.into()));
    let mut rig = Rig::new(streaming(10), by_layers().and(shortest));
    rig.submit([ask(8, 1)]).ticks(1).submit([ask(3, 1)]);
    let (short, resumed) = (next(&mut rig), next(&mut rig));
    assert_eq!((short.staging, short.loans, resumed.work.supply), (None, vec![3], Supply::Staging));
    let expected = "read[0..1] 0:0..4, read 1:0..3, read[0..1] 0:4..8, read[1..2] 0:0..4, \
                    read[1..2] 0:4..8";
    assert_eq!(rig.drain().steps(), expected);
}

#[test]
fn a_whole_picture_must_fit_beside_the_staging_slots() {
    let whole = |lendable| streaming(lendable).picture_row(Bytes(8)).whole_pictures(true);
    let request = || ask(5, 1).picture(picture(1, 4));
    let expected = "read[0..1] 0:0..1, read[0..1] 0:1..5, read[1..2] 0:0..1, read[1..2] 0:1..5";
    assert_eq!(steps(whole(10), request()), expected);
    assert_eq!(steps(whole(9), request()), "read 0:0..1, read 0:1..5");
}

#[test]
fn a_small_model_keeps_a_sixteenth_of_its_experts() {
    let kept = |layers, each| Lending::new(9, Bytes(1), Bytes(1)).experts(layers, each).kept;
    assert_eq!([kept(48, 128), kept(24, 32), kept(2, 4)], [128, 48, 1]);
}

#[test]
fn no_tile_is_read_before_it_is_encoded_though_a_rule_changes_its_mind() {
    for first in [false, true] {
        let turn = std::sync::atomic::AtomicBool::new(first);
        let fickle = split(move |_, _, _| {
            turn.fetch_not(std::sync::atomic::Ordering::Relaxed).then(Cut::by_layers)
        });
        let encoder = Encoder::even(Rows(1), Bytes(1), 1, 1);
        let device = streaming(10).picture_row(Bytes(8)).encoder(encoder);
        let request = ask(12, 1).picture(Picture::new(Tokens(10), Rows(1), [1; 32]));
        let steps = Rig::new(device, fickle).submit([request]).drain().steps();
        let encoded = steps.find("encode").unwrap_or_else(|| panic!("{steps}"));
        assert!(!steps[..encoded].contains("..12"), "{steps}");
    }
}
