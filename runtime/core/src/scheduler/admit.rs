//! Admission: giving slots and pages to waiting requests, and further pages to streams.
//!
//! A request is admitted only with pages for all that it has to read, so half-read prompts can't
//! deadlock. While the head of the queue doesn't fit, no request that needs pages overtakes it, so
//! a long prompt is admitted in the end.
//!
//! A recurrent state is taken and freed with the pages, so all that is said of them holds for it.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::displace::{self, Displacement};
use super::state::IdleReason;
use super::{Context, Scheduler, explain};
use crate::policy::{Answer, Verdict};
use crate::view::Attempt;
use crate::{
    Admit, Correction, Displace, Ending, Event, Invariant, Pages, Phase, Piece, Purpose, Refusal,
    RequestId, Time,
};

/// The order in which waiting requests are tried: the starved first, and then by the policy's rank.
///
/// Few decisions need more than the two best-ranked requests, so the whole queue is sorted only
/// when a third is needed.
struct AdmissionOrder {
    ids: std::vec::IntoIter<RequestId>,
    is_whole: bool,
}

impl AdmissionOrder {
    fn new(Context { view, policy, queue, .. }: Context<'_>) -> Self {
        let starved = view.jobs.waiting_among(queue.starved());
        let ids: Vec<_> = starved.chain(policy.head_of_queue(view, 2)).collect();
        Self { is_whole: view.waiting().len() <= 2, ids: ids.into_iter() }
    }

    fn next(&mut self, Context { view, policy, .. }: Context<'_>) -> Option<RequestId> {
        if self.ids.len() == 0 && !self.is_whole {
            *self = Self { ids: policy.rank(view, view.waiting(), Purpose::Serve), is_whole: true };
        }
        self.ids.next()
    }
}

impl Scheduler {
    /// Admits waiting requests until the next one doesn't fit.
    pub(super) fn admit(&mut self) {
        let lacks_memory = |head| displace::needed_for(self.context(), head, &[]).is_none();
        if self.queue.blocked().is_some_and(lacks_memory) || self.view.jobs.waiting.is_empty() {
            return;
        }
        self.queue.unblock();
        let mut admitted = Vec::new();
        let (mut order, mut is_stale) = (self.admission_order(), false);
        self.policy.count_influence(|| next_admission(self.context(), &admitted));
        while let Some(id) = order.next(self.context()) {
            if !self.view.jobs.waiting.contains(&id) || !self.may_start(id) {
                continue;
            }
            match displace::needed_for(self.context(), id, &admitted) {
                // This request fits, but an admission since the queue was ranked may have changed
                // the order. The queue is ranked again below.
                Some(_) if is_stale => {}
                Some(victims) if victims.iter().any(|it| displace::must_wait(&self.view, it)) => {
                    return self.queue.hold(victims.into_iter().map(|(id, _)| id));
                }
                Some(victims) => {
                    self.start(id, &victims);
                    admitted.push(id);
                    self.policy.count_influence(|| next_admission(self.context(), &admitted));
                    is_stale = true;
                    continue;
                }
                None => {
                    self.resume_parked(id);
                    // If no step is in flight and every running request is stalled, waiting frees
                    // no memory. Pages must then be taken from a conversation that retains them, or
                    // by preemption.
                    let view = &self.view;
                    let is_still = view.flights.is_empty() && view.running().all(|job| job.stalled);
                    if !(is_still && self.reclaim(Some(id))) {
                        return self.queue.block(id);
                    }
                }
            }
            (order, is_stale) = (self.admission_order(), false);
        }
    }

    fn admission_order(&mut self) -> AdmissionOrder {
        self.regroup();
        AdmissionOrder::new(self.context())
    }

    /// Tells the policy's evaluator how the queue has changed.
    pub(super) fn regroup(&mut self) {
        let changed = self.view.jobs.take_changed();
        if !changed.is_empty() {
            self.policy.regroup(&self.view, changed);
        }
    }

