//! The simulator reports no violation on a device without bugs, and reports each planted bug under
//! the invariant that the bug breaks.

use laneway_core::{Bytes, Invariant, Rows};
use laneway_engine::Backend;
use laneway_sim::{Bug, Sim, run_is_full};

use crate::rig::{Beside, ByLayers, hybrid_machine, machine, repeated_traffic, run, traffic};

#[test]
fn a_sound_device_does_everything_and_breaks_nothing() {
    for layers in [1, 3, 4] {
        let sims = [machine(), machine().spot_checked()];
        let runs = sims.each_ref().map(|sim| run(sim, Beside(layers), &traffic()));
        for (sim, run) in sims.iter().zip(&runs) {
            assert_eq!(sim.violations(), []);
            assert!(run.has_right_answers(sim, &traffic()));
            let tally = sim.tally();
            assert_eq!((tally.picture_runs, tally.allocations), (3, 8));
            assert!(tally.overlaps > 0 && tally.loans > 0 && tally.experts_streamed > 0);
        }
        let [thorough, spot] = runs.map(|run| run.steps.iter().map(|it| it.1).collect::<Vec<_>>());
        assert_eq!(thorough, spot);
    }
}

#[test]
fn a_read_by_layers_stages_each_layer_once_and_breaks_nothing() {
    for sim in [machine(), machine().spot_checked()] {
        assert!(run(&sim, ByLayers, &traffic()).has_right_answers(&sim, &traffic()));
        assert_eq!((sim.violations(), sim.tally().layers_staged), (vec![], 4));
    }
}

fn guessing_machine() -> Sim {
    Sim::new(machine().capabilities().max_guesses(2))
}

#[test]
fn steps_with_guesses_break_nothing() {
    for sim in [guessing_machine(), guessing_machine().spot_checked()] {
        let run = run(&sim, Beside(4), &traffic());
        assert!(run.has_right_answers(&sim, &traffic()));
        assert!(run.steps.iter().any(|(step, ..)| step.pieces[0].guesses.len() == 2));
        assert_eq!(sim.violations(), []);
    }
}

#[test]
fn each_bug_breaks_its_invariant_first() {
    for &bug in Bug::ALL {
        let (machine, traffic): (fn() -> Sim, _) = match bug {
            Bug::IgnoresGuesses => (guessing_machine, traffic()),
            Bug::ReservationLeavesLookupsOut => (hybrid_machine, traffic()),
            _ if bug.breaks() == Invariant::StateIsCurrent => (hybrid_machine, repeated_traffic()),
            _ => (machine, traffic()),
        };
        for sim in [machine().with_bug(bug), machine().with_bug(bug).spot_checked()] {
            let run = match bug {
                Bug::StagesOverItsLayer => run(&sim, ByLayers, &traffic),
                _ => run(&sim, Beside(4), &traffic),
            };
            let is_right = run.has_right_answers(&sim, &traffic);
            let first = sim.violations().first().and_then(|violation| violation.invariant);
            let found = first.or((!is_right).then_some(Invariant::SameAnswer));
            assert_eq!(found, Some(bug.breaks()), "{bug:?}");
        }
    }
}

#[test]
fn a_run_is_full_at_one_length_only() {
    let lengths = |row, is_last| {
        (0..5000).filter(|&rows| run_is_full(Bytes(row), Rows(rows), is_last)).collect::<Vec<_>>()
    };
    assert_eq!(lengths(10_240, false), [409]);
    assert_eq!(lengths(1024, false), [4096]);
    assert_eq!(lengths(5 << 20, false), [1]);
    assert_eq!(lengths(1 << 20, true), [1, 2, 3, 4]);
}
