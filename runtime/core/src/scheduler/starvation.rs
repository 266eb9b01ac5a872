//! Counting how often a request is passed over, and serving it when that is too often.
//!
//! When a request is admitted, the earliest arrival in the queue that no rule defers is passed over.
//! Those behind it are not: their turn hasn't come, and if they counted, one tenant's backlog would
//! starve all at once and then shut everyone else out. A request with a slot is passed over when it
//! is displaced, or when a step starts a later arrival's read and leaves it out.
//!
//! At the guard's patience a request is starved: it goes first in everything, and can't be
//! displaced, until it gets further. It is still admitted only when no rule defers it.
//!
//! [`Job::passed_over`] also counts the admissions that go ahead of a deferred request at the front
//! of the queue, so that a policy can bound its own deferrals. The guard ignores those.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Scheduler;
use crate::{Correction, Draft, Event, Invariant, Job, Lane, Occasion, Pause, Phase, RequestId};

impl Scheduler {
    /// Of the requests in the queue that came before `admitted`: the earliest, and the earliest
    /// that no rule defers. Call it before `admitted` has its slot, which may use up their quota.
    pub(super) fn passed_in_queue(&mut self, admitted: RequestId) -> [Option<RequestId>; 2] {
        let earlier = |this: &Self, at| this.view.jobs.waiting.get(at).filter(|&id| id < admitted);
        let (first, mut at) = (earlier(self, 0), 0);
        while let Some(id) = earlier(self, at) {
            // A starved request has just had its turn, and the answer that it got then stands.
            if !self.starved.contains(&id) {
                self.ask_to_admit(id);
            }
            if !self.view.deferrals.contains_key(&id) {
                return [first, Some(id)];
            }
            at += 1;
        }
        [first, None]
    }

    /// Whether a starved request waits for a slot, and no rule defers it.
    pub(super) fn any_starves_in_queue(&self) -> bool {
        self.view.jobs.waiting.among(&self.starved).any(|id| !self.view.deferrals.contains_key(&id))
    }

    pub(super) fn pass_over(&mut self, passed: impl IntoIterator<Item = RequestId>, by: RequestId) {
        for id in passed {
            self.view.jobs[id].passed_over += 1;
            let times = *self.passes.entry(id).and_modify(|times| *times += 1).or_insert(1);
            if times >= self.settings.patience && self.starved.insert(id) {
                self.blocked = None;
                let rule = self.culprit(&self.view.jobs[id], &self.view.jobs[by]).cloned();
                self.tell(Event::Corrected(&Correction {
                    invariant: Invariant::NoStarvation,
                    rule: rule.unwrap_or_else(|| "the policy".into()),
                    request: Some(id),
                    detail: format!("{id} was passed over {times} times, and is now served first"),
                }));
            }
        }
    }

    /// Starts a request's count again.
    pub(super) fn forgive(&mut self, id: RequestId) {
        if std::mem::take(&mut self.view.jobs[id].passed_over) > 0 {
            self.passes.remove(&id);
            self.starved.remove(&id);
        }
    }

    /// The starved requests in `set` that are ready, the earliest first.
    pub(super) fn starved_among<'a>(
        &'a self,
        set: &'a BTreeSet<RequestId>,
    ) -> impl Iterator<Item = &'a Job> {
        let starved = self.starved.intersection(set).map(|&id| &self.view.jobs[id]);
        starved.filter(|job| self.is_ready(job))
    }

    /// The rule that has `other` go ahead of `job`.
    pub(super) fn culprit(&self, job: &Job, other: &Job) -> Option<&Arc<str>> {
        let (view, counsel) = (&self.view, &self.counsel);
        let outranks = || counsel.prefers(view, other, job);
        let empty = |lane| Draft::new(lane, view.capabilities.layers());
        match job.phase {
            Phase::Reading => counsel.bars(view, job, &empty(Lane::Read)).or_else(|| {
                let said = counsel.pause(view, job, Occasion::Waiting(other));
                let gives_way = said.filter(|said| said.advice == Pause::GiveWay && job.has_run);
                gives_way.map(|said| said.rule).or_else(outranks)
            }),
            Phase::Decoding => {
                let mut draft = empty(Lane::Decode);
                view.streams().filter(|it| it.id != job.id).for_each(|it| draft.add(it));
                counsel.bars(view, job, &draft).or_else(outranks).or_else(|| {
                    draft.add(job);
                    let paces = || counsel.pace(view, &draft).map(|said| said.rule);
                    counsel.limit(view, &draft).map(|said| said.rule).or_else(paces)
                })
            }
            _ => outranks().or_else(|| counsel.displace(view, other, job).map(|said| said.rule)),
        }
    }
}
