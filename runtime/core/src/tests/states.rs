//! Each request's own recurrent state: who gets one, who waits, and that it is always current. The
//! rig's [model](super::state_model) checks what every piece starts from.

use super::rig::*;
use super::rules::*;
use crate::*;

/// A prompt that shares no page with one of another `id`.
fn of(id: TokenId, prompt: usize, answer: u32) -> Request {
    Request::new(vec![id; prompt]).max_tokens(Tokens(answer))
}

fn a_layer_at_a_time() -> Rules {
    split(|_, _, limit| Some(Cut::rows(limit).layers(1)))
}

fn waits_for(rig: &Rig, id: u64) -> Awaited {
    rig.scheduler.wait(RequestId(id)).unwrap().on
}

#[test]
fn with_one_state_requests_run_one_at_a_time() {
    let mut rig = Rig::plain(hybrid(1));
    assert_eq!(waits_for(rig.submit([ask(9, 2), ask(9, 1)]).decide(), 1), Awaited::State);
    assert_eq!(rig.drain().steps(), "read 0:0..9, decode 0, read 1:0..9");
}

#[test]
fn a_parked_request_keeps_its_state_and_a_preempted_one_loses_it() {
    let displace = |states, how| {
        let mut rig = Rig::new(hybrid(states).slots(1), urgent_may(how));
        rig.submit([ask(2, 3)]).ticks(1).submit([of(2, 3, 1).priority(1)]).forget().decide();
        let has_state = rig.view().state_of(rig.job(0)).is_some();
        (has_state, rig.drain().only(&["read", "parked", "preempted"]))
    };
    assert_eq!(displace(2, Displace::Evict), (true, "parked 0, read 1:0..3".into()));
    assert_eq!(
        displace(1, Displace::Evict),
        (false, "preempted 0, read 1:0..3, read 0:0..3".into())
    );
    // Parking would free no state, so nobody is parked in vain.
    assert_eq!(displace(1, Displace::Park), (true, "read 1:0..3".into()));
}

#[test]
fn a_stalled_stream_loses_its_state_to_a_waiting_request_without_any_rule() {
    let mut rig = Rig::plain(hybrid(2));
    rig.submit([ask(2, 3)]).ticks(1).scheduler.set_stalled(RequestId(0), true);
    assert_eq!(rig.submit([of(2, 2, 2)]).ticks(1).only(&["preempted"]), "");
    assert_eq!(rig.submit([of(3, 2, 1)]).decide().only(&["preempted", "parked"]), "preempted 0");
    rig.scheduler.set_stalled(RequestId(0), false);
    assert_eq!(rig.drain().answers[&0], [2, 3, 4]);
}

#[test]
fn the_state_of_a_cancelled_request_is_freed_at_its_fence() {
    let mut rig = Rig::plain(hybrid(1));
    rig.submit([ask(9, 2), of(2, 3, 1)]).decide().scheduler.cancel(RequestId(0));
    assert_eq!((rig.decide().states().held, waits_for(&rig, 1)), (1, Awaited::State));
    assert_eq!(rig.drain().steps(), "read 0:0..9, read 1:0..3");
}

#[test]
fn each_layer_starts_from_the_snapshot_once_however_the_chunk_is_sliced() {
    let mut rig = Rig::new(hybrid(8), slices(4));
    rig.submit([ask(4, 1)]).drain().forget().submit([ask(12, 1)]);
    let mut restores = Vec::new();
    while let Some((_, step)) = rig.decide().flights.first() {
        let access = step.pieces[0].state.as_ref().unwrap();
        restores.push(access.from != Some(access.to));
        rig.ticks(1);
    }
    let steps =
        "read[0..1] 1:4..8@8, read[0..1] 1:8..12@12, read[1..2] 1:4..8@8, read[1..2] 1:8..12@12";
    assert_eq!((rig.steps(), restores), (steps.into(), vec![true, false, true, false]));
}

#[test]
fn a_read_that_is_displaced_between_two_layers_goes_on_or_starts_again() {
    let rest = |device: Capabilities| {
        let mut rig = Rig::new(device, a_layer_at_a_time().and(urgent_may(Displace::Evict)));
        rig.submit([ask(4, 1)]).drain().submit([ask(7, 1)]).ticks(1).forget();
        rig.submit([of(2, 3, 1).priority(1)]).drain().steps()
    };
    let urgent = "read[0..1] 2:0..3, read[1..2] 2:0..3";
    assert_eq!(rest(hybrid(4).slots(1)), format!("{urgent}, read[1..2] 1:4..7"));
    let again = "read[0..1] 1:4..7, read[1..2] 1:4..7";
    assert_eq!(rest(hybrid(4).pages(Pages(2))), format!("{urgent}, {again}"));
}

#[test]
fn a_model_with_recurrent_state_gets_no_guesses() {
    let mut rig = Rig::plain(hybrid(1).max_guesses(3));
    rig.submit([ask(2, 3)]).ticks(1).forget().scheduler.guess(RequestId(0), vec![3]);
    assert_eq!(rig.drain().steps(), "decode 0, decode 0");
}

#[test]
fn a_cached_snapshot_gives_way_to_an_admission() {
    let mut rig = Rig::plain(hybrid(2));
    assert_eq!(rig.submit([ask(5, 9)]).ticks(1).states().snapshots, 1);
    assert_eq!(rig.submit([of(2, 3, 1)]).decide().view().running().len(), 2);
}

