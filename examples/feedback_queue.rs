//! FastServe's skip-join multi-level feedback queue, which favours requests that end soon.
//!
//! Each level allows a request twice as much step time as the level above. A request joins the
//! highest level whose time is enough to read its prompt, and drops a level when it has used that
//! time up. It is parked when a request on a higher level needs its slot. A request that is in no
//! step for too long goes back to the top.

use std::collections::HashMap;
use std::time::Duration;

use laneway::policies::{Registry, Source};
use laneway::{Displace, Event, Job, Lane, Policy, Purpose, RequestId, Rules, Time, View, Work};

const LOWEST: u32 = 15;

struct FeedbackQueue {
    quantum: Duration,
    starving: Duration,
    places: HashMap<RequestId, Standing>,
}

struct Standing {
    level: u32,
    /// The total time of the steps that the request has been in since it reached its current
    /// `level`.
    used: Duration,
    last_served: Time,
}

impl FeedbackQueue {
    fn level(&self, job: &Job) -> Option<u32> {
        Some(self.places.get(&job.id)?.level)
    }
}

impl Policy for FeedbackQueue {
    fn rank(&self, _: &View, job: &Job, purpose: Purpose) -> Option<f64> {
        let level = f64::from(self.level(job)?);
        Some(if purpose == Purpose::Serve { level } else { -level })
    }

    fn displace(&self, _: &View, job: &Job, holder: &Job) -> Option<Displace> {
        (self.level(job)? < self.level(holder)?).then_some(Displace::Park)
    }

    fn observe(&mut self, view: &View, event: &Event<'_>) {
        let (now, quantum) = (view.now(), |level: u32| self.quantum * (1 << level));
        match *event {
            Event::Arrived(job) => {
                let work = Work::through(view.capabilities().layers());
                let read = view.predict(Lane::Read, &work.with(job.cached..job.prompt, true));
                let level = (0..LOWEST).find(|&level| read <= quantum(level)).unwrap_or(LOWEST);
                self.places
                    .insert(job.id, Standing { level, used: Duration::ZERO, last_served: now });
            }
            Event::Stepped { step, took, .. } => {
                for piece in &step.pieces {
                    let Some(place) = self.places.get_mut(&piece.id) else { continue };
                    (place.used, place.last_served) = (place.used + took, now);
                    if place.used >= quantum(place.level) && place.level < LOWEST {
                        (place.level, place.used) = (place.level + 1, Duration::ZERO);
                    }
                }
                let is_starved = |place: &&mut Standing| now - place.last_served > self.starving;
                for place in self.places.values_mut().filter(is_starved) {
                    (place.level, place.used) = (0, Duration::ZERO);
                }
            }
            Event::Ended { job, .. } => drop(self.places.remove(&job.id)),
            _ => {}
        }
    }
}

const POLICY: &str = "
    overdue_first(passes: 512)
    feedback_queue(quantum: 50ms, starving: 5s)
    read_beside(pause: 4 steps)
";

/// Builds a policy under which short requests don't wait for long answers to end.
pub fn policy() -> Rules {
    let registry = Registry::default().rule("feedback_queue", |arguments| {
        let (quantum, starving) = (arguments.required("quantum")?, arguments.required("starving")?);
        Ok(FeedbackQueue { quantum, starving, places: HashMap::new() })
    });
    registry.build(&Source::new("feedback.lane", POLICY)).expect("the policy is valid")
}

fn main() {
    laneway_testkit::check(policy);
}
