//! Filling a prompt's last chunk with other prompts.

use std::collections::HashSet;
use std::time::Duration;

use super::Scheduler;
use super::chunk::Chunk;
use super::slice::Bounds;
use crate::{Cut, Draft, Job, Lane, Limit, Rows, Tokens};

impl Scheduler {
    /// Adds each waiting prompt that fits whole, and that would be read on the lead's terms.
    pub(super) fn add_companions<'a>(
        &'a self,
        chunk: &mut Chunk,
        lead: &Job,
        draft: &mut Draft<'a>,
        bounds: Bounds,
    ) {
        let view = &self.view;
        let share = self.share_of(lead);
        let paused = self.begun.iter().rfind(|&&id| id != lead.id).map(|&id| &view.jobs[id]);
        // A chunk that is sliced anyway may grow, but not so much that its lead waits twice as long.
        let alone = view.predict(Lane::Read, &draft.work);
        let sliced = if bounds.by_layers { alone.saturating_mul(2) } else { Duration::ZERO };
        let time = bounds.time.map_or(Duration::MAX, |time| time.max(sliced));
        let mut limit = bounds.rows + bounds.riders.rows;
        // A prompt that can soon take its next page from the cache waits for that.
        let begun = self.begun.iter().filter_map(|&id| self.coming_keys(&view.jobs[id]).first());
        let mut coming: HashSet<_> = begun.chain(self.coming_keys(lead)).collect();

        for job in self.contenders().filter(|job| job.id != lead.id) {
            let (rows, work) = (job.remaining().rows(), draft.work.with(job.unwritten(), true));
            let fits = work.rows <= limit && view.predict(Lane::Read, &work) <= time;
            let is_busy = job.unencoded > Tokens::ZERO || self.chunks.of(job.id).is_some();
            if !fits || !self.is_ready(job) || is_busy {
                continue;
            }
            if self.wanted_key(job).is_some_and(|key| coming.contains(key)) {
                draft.followers.push(job);
                continue;
            }
            let own = self.counsel.limit(view, &self.draft_for(job, share));
            let own = own.map_or(Limit::default(), |said| said.advice);
            let own_limit = limit.min(own.rows.unwrap_or(Rows::MAX));
            let takes_whole = |cut: Cut| cut.rows >= rows && !cut.by_layers;
            if work.rows <= own_limit
                && own.time.is_none_or(|own| bounds.time.is_some_and(|time| time <= own))
                && self.share_of(job) == share
                && self.counsel.split(view, job, own_limit).is_none_or(|it| takes_whole(it.advice))
                && paused.is_none_or(|paused| self.would_give_way(paused, job))
                && self.counsel.bars(view, job, draft).is_none()
            {
                limit = own_limit;
                chunk.add(job.id, job.unwritten());
                draft.add(job);
                coming.extend(self.coming_keys(job));
            }
        }
    }
}
