//! An injected fault hits the step or allocation that it names, and only the requests involved.

use std::time::Duration;

use laneway_core::{Failure, Fault, StepId};
use laneway_engine::Error;
use laneway_sim::Mishap;

use crate::rig::{Beside, machine, run, traffic};

/// Runs the test traffic with `mishap` injected, and says how each of its three requests ends.
fn endings(mishap: Mishap) -> Vec<&'static str> {
    let sim = machine().with_mishaps([mishap]);
    let answers = run(&sim, Beside(4), &traffic()).answers;
    assert_eq!((sim.violations(), sim.tally().mishaps), (vec![], 1));
    let ending = |(answer, (_, request))| match answer {
        Ok(tokens) if tokens == sim.answer(&request) => "right",
        Err(Error::Failed(Failure::Backend(Fault::Step(_)))) => "failed",
        Err(Error::Failed(Failure::Backend(Fault::Lost(_)))) => "lost",
        other => panic!("{other:?}"),
    };
    answers.into_iter().zip(traffic()).map(ending).collect()
}

#[test]
fn a_fault_ends_the_requests_that_it_touches() {
    assert_eq!(endings(Mishap::FailedAllocation(0)), ["failed", "failed", "right"]);
    assert_eq!(endings(Mishap::FailedStep(StepId(2))), ["right", "failed", "right"]);
    assert_eq!(endings(Mishap::LostDevice(StepId(2))), ["lost"; 3]);
}

#[test]
fn a_late_fence_is_passed_by_later_ones() {
    let late = Mishap::LateFence(StepId(1), Duration::from_secs(1));
    assert_eq!(endings(late), ["right"; 3]);
    let steps = run(&machine().with_mishaps([late]), Beside(4), &traffic()).steps;
    let place = steps.iter().position(|(step, ..)| step.id == StepId(1)).unwrap();
    assert!(place > 2 && steps[place].2 > Duration::from_secs(1));
}
