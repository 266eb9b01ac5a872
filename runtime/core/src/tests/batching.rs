//! Who shares a step.

use super::rig::*;
use super::rules::*;
use crate::*;

#[test]
fn short_prompts_share_a_read_and_streams_come_and_go() {
    let mut rig = Rig::plain(device(64).slots(2));
    rig.submit([ask(3, 3), ask(5, 2), ask(2, 2)]).drain();
    assert_eq!(rig.steps(), "read 0:0..3 1:0..5, decode 0 1, read 2:0..2, decode 0 2");
}

#[test]
fn a_step_carries_all_that_the_back_end_needs() {
    let mut rig = Rig::new(device(64), chunks(3));
    rig.submit([Request::new([11, 12, 13, 14]).max_tokens(Tokens(3))]);
    let mut steps = Vec::new();
    for _ in 0..4 {
        let step = rig.decide().flights[0].1.clone();
        let Piece { slot, pages, answer, samples, .. } = &step.pieces[0];
        assert_eq!(
            (*slot, step.rows(), step.work.rows),
            (SlotId(0), step.pieces[0].rows(), step.rows())
        );
        let in_use = step.pieces[0].pages_in_use(Tokens(4)).len();
        steps.push((step.id.0, step.ids.clone(), answer.to_vec(), pages.len(), in_use, *samples));
        rig.ticks(1);
    }
    let expected = [
        (0, vec![11, 12, 13], vec![], 1, 1, false),
        (1, vec![14], vec![], 1, 1, true),
        (2, vec![4], vec![4], 2, 2, true),
        (3, vec![5], vec![4, 5], 2, 2, true),
    ];
    assert_eq!(steps, expected);
}

#[test]
fn only_a_last_chunk_is_filled_up_and_only_with_whole_prompts() {
    let mut rig = Rig::new(device(64), chunks(8));
    rig.submit([ask(10, 1), ask(7, 1), ask(4, 1), ask(2, 1)]).drain();
    assert_eq!(rig.steps(), "read 0:0..8, read 0:8..10 2:0..4 3:0..2, read 1:0..7");
}

#[test]
fn a_prompt_joins_only_on_its_own_terms() {
    let second = |_: &View, job: &Job| job.id.0 == 1;
    let apart = [
        chunks(5),
        slices(100),
        sharing(Share::Beside),
        split(|_, _, _| Some(Cut::rows(Rows(3)))),
        join(|_, _, draft| Some(draft.primary().is_none())),
    ];
    for rule in apart {
        let mut rig = Rig::new(device(64), rule.when(second));
        rig.submit([ask(2, 1), ask(4, 1)]).ticks(1);
        assert_eq!(rig.steps(), "read 0:0..2");
    }

    let exactly = chunks(6).and(split(|_, _, _| Some(Cut::rows(Rows(4))))).when(second);
    let mut rig = Rig::new(device(64), exactly.and(slices(100)));
    rig.submit([ask(2, 1), ask(4, 1), ask(1, 1)]).ticks(1);
    assert_eq!(rig.steps(), "read 0:0..2 1:0..4");
}

#[test]
fn a_decode_step_that_cannot_hold_every_stream_takes_the_best() {
    for limit in [Limit::rows(Rows(2)), Limit::time(ms(2))] {
        let mut rig = Rig::new(device(64), on(Lane::Decode, limit).and(urgent_first()));
        rig.submit([ask(1, 2), ask(1, 2), ask(1, 2).priority(1)]).ticks(1).forget().drain();
        assert_eq!(rig.steps(), "decode 2 0, decode 1");
    }
}

#[test]
fn one_stream_decodes_even_if_that_takes_too_long() {
    let mut rig = Rig::new(device(64), on(Lane::Decode, Limit::time(ms(0))));
    rig.submit([ask(1, 2), ask(1, 2)]).ticks(1).forget().drain();
    assert_eq!(rig.steps(), "decode 0, decode 1");
}

#[test]
fn any_no_keeps_a_stream_out() {
    let alike = join(|_, job, draft| Some(draft.primary()?.priority == job.priority));
    let mut rig = Rig::new(device(64), join(|_, _, _| Some(true)).and(alike));
    rig.submit([ask(1, 2), ask(1, 2).priority(1), ask(1, 2)]).drain();
    assert_eq!(rig.steps(), "read 0:0..1 2:0..1, decode 0 2, read 1:0..1, decode 1");
}

#[test]
fn a_request_is_charged_for_its_rows_and_knows_its_times() {
    let mut rig = Rig::plain(deep(2, 0));
    rig.scheduler.advance(at(5));
    rig.submit([ask(3, 9), ask(5, 9)]).ticks(1);
    assert_eq!((rig.job(0).pause, rig.job(0).remaining()), (None, Tokens(1)));
    assert_eq!(rig.view().decode_time(), Some(ms(4)));
    let job = rig.ticks(1).job(1);
    assert_eq!((job.arrived, job.first_token, job.last_token), (at(5), Some(at(21)), Some(at(25))));
    assert_eq!((job.service, job.pause, job.generated), (ms(12), Some(ms(4)), Tokens(2)));
    assert_eq!((rig.view().waited(rig.job(1)), rig.job(1).read), (ms(20), Tokens(6)));
    assert_eq!(rig.drain().view().decode_time(), None);
}

#[test]
fn companions_join_in_the_order_of_their_ranks() {
    let scrambled = rank(|_, job, _| Some((job.id.0 * 3 % 7) as f64));
    let mut rig = Rig::new(device(64).slots(7), scrambled);
    rig.submit([(); 7].map(|()| ask(1, 1))).ticks(1);
    assert_eq!(rig.steps().replace(":0..1", ""), "read 0 5 3 1 6 4 2");
}