    /// Asks the policy whether a request may start, and returns the answer. Also ends the request
    /// if it is refused, and schedules any review that a rule asks for.
    pub(super) fn may_start(&mut self, id: RequestId) -> bool {
        self.policy.count_influence(|| matches!(verdict(self.context(), id), Verdict::Refuse(_)));
        let answer = self.ask_to_admit(id);
        let review = answer.as_ref().and_then(|(advice, _)| advice.review);
        self.queue.set_review(&mut self.view.jobs[id], review);
        let Some((Admit { verdict, until, .. }, rule)) = answer else { return true };
        match verdict {
            Verdict::Start => return true,
            Verdict::Defer => {
                self.idle.note(IdleReason::until(until.map(|time| (time, id)), &rule))
            }
            Verdict::Refuse(reason) => {
                self.end(id, Ending::Refused(Refusal::ByRule { rule, reason }));
            }
        }
        false
    }

    /// Asks the policy whether a request may start, and records whether it is deferred. Unlike
    /// `may_start`, it doesn't act on a refusal or a review.
    fn ask_to_admit(&mut self, id: RequestId) -> Option<(Admit, Arc<str>)> {
        let job = &self.view.jobs[id];
        let answer = self.policy.admit(&self.view, job);
        let answer = answer.map(|Answer { advice, rule }| (advice, rule.clone()));
        match &answer {
            Some((advice, rule)) if advice.verdict == Verdict::Defer && job.slot.is_none() => {
                let until = advice.until.filter(|&time| time != Time::NEVER);
                self.view.deferrals.insert(id, (rule.clone(), until))
            }
            _ => self.view.deferrals.remove(&id),
        };
        answer
    }

    /// Lets parked requests overtake a `head` that waits for pages. They need no new pages, and
    /// finishing them frees the ones that they hold.
    fn resume_parked(&mut self, head: RequestId) {
        let jobs = &self.view.jobs;
        for id in jobs.parked.ids().filter(|id| jobs.waiting.contains(id)).collect::<Vec<_>>() {
            let view = &self.view;
            let is_due = |id| !view.deferrals.contains_key(&id);
            if view.free_slots() == 0 || view.jobs.waiting_among(self.queue.starved()).any(is_due) {
                return;
            }
            let has_pages = view.memory.lacking(&view.jobs[id]) == Pages::ZERO;
            if id != head && has_pages && self.may_start(id) {
                self.start(id, &[]);
            }
        }
    }

    /// Preempts or parks the requests in `victims`, and gives the waiting request `id` its slot and
    /// pages.
    fn start(&mut self, id: RequestId, victims: &[Displacement]) {
        for &(victim, how) in victims {
            if how == Displace::Evict {
                self.preempt(victim);
            } else {
                self.give_way(victim, id);
                self.park(victim);
            }
        }
        let [first, first_undeferred] = self.overtaken_by(id);

        let pause_start = self.view.pause_start();
        let job = &mut self.view.jobs[id];
        let decodes = job.attempt == Attempt::Complete;
        job.pausing_since = pause_start.filter(|_| decodes);
        self.view.memory.admit(job);
        self.tiles.find_cached(job);
        self.view.jobs.set_phase(id, if decodes { Phase::Decoding } else { Phase::Reading });
        self.tell_of(id, |job| Event::Admitted(job));

        let displaced = victims.iter().map(|&(id, _)| id).filter(|&id| !self.view.jobs[id].stalled);
        let passed: BTreeSet<_> = displaced.chain(first_undeferred).collect();
        // If the earliest waiting request is deferred, its `passed_over` still rises, for rules to
        // see. The guard's own count towards starvation doesn't.
        if let Some(deferred) = first.filter(|first| !passed.contains(first)) {
            self.view.jobs[deferred].passed_over += 1;
        }
        self.pass_over(passed, id);
    }

