//! Checks that no rule defers a request for ever. The guard obeys every deferral, so only a test
//! can catch this.
//!
//! A deferral is justified while any request that was running when it began still runs, as under a
//! quota. It is also justified until the time that its rule first named, as under a rate limit.
//! After both, at most `patience` later arrivals may be admitted before the deferred request.

use std::collections::BTreeSet;

use laneway_core::{Event, RequestId, Time, View};

use super::{Judge, Verdict, ensure};

pub(super) struct DeferralsEnd {
    patience: u32,
    watched: Option<Deferral>,
}

/// The deferral of the earliest request in the queue, for as long as it lasts without a break.
struct Deferral {
    id: RequestId,
    until: Option<Time>,
    /// The requests that have held their slots since the deferral began.
    holders: BTreeSet<RequestId>,
    admissions: u64,
}

impl DeferralsEnd {
    pub(super) fn new(patience: u32) -> Self {
        Self { patience, watched: None }
    }
}

impl Judge for DeferralsEnd {
    fn hear(&mut self, view: &View, event: &Event<'_>) -> Verdict {
        let Event::Admitted(admitted) = *event else { return Ok(()) };
        let watched = self.watched.take();
        let earliest = view.waiting().next().filter(|job| job.id < admitted.id);
        let deferred = earliest.and_then(|job| Some((job.id, view.deferral(job)?)));
        let Some((id, (rule, until))) = deferred else { return Ok(()) };

        let deferral = watched.filter(|it| it.id == id).unwrap_or_else(|| {
            let holders = view.running().map(|job| job.id).collect();
            Deferral { id, until, holders, admissions: 0 }
        });
        let Deferral { until, holders, admissions, .. } = self.watched.insert(deferral);
        holders.retain(|&id| id != admitted.id && view.job(id).is_some_and(|it| it.slot.is_some()));
        let mut holders = holders.iter().filter_map(|&id| view.job(id));
        if holders.all(|job| job.stalled) && until.is_none_or(|time| time <= view.now()) {
            *admissions += 1;
            // The count equals `patience + 1` only once, so a deferral is reported only once.
            ensure!(
                *admissions != u64::from(self.patience) + 1,
                "{rule} deferred {id} while {admissions} later arrivals were admitted, and may do so for ever"
            );
        }
        Ok(())
    }
}
