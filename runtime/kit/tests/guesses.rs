//! Runs of tokens: guesses save steps, and change nothing that a caller or an invariant can see.

use std::sync::Arc;
use std::time::Duration;

use laneway_core::{
    Capabilities, Event, Invariant, Observer, Pages, RequestId, Rules, Settings, Step, Tokens, View,
};
use laneway_sim::Sim;
use laneway_testkit::figures::Meter;
use laneway_testkit::{Breach, Call, Case, Consumer, Cue, Guesses, Invariants, Trial};

const ALL: [Guesses; 3] = [Guesses::Right, Guesses::Wrong, Guesses::Mixed];

fn sim() -> Sim {
    let device = Capabilities::new(1000, Tokens(256)).slots(2).shared_pages(true).max_guesses(3);
    Sim::new(device.page_size(Tokens(4)).pages(Pages(64)))
}

#[test]
fn right_guesses_save_steps_and_wrong_ones_cost_none() {
    let steps = |guesses| {
        let run = Trial::new(sim()).guesses(guesses).run([Call::sized(5, 41)]);
        let record = &run.assert_sound().assert_finished().records[0];
        assert_eq!((record.tokens.len(), record.token_times.len()), (41, 41));
        record.steps
    };
    let [right, wrong, mixed] = ALL.map(steps);
    assert_eq!((right, wrong), (11, 41));
    assert!(right < mixed && mixed < wrong, "{mixed}");
}

#[test]
fn a_run_stops_where_the_answer_does() {
    let answer = Trial::new(sim()).run([Call::sized(5, 12)]).records.remove(0).tokens;
    for length in 1..12 {
        let [mut by_token, mut by_count] = [(); 2].map(|()| Call::sized(5, 12));
        by_token.request.stop_tokens = vec![answer[length - 1]];
        by_count.stop_after = Some(Tokens::of(length));
        for call in [by_token, by_count, Call::sized(5, length as u32)] {
            let run = Trial::new(sim()).guesses(Guesses::Right).run([call]);
            assert_eq!(run.assert_sound().assert_finished().records[0].tokens, answer[..length]);
        }
    }
}

#[test]
fn a_run_never_overfills_the_buffer_of_a_caller_that_has_stopped() {
    for buffer in 1..10 {
        let call = Call::sized(5, 40).consumer(Consumer::Never);
        let run = Trial::new(sim()).guesses(Guesses::Right).buffer(buffer).run([call]);
        assert_eq!(run.assert_sound().records[0].token_times.len(), buffer);
    }
}

#[test]
fn figures_count_tokens_and_not_steps() {
    let meter = Meter::default();
    let trial = Trial::new(sim()).guesses(Guesses::Mixed).observer(meter.clone());
    trial.run([Call::sized(5, 30).with(|it| it.tenant("a")), Call::sized(9, 12)]).assert_sound();
    let figures = meter.figures();
    assert_eq!((figures.output_tokens, figures.tenants["a"].output_tokens), (42, 30));
}

#[test]
fn a_later_turn_finds_the_pages_that_runs_filled() {
    for guesses in ALL {
        let calls = [Call::sized(5, 20), Call::sized(3, 9).continuing(0, Duration::ZERO)];
        let run = Trial::new(sim()).guesses(guesses).run(calls);
        assert_eq!(run.assert_sound().assert_finished().records[1].cached, Tokens(24));
    }
}

#[test]
fn every_invariant_holds_in_generated_cases_with_guesses() {
    let (mut kinds, mut saved, mut displaced) = ([0; 3], 0, 0);
    for case in (0..1500).map(Case::from_seed) {
        let Some(kind) = ALL.iter().position(|&it| Some(it) == case.guesses) else { continue };
        let run = case.trial(Rules::default).run(case.calls.clone());
        assert_eq!(run.violations, [], "{case:?}");
        kinds[kind] += 1;
        for record in run.records.iter().filter(|it| it.token_times.len() > it.steps as usize) {
            saved += 1;
            displaced += record.preemptions + record.parkings;
        }
    }
    assert!(
        kinds.iter().all(|&it| it > 50) && saved > 100 && displaced > 5,
        "{kinds:?} {saved} {displaced}"
    );
}

#[test]
fn reusing_a_page_that_holds_a_rejected_guess_is_caught() {
    let sim = sim();
    let invariants = Invariants::new(&sim, Settings::default());
    let (mut listener, mut spoilt) = (invariants.clone(), None);
    // The first request's guesses reach the end of its second page, and it is then cancelled. The
    // second request is forged to take that page from the prefix cache.
    let forge = move |view: &View, event: &Event<'_>| {
        let (mut forged, mut event) = (None::<Step>, *event);
        if let Event::Launched { step, .. } = &mut event {
            match &step.pieces[0] {
                piece if piece.id == RequestId(0) => spoilt = Some(piece.pages[..2].to_vec()),
                _ => {
                    let piece = &mut forged.insert(Step::clone(step)).pieces[0];
                    Arc::make_mut(&mut piece.pages)[..2].copy_from_slice(spoilt.as_ref().unwrap());
                    piece.positions.start = Tokens(8);
                }
            }
            *step = forged.as_ref().unwrap_or(step);
        }
        listener.observe(view, &event);
    };
    let calls =
        [Call::sized(5, 20).cancel(Cue::Tokens(1)), Call::sized(9, 1).at(Duration::from_secs(1))];
    Trial::new(sim).guesses(Guesses::Wrong).observer(forge).run(calls).assert_sound();
    let found = invariants.violations();
    let is_it = |it: &laneway_testkit::Violation| {
        it.breach == Breach::Broken(Invariant::MemoryConserved)
            && it.detail.contains("reuses unfinished page")
    };
    assert!(found.iter().any(is_it), "{found:?}");
}
