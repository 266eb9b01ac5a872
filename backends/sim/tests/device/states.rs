//! A simulated hybrid model's answers depend on its recurrent states, coordinates and lookups.

use laneway_core::{Bytes, Lane, Recurrence, StepId};
use laneway_engine::Backend;
use laneway_sim::{Bug, Mishap, Sim};

use crate::rig::{Beside, ByLayers, hybrid_machine, repeated_traffic, request, run};

#[test]
fn a_sound_device_restores_a_snapshot_however_the_reads_are_cut() {
    let traffic = repeated_traffic();
    for layers in [Some(1), Some(3), Some(4), None] {
        for sim in [hybrid_machine(), hybrid_machine().spot_checked()] {
            let run = match layers {
                Some(layers) => run(&sim, Beside(layers), &traffic),
                None => run(&sim, ByLayers, &traffic),
            };
            assert_eq!(sim.violations(), []);
            assert!(run.has_right_answers(&sim, &traffic));
            assert_eq!((sim.tally().snapshots, sim.tally().restores), (3, 1));
        }
    }
}

#[test]
fn each_mistake_with_state_is_named_and_changes_the_answer() {
    let bugs = [
        (Bug::NeverClearsState, "is stale: it holds garbage"),
        (Bug::SkipsRestore, "is stale: it sums up"),
        (Bug::SnapshotsTooLate, "is stale: it sums up 1500 tokens of request 0"),
        (Bug::SharesState, "is shared"),
        (Bug::AppliesRowTwice, "rows are applied twice"),
    ];
    for (bug, words) in bugs {
        // The long prompt leaves a snapshot, from which its repeat starts.
        let first = if bug == Bug::SharesState { 0 } else { 2 };
        let traffic = &repeated_traffic()[first..];
        for sim in [hybrid_machine(), hybrid_machine().spot_checked()] {
            let sim = sim.with_bug(bug);
            assert!(!run(&sim, Beside(1), traffic).has_right_answers(&sim, traffic), "{bug:?}");
            let violation = sim.violations()[0].to_string();
            assert!(violation.contains(words), "{bug:?}: {violation}");
        }
    }
}

#[test]
fn no_request_starts_from_a_snapshot_that_a_failed_step_was_writing() {
    let traffic = [0, 1000].map(|arrival| (arrival, request(40, 3)));
    for step in 0..4 {
        let sim = hybrid_machine().with_mishaps([Mishap::FailedStep(StepId(step))]);
        let answers = run(&sim, Beside(1), &traffic).answers;
        assert!(answers[0].is_err() && answers[1] == Ok(sim.answer(&traffic[1].1)));
        assert_eq!((sim.violations(), sim.tally().restores), (vec![], 0));
    }
}

#[test]
fn a_pictures_columns_matter_only_to_a_device_with_coordinates() {
    let with_columns = repeated_traffic().remove(2).1;
    let mut without = with_columns.clone();
    without.pictures[0].columns = None;
    for coordinates in [false, true] {
        let sim = Sim::new(hybrid_machine().capabilities().coordinates(coordinates));
        assert_eq!(sim.answer(&with_columns) != sim.answer(&without), coordinates);
    }
}

#[test]
fn a_tables_rows_go_up_once_in_full_runs_on_both_lanes() {
    for layers in [1, 4] {
        let sim = hybrid_machine();
        let run = run(&sim, Beside(layers), &[(0, request(1000, 6))]);
        // One upload holds 409 rows.
        assert_eq!(run.steps.iter().filter(|it| it.0.lane == Lane::Decode).count(), 5);
        assert_eq!((sim.violations(), sim.tally().lookup_runs), (vec![], 3 + 5));
    }
}

#[test]
fn one_state_is_enough() {
    let sim = Sim::new(hybrid_machine().capabilities().recurrence(Recurrence::new(1, Bytes(1))));
    assert!(run(&sim, Beside(1), &repeated_traffic()).has_right_answers(&sim, &repeated_traffic()));
    assert_eq!((sim.violations(), sim.tally().snapshots), (vec![], 0));
}
