//! Runs of tokens: which guesses get rows, and what the fence keeps. In these tests the model draws
//! each token's own position, so that is the right guess.

use super::rig::*;
use super::rules::*;
use crate::*;

fn guessing(pool: u32) -> Capabilities {
    device(pool).max_guesses(8).shared_pages(true)
}

/// Reads the prompts, so that each request has its first token and no step is in flight.
fn streams<const N: usize>(device: Capabilities, policy: Rules, requests: [Request; N]) -> Rig {
    let mut rig = Rig::new(device, policy);
    rig.submit(requests).ticks(1).forget();
    rig
}

fn guess<'a>(rig: &'a mut Rig, id: u64, tokens: &[TokenId]) -> &'a mut Rig {
    rig.scheduler.guess(RequestId(id), tokens.to_vec());
    rig
}

#[test]
fn the_answer_is_the_same_wherever_the_first_wrong_guess_is() {
    for right in 0..=6 {
        let mut rig = streams(guessing(64), Rules::default(), [ask(3, 12)]);
        let guesses: Vec<_> = (0..6).map(|at| if at == right { 900 } else { 4 + at }).collect();
        let step = guess(&mut rig, 0, &guesses).decide().flights[0].1.clone();
        assert_eq!(step.ids, [&[3], &guesses[..]].concat());
        assert_eq!(
            step.work,
            Work { samples: 7, ..Work::through(1).with(Tokens(3)..Tokens(10), true) }
        );
        assert_eq!(step.pieces[0].pages.len(), 3);

        let (job, written) = (rig.ticks(1).job(0), 4 + right);
        assert_eq!(
            (job.run.0, job.generated.0, job.unwritten().start.0),
            (right + 1, right + 2, written)
        );
        assert_eq!(rig.view().memory().held.0, written.div_ceil(4));
        assert_eq!(rig.drain().answers[&0], (3..15).collect::<Vec<_>>());
    }
}

#[test]
fn only_accepted_rows_reach_the_prefix_cache() {
    let mut rig = streams(guessing(64), Rules::default(), [ask(3, 20)]);
    guess(&mut rig, 0, &[4, 5, 6, 7, 900, 9, 10, 11]).ticks(1).scheduler.cancel(RequestId(0));
    rig.submit([Request::new([1, 1, 1, 3, 4, 5, 6, 7, 900, 9, 10, 11, 12])]);
    assert_eq!((rig.job(1).cached, rig.view().memory().cached), (Tokens(8), Pages(2)));
}

#[test]
fn guesses_are_cut_to_what_could_be_followed() {
    let hooked = Sampling::greedy().hook(|_, _| {});
    let cases = [
        (guessing(64).max_guesses(2), ask(3, 20), "decode 0+2"),
        (guessing(64).max_guesses(0), ask(3, 20), "decode 0"),
        (guessing(64).slots(1).max_rows(Rows(3)), ask(3, 20), "decode 0+2"),
        (guessing(64), ask(3, 20), "decode 0+4"),
        (guessing(64), ask(3, 3), "decode 0+1"),
        (guessing(64), ask(3, 20).stop_tokens([7]), "decode 0+3"),
        (guessing(64), ask(3, 20).sampling(hooked), "decode 0"),
    ];
    for (device, request, step) in cases {
        let mut rig = streams(device, Rules::default(), [request]);
        assert_eq!(guess(&mut rig, 0, &[4, 5, 6, 7, 1000, 9]).decide().steps(), step);
    }
}

#[test]
fn a_run_stops_at_the_end_of_its_answer() {
    let requests = [ask(3, 20).stop_after(Tokens(3)), ask(3, 4), ask(3, 20).stop_tokens([5])];
    let mut rig = streams(guessing(64), Rules::default(), requests);
    (0..3).for_each(|id| _ = guess(&mut rig, id, &[4, 5, 6, 7]));
    assert_eq!(rig.drain().steps(), "decode 0+4 1+2 2+1");
    assert_eq!(Vec::from_iter(rig.answers.values().map(Vec::len)), [3, 4, 3]);
    let finishes = [Finish::Stop, Finish::Length, Finish::Stop].map(Ending::Finished);
    assert_eq!(Vec::from_iter(rig.endings.into_values()), finishes);
}