#[test]
fn an_unfinished_snapshot_gives_way_to_an_admission_between_two_steps() {
    let mut rig = Rig::new(hybrid(2), a_layer_at_a_time().and(urgent_may(Displace::Evict)));
    rig.submit([ask(5, 1)]).decide().submit([of(2, 3, 1).priority(1)]);
    assert_eq!(waits_for(rig.decide(), 1), Awaited::State);
    let steps = "read[0..1] 0:0..5@4, read[0..1] 1:0..3, read[1..2] 1:0..3, read[1..2] 0:0..5";
    assert_eq!((rig.drain().steps(), rig.states().taken), (steps.into(), 0));
}

#[test]
fn a_request_takes_over_the_snapshot_that_it_hits_if_no_other_state_is_left() {
    let mut rig = Rig::plain(hybrid(2));
    rig.submit([ask(5, 1)]).drain().submit([of(2, 2, 2)]).ticks(1).submit([ask(6, 1)]).forget();
    assert_eq!(rig.drain().only(&["started"]), "started 2 at 4");
    assert_eq!((rig.states().snapshots, rig.states().hits), (0, 1));
}

#[test]
fn a_read_that_has_not_begun_makes_do_with_its_snapshot_so_that_another_is_admitted() {
    let mut rig = Rig::plain(hybrid(2));
    rig.submit([ask(5, 1)]).drain().forget().submit([ask(6, 1), of(2, 3, 1)]);
    assert_eq!(rig.drain().steps(), "read 1:4..6 2:0..3");

    // Two reads can't both write the one snapshot.
    let mut rig = Rig::plain(hybrid(2));
    rig.submit([ask(5, 1)]).drain().forget().submit([ask(6, 1), ask(7, 1)]);
    assert_eq!(rig.drain().steps(), "read 1:4..6, read 2:4..7");
}

#[test]
fn nobody_is_preempted_for_a_state_while_a_snapshot_is_being_read() {
    let mut rig = Rig::new(hybrid(2), a_layer_at_a_time().and(urgent_may(Displace::Evict)));
    rig.submit([ask(5, 1)]).drain().submit([ask(6, 3)]).ticks(1).forget();
    rig.submit([of(2, 3, 1).priority(1)]).ticks(3);
    assert_eq!(rig.only(&["read", "preempted"]), "read[1..2] 1:4..6, read[0..1] 2:0..3");
    rig.drain();
}

/// Makes the choices of a random run.
struct Dice(SplitMix);

impl Dice {
    fn below(&mut self, bound: u32) -> u32 {
        (self.0.bits() % u64::from(bound)) as u32
    }

    fn device(&mut self) -> Capabilities {
        let device = hybrid(1 + self.below(7)).slots(1 + self.below(4)).scores_prompts(true);
        let device = device.stages([Stage::new(1), Stage::new(2)]).batch_groups(1 + self.below(2));
        let device = device.pages(Pages(10 + self.below(20))).hidden_buffers(self.below(3));
        let device = device.picture_row(Bytes(8)).whole_pictures(self.below(2) == 0);
        device.lanes([Lanes::Shared, Lanes::Parallel][self.below(2) as usize])
    }

    fn policy(&mut self) -> Rules {
        let rules: [fn() -> Rules; 10] = [
            || chunks(7),
            || slices(5),
            a_layer_at_a_time,
            || sharing(Share::Mixed),
            || sharing(Share::Beside),
            || urgent_may(Displace::Park),
            || urgent_may(Displace::Evict).and(to_shorter()),
            || retain(|_, _| Some(ms(200))),
            snapshots_of_answers,
            || snapshot(|_, _, it| it.at.0.is_multiple_of(8).then_some(true)),
        ];
        rules.iter().filter(|_| self.below(2) == 0).fold(Rules::default(), |all, it| all.and(it()))
    }

    /// A prompt that starts like many others. Past its first rows it is what the rig would answer.
    fn request(&mut self) -> Request {
        let (length, shared, own) = (1 + self.below(24), self.below(24), self.below(3));
        let ids = (0..length).map(|at| if at < shared { at } else { 900 + own });
        let request = Request::new(Vec::from_iter(ids)).max_tokens(Tokens(1 + self.below(12)));
        let request = request.priority(self.below(3) as i32);
        match self.below(8) {
            0 => request.score_prompt_from(Tokens(self.below(length)), 0),
            1 => request.tenant("other"),
            2 if length > 8 => request.picture(picture(2, 5)),
            _ => request,
        }
    }
}

#[test]
fn state_is_current_and_all_requests_end_whatever_befalls_them() {
    let mut hits = 0;
    for seed in 0..400 {
        let mut dice = Dice(SplitMix(seed));
        let mut rig = Rig::new(dice.device(), dice.policy());
        for _ in 0..80 {
            let live: Vec<_> = rig.view().jobs().map(|job| job.id).collect();
            let id = live.get(dice.below(6) as usize).copied().unwrap_or(RequestId(u64::MAX));
            match dice.below(24) {
                0..=4 => _ = rig.submit([dice.request()]),
                5 => rig.scheduler.cancel(id),
                6 => rig.scheduler.stop(id),
                7..=8 => rig.scheduler.set_stalled(id, dice.below(2) == 0),
                9 => rig.scheduler.set_policy(dice.policy()),
                10 if !rig.flights.is_empty() => {
                    let (_, step) = rig.flights.remove(0);
                    rig.scheduler.fence(step.id, Err(Fault::step("planted")));
                }
                _ => _ = rig.tick(),
            }
            rig.decide();
        }
        for id in rig.view().jobs().map(|job| job.id).collect::<Vec<_>>() {
            rig.scheduler.set_stalled(id, false);
        }
        assert_eq!(rig.drain().only(&["ejected"]), "", "seed {seed}");
        hits += rig.states().hits;
    }
    assert!(hits > 800, "only {hits} reads started from a snapshot");
}
