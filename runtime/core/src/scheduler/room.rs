//! Whether a waiting request has room, and who would have to make it.

use super::Scheduler;
use crate::{Displace, Job, Occasion, PageId, Pages, Pause, Phase, Purpose, RequestId, Tokens};

impl Scheduler {
    /// Who must be parked or evicted for a request to be seated: nobody, if there is room already.
    /// Either all the room can be made, or nobody is disturbed.
    pub(super) fn room_for(
        &self,
        id: RequestId,
        just_admitted: &[RequestId],
    ) -> Option<Vec<(RequestId, Displace)>> {
        let job = &self.view.jobs[id];
        let mut needs_slot = self.view.free_slots() == 0;
        if !needs_slot && self.shortfall(job, &self.reusable(job)) == Pages::ZERO {
            return Some(Vec::new());
        }
        let holders = self.movable_for(job, just_admitted);
        if holders.is_empty() {
            return None;
        }

        let reusable = self.reusable(job);
        let (mut short, mut room) = (self.shortfall(job, &reusable), Vec::new());
        for &(holder, may) in &holders {
            if short > Pages::ZERO && may == Displace::Evict {
                let freed = self.freed_by(holder, &reusable);
                if freed > Pages::ZERO {
                    short -= freed;
                    needs_slot &= holder.slot.is_none();
                    room.push((holder.id, Displace::Evict));
                }
            }
        }
        if needs_slot {
            let mut seated = holders.iter().filter(|(holder, _)| holder.slot.is_some());
            room.push(seated.find_map(
                |&(holder, may)| match self.chunks.is_shared(holder.id) {
                    false => Some((holder.id, Displace::Park)),
                    // The others in its chunk couldn't go on without it, so it can't be parked.
                    true => (may == Displace::Evict).then_some((holder.id, may)),
                },
            )?);
        }
        (short == Pages::ZERO).then_some(room)
    }

    /// The cached pages that `job` would start from.
    pub(super) fn reusable(&self, job: &Job) -> Vec<PageId> {
        if job.phase == Phase::Parked { Vec::new() } else { self.view.cached_pages(job, 0) }
    }

    /// How many more pages than there are `job` needs.
    fn shortfall(&self, job: &Job, reusable: &[PageId]) -> Pages {
        let view = &self.view;
        let held_by_others = reusable.iter().filter(|&&page| view.ledger.holders(page) > 0);
        let needed = view.lacking(job) - Pages::of(held_by_others.count());
        if needed == Pages::ZERO {
            return needed;
        }
        // Without a page to spare for each stream, the newcomer would be its first victim.
        let will_grow = |stream: &&Job| {
            stream.prompt + stream.most_allowed - Tokens(1) > view.span(stream.pages.len())
        };
        needed + Pages::of(view.streams().filter(will_grow).count()) - view.free_pages()
    }

    /// How many pages evicting `holder` would gain for a request that shares `reusable`.
    fn freed_by(&self, holder: &Job, reusable: &[PageId]) -> Pages {
        let gains = |&(at, page): &(usize, &PageId)| {
            self.view.ledger.holders(*page) == 1 && reusable.get(at) != Some(page)
        };
        Pages::of(holder.pages.iter().enumerate().filter(gains).count())
    }

    /// Those that `job` may displace, each with how, in the order that they go.
    fn movable_for(&self, job: &Job, just_admitted: &[RequestId]) -> Vec<(&Job, Displace)> {
        let is_safe =
            |id| id == job.id || self.starved.contains(&id) || just_admitted.contains(&id);
        let holders = self.holders().filter(|holder| !is_safe(holder.id));
        let mut movable: Vec<_> = holders
            .map(|holder| (holder, self.may_displace(job, holder)))
            .filter(|&(_, may)| may != Displace::No)
            .collect();
        movable.sort_unstable_by_key(|(holder, _)| holder.id);
        let order = self.victims(movable.iter().map(|&(holder, _)| holder)).into_iter();
        let places = order.filter_map(|id| movable.binary_search_by_key(&id, |it| it.0.id).ok());
        places.map(|place| movable[place]).collect()
    }

    fn may_displace(&self, job: &Job, holder: &Job) -> Displace {
        if holder.stalled {
            return Displace::Evict;
        }
        let said = self.counsel.displace(&self.view, job, holder);
        said.map(|said| said.advice).unwrap_or_else(|| {
            // A read that gives way to a waiting prompt gives it its slot, if there is no other.
            let gives_way = || {
                let said = self.counsel.pause(&self.view, holder, Occasion::Waiting(job));
                holder.yielding || said.is_some_and(|said| said.advice == Pause::GiveWay)
            };
            let leads = self.begun.last() == Some(&holder.id);
            if leads && !job.has_run && gives_way() { Displace::Park } else { Displace::No }
        })
    }

    /// Every request that holds pages.
    pub(super) fn holders(&self) -> impl Iterator<Item = &Job> {
        self.view.running().chain(self.view.jobs.among(&self.view.jobs.parked))
    }

    /// `holders` in the order that they lose their room: the stalled first, the starved last.
    pub(super) fn victims<'a>(&self, holders: impl Iterator<Item = &'a Job>) -> Vec<RequestId> {
        let mut order: Vec<_> = self.counsel.rank(&self.view, holders, Purpose::Evict).collect();
        order.sort_by_cached_key(|id| (!self.view.jobs[*id].stalled, self.starved.contains(id)));
        order
    }
}