#[test]
fn streams_share_what_a_limit_leaves_evenly() {
    for most in [Limit::rows(Rows(5)), Limit::time(ms(5))] {
        let mut rig = streams(guessing(64), on(Lane::Decode, most), [ask(3, 20), ask(3, 20)]);
        (0..2).for_each(|id| _ = guess(&mut rig, id, &[4, 5, 6, 7]));
        assert_eq!(rig.ticks(2).steps(), "decode 0+2 1+1, decode 0 1");
    }
}

#[test]
fn a_guess_without_a_page_is_dropped_and_preempts_nobody() {
    let mut rig = streams(guessing(12), Rules::default(), [ask(2, 9), ask(1, 2)]);
    guess(&mut rig, 0, &[3, 4, 5, 6, 7, 8, 9]).drain();
    assert_eq!(rig.only(&["decode 0+", "preempted"]), "decode 0+5 1");
}

#[test]
fn a_stream_waits_for_the_pages_of_guesses_in_flight() {
    let device = guessing(12).batch_groups(2).stages([Stage::new(1), Stage::new(1)]);
    let mut rig = streams(device, Rules::default(), [ask(1, 6), ask(3, 4)]);
    guess(&mut rig, 0, &[900; 4]).ticks(1).decide();
    assert_eq!(rig.scheduler.wait(RequestId(1)).unwrap().on, Awaited::Pages);
    assert_eq!(rig.drain().only(&["preempted"]), "");
}

#[test]
fn a_newcomer_evicts_nobody_for_the_pages_of_guesses_in_flight() {
    let mut rig = streams(guessing(20), Rules::default(), [ask(1, 9), ask(2, 9)]);
    rig.scheduler.set_stalled(RequestId(1), true);
    guess(&mut rig, 0, &[900; 7]).decide().submit([ask(5, 1)]);
    assert_eq!(rig.ticks(1).decide().only(&["preempted", "admitted"]), "admitted 2");
}

#[test]
fn guesses_lapse_when_their_request_gets_a_token_in_a_read_step() {
    let mut rig = streams(guessing(64), sharing(Share::Mixed), [ask(3, 3)]);
    guess(&mut rig, 0, &[4]).submit([Request::new([2, 2]).max_tokens(Tokens(1))]);
    assert_eq!(rig.drain().steps(), "read 1:0..2 0, decode 0");
}

#[test]
fn a_failure_ends_the_request_in_its_first_row_and_only_the_run_in_a_later_one() {
    let mut rig = streams(guessing(64), Rules::default(), [ask(3, 9), ask(3, 9)]);
    (0..2).for_each(|id| _ = guess(&mut rig, id, &[4, 0]));
    let (_, step) = rig.decide().flights.remove(0);
    let (token, failure) = (|id| Ok(Token::new(id, 0.0)), Failure::NoToken(NoToken::BadLogits));
    let bad = || Err(failure.clone());
    rig.scheduler.fence(step.id, Ok(vec![bad(), token(0), token(6), token(4), bad(), token(6)]));
    assert_eq!(rig.drain().endings[&0], Ending::Failed(failure));
    assert_eq!((&rig.answers[&0], &rig.answers[&1]), (&vec![3], &(3..12).collect()));
}

#[test]
fn a_request_is_told_each_time_that_it_is_moved() {
    let mut rig = Rig::new(device(64).slots(1), chunks(2).and(urgent_may(Displace::Park)));
    rig.submit([ask(4, 1)]).ticks(1).submit([ask(1, 1).priority(1)]).drain();
    let own = rig.moves.iter().filter(|(id, _)| *id == 0).map(|&(_, change)| change);
    use Change::*;
    assert_eq!(Vec::from_iter(own), [Admitted, GaveWay, Parked, Admitted, Resumed]);
}
