//! Why a request is in no step.

use std::sync::Arc;

use super::Scheduler;
use crate::policy::Verdict;
use crate::view::Flight;
use crate::{Awaited, Job, Lane, Phase, RequestId, Wait};

impl Scheduler {
    /// What a request waits for after the latest decision, unless it is in a step or has ended.
    ///
    /// Finding the rule behind a wait puts more questions to the policy.
    pub fn wait(&self, id: RequestId) -> Option<Wait> {
        let job = self.view.job(id).filter(|job| !job.in_flight)?;
        let (on, rule) = match job.phase {
            _ if job.stalled => (Awaited::Caller, None),
            Phase::Decoding if self.view.is_hungry(job) => (Awaited::Pages, None),
            Phase::Decoding => (Awaited::Decode, self.keeps_from_decoding(job)),
            Phase::Reading => (Awaited::Read, self.keeps_from_reading(job)),
            _ => self.keeps_in_queue(job),
        };
        Some(Wait { on, rule })
    }

    fn keeps_in_queue(&self, job: &Job) -> (Awaited, Option<Arc<str>>) {
        let said = self.counsel.admit(&self.view, job);
        if let Some(said) = said.filter(|said| said.advice.verdict == Verdict::Defer) {
            return (Awaited::Admission, Some(said.rule.clone()));
        }
        let mut overtakers = self.view.running().filter(|other| other.id > job.id);
        let rule = overtakers.find_map(|other| self.culprit(job, other)).cloned();
        (if self.view.free_slots() == 0 { Awaited::Slot } else { Awaited::Pages }, rule)
    }

    fn keeps_from_reading(&self, job: &Job) -> Option<Arc<str>> {
        if let Some((_, lead)) = self.flying(Lane::Read) {
            return self.culprit(job, lead).cloned();
        }
        match (self.plan_read(), self.lead()) {
            (Err(excuse), _) => excuse.rule,
            (_, Ok(lead)) if lead.id != job.id => self.culprit(job, lead).cloned(),
            // It has the lane, and the streams have their turn.
            _ => self.sharer(job).filter(|_| self.flying(Lane::Decode).is_some()),
        }
    }

    fn keeps_from_decoding(&self, job: &Job) -> Option<Arc<str>> {
        if let Some((_, read)) = self.flying(Lane::Read).filter(|(flight, _)| flight.exclusive) {
            return self.sharer(read);
        }
        match self.flying(Lane::Decode) {
            Some((flight, _)) if job.last_token > Some(flight.since) => None,
            Some((_, lead)) => self.culprit(job, lead).cloned(),
            None => self.plan_decode().err()?.rule,
        }
    }

    /// The rule that says how `read` shares the device with the streams.
    fn sharer(&self, read: &Job) -> Option<Arc<str>> {
        Some(self.counsel.share(&self.view, read)?.rule.clone())
    }

    /// A step in flight on `lane`, and the first of its requests that is live.
    fn flying(&self, lane: Lane) -> Option<(&Flight, &Job)> {
        let flight = self.view.flights.iter().find(|flight| flight.step.lane == lane)?;
        Some((flight, flight.step.pieces.iter().find_map(|piece| self.view.job(piece.id))?))
    }
}