    /// Returns two of the waiting requests that arrived before `admitted`: the earliest, and the
    /// earliest that no rule defers. Call this before `admitted` has its slot, or a quota that it
    /// fills could make them look deferred.
    fn overtaken_by(&mut self, admitted: RequestId) -> [Option<RequestId>; 2] {
        let earliest =
            |this: &Self, from| this.view.jobs.waiting.range(from..admitted).next().copied();
        let (first, mut from) = (earliest(self, RequestId(0)), RequestId(0));
        while let Some(id) = earliest(self, from) {
            // The policy was already asked about any starved request at the start of this decision,
            // so that answer is still current.
            if !self.queue.is_starved(id) {
                self.ask_to_admit(id);
            }
            if !self.view.deferrals.contains_key(&id) {
                return [first, Some(id)];
            }
            from = RequestId(id.0 + 1);
        }
        [first, None]
    }

    /// Counts that `by` has overtaken each of `passed`, and reports those that are now starved.
    pub(super) fn pass_over(&mut self, passed: impl IntoIterator<Item = RequestId>, by: RequestId) {
        for id in passed {
            let Some(times) = self.queue.pass_over(&mut self.view.jobs[id]) else { continue };
            let rule = explain::culprit(self.context(), &self.view.jobs[id], &self.view.jobs[by]);
            self.tell(Event::Corrected(&Correction {
                invariant: Invariant::NoStarvation,
                rule: rule.cloned().unwrap_or_else(|| "the policy".into()),
                request: Some(id),
                detail: format!("{id} was passed over {times} times, and is now served first"),
            }));
        }
    }

    /// Gives each stream a page for its next row. Returns false if one has to wait for a page.
    pub(super) fn grow_streams(&mut self) -> bool {
        let short = self.view.streams().filter(|job| self.view.memory.needs_page(job));
        for (id, length) in short.map(|job| (job.id, job.length())).collect::<Vec<_>>() {
            // `reclaim` may preempt this very stream, which then no longer needs a page.
            while self.view.jobs[id].phase == Phase::Decoding
                && !self.view.memory.grow(&mut self.view.jobs[id], length)
            {
                if !self.reclaim(None) {
                    return false;
                }
            }
        }
        true
    }

    /// Frees pages by dropping one pin (a conversation's retained pages), or else by preempting one
    /// request other than `spared`. Returns whether it did either.
    ///
    /// No request is preempted while a step in flight may free pages at its fence, so one shortage
    /// preempts only one request.
    fn reclaim(&mut self, spared: Option<RequestId>) -> bool {
        if self.unpin() {
            return true;
        }
        let (view, cx) = (&self.view, self.context());
        let may_free = |it: &Piece| view.job(it.id).is_none() || view.memory.holds_guess_pages(it);
        if view.flights.iter().flat_map(|flight| &flight.step.pieces).any(may_free) {
            return false;
        }
        let others = || view.holders().filter(|job| Some(job.id) != spared);
        let choose = || displace::eviction_order(cx, others()).first().copied();
        self.policy.count_influence(choose);
        let victim = choose().filter(|&id| !view.jobs[id].in_flight);
        victim.map(|id| self.preempt(id)).is_some()
    }
}

/// The request that the policy would admit next, and the requests that it would displace.
fn next_admission(
    cx: Context<'_>,
    admitted: &[RequestId],
) -> Option<(RequestId, Vec<Displacement>)> {
    let mut ranked = cx.policy.rank(cx.view, cx.view.waiting(), Purpose::Serve);
    let head = ranked.find(|&id| verdict(cx, id) == Verdict::Start)?;
    Some((head, displace::needed_for(cx, head, admitted)?))
}

fn verdict(cx: Context<'_>, id: RequestId) -> Verdict {
    cx.policy
        .admit(cx.view, &cx.view.jobs[id])
        .map_or(Verdict::Start, |answer| answer.advice.verdict)
}
