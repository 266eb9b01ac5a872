//! Checks that a step is in flight, or a timer is set, whenever some request could run.

use std::collections::BTreeSet;

use laneway_core::{Event, RequestId, StepId, Time, View};

use super::{Judge, Verdict, ensure};

#[derive(Default)]
pub(super) struct NoIdleWithWork {
    /// The live requests that their callers have not stalled. Each could run, if need be by
    /// displacing a stalled request.
    wanting: BTreeSet<RequestId>,
    in_flight: Vec<StepId>,
    /// The timer that the scheduler set at its last decision, if that left the device idle with
    /// work to do.
    due: Option<Time>,
}

impl Judge for NoIdleWithWork {
    fn hear(&mut self, view: &View, event: &Event<'_>) -> Verdict {
        match *event {
            Event::Arrived(job) | Event::Unstalled(job) => drop(self.wanting.insert(job.id)),
            Event::Ended { job, .. } | Event::Stalled(job) => drop(self.wanting.remove(&job.id)),
            Event::Launched { step, .. } => self.in_flight.push(step.id),
            Event::Stepped { step, .. } | Event::StepFailed { step, .. } => {
                self.in_flight.retain(|&id| id != step.id);
            }
            Event::Decided { wake, reserving, .. } => {
                let is_idle = self.in_flight.is_empty() && !reserving;
                let neglected = self.wanting.first().filter(|_| is_idle);
                let due = std::mem::replace(&mut self.due, neglected.and(wake));
                if let Some(id) = neglected {
                    ensure!(wake.is_some(), "nothing runs and no timer is set, but {id} could run");
                }
                if let Some(due) = due {
                    ensure!(view.now() <= due, "the engine slept through its timer of {due}");
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn at_rest(&self) -> Verdict {
        let Some(id) = self.wanting.first() else { return Ok(()) };
        Err(format!("{id} waits, and nothing will happen"))
    }
}
