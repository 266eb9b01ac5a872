//! Telling a run that will never drain from one that is only long.

use std::collections::BTreeMap;

use laneway_core::{Event, RequestId, Settings, Tokens, View};

/// Counts what a run does between two signs of progress.
pub(super) struct Progress {
    patience: u64,
    furthest: BTreeMap<RequestId, Tokens>,
    /// Since a request last arrived, got further or ended.
    admissions: u64,
    /// Since the last decision ended.
    events: u64,
}

impl Progress {
    pub(super) fn new(settings: Settings) -> Self {
        Self {
            patience: settings.patience.into(),
            furthest: BTreeMap::new(),
            admissions: 0,
            events: 0,
        }
    }

    /// Says how the run is going round in circles, if it is.
    pub(super) fn hear(&mut self, view: &View, event: &Event<'_>) -> Result<(), String> {
        self.events += 1;
        match *event {
            Event::Advised(_) => self.events -= 1,
            Event::Decided { .. } => self.events = 0,
            Event::Admitted(_) => self.admissions += 1,
            Event::Arrived(_) | Event::Ended { .. } => (self.admissions, self.events) = (0, 0),
            Event::Stepped { step, .. } => {
                for job in step.pieces.iter().filter_map(|piece| view.job(piece.id)) {
                    // Only a preemption has any of the encoder's work done twice.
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
        // The guard owes a request one step for each time that its patience runs out.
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
