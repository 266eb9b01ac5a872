//! Detects livelock: tells a run that will never finish from one that is merely long.

use std::collections::BTreeMap;

use laneway_core::{Event, RequestId, Settings, Tokens, View};

/// Counts how much the scheduler has done since the last sign of progress.
#[derive(Default)]
pub(super) struct Progress {
    patience: u64,
    furthest: BTreeMap<RequestId, Tokens>,
    /// Admissions since a request last arrived, advanced or ended.
    admissions: u64,
    /// Events since the scheduler last finished a decision.
    events: u64,
}

impl Progress {
    pub(super) fn new(settings: Settings) -> Self {
        Self { patience: settings.patience.into(), ..Self::default() }
    }

    /// Counts `event`, and fails with a description if the run appears to be livelocked.
    pub(super) fn hear(&mut self, view: &View, event: &Event<'_>) -> Result<(), String> {
        self.events += 1;
        match *event {
            Event::Decided { .. } => self.events = 0,
            Event::Admitted(_) => self.admissions += 1,
            Event::Arrived(_) | Event::Ended { .. } => (self.admissions, self.events) = (0, 0),
            Event::Stepped { step, .. } => {
                for job in step.pieces.iter().filter_map(|piece| view.job(piece.id)) {
                    // An encoder step is progress, unless it may be repeating work lost to a
                    // preemption.
                    if step.encoding.is_some() && job.preemptions == 0 {
                        self.admissions = 0;
                    }
                    let furthest = self.furthest.entry(job.id).or_default();
                    if job.read > *furthest {
                        (*furthest, self.admissions) = (job.read, 0);
                    }
                }
            }
            _ => {}
        }
        // The guard gives a starved request a step each time its patience runs out, so a healthy
        // run progresses well within this bound.
        let allowed = 8 * (self.patience + 8) * (view.jobs().len() as u64 + 1);
        let Self { admissions, events, .. } = *self;
        if admissions > allowed {
            return Err(format!("{admissions} admissions in a row took no request any further"));
        }
        if events > allowed {
            return Err(format!("one decision has not ended after {events} events"));
        }
        Ok(())
    }
}
