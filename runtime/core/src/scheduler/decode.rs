//! Putting the streams' next step together.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Excuse, Scheduler};
use crate::{Draft, Job, Lane, Limit, Purpose, Rows, Step};

impl Scheduler {
    /// Launches a decode step, if there is one to run. Returns whether it did.
    pub(super) fn launch_decode(&mut self) -> bool {
        self.counsel.weigh(|| {
            let (step, _) = self.plan_decode().ok()?;
            Some(step.pieces.iter().map(|piece| piece.id).collect::<BTreeSet<_>>())
        });
        match self.plan_decode() {
            Ok((mut step, advised)) => {
                self.turns = self.turns.saturating_sub(1);
                self.add_guesses(&mut step, advised);
                let limit = advised.min(Limit::rows(self.group())).rows.max(Some(step.rows()));
                self.launch(step, limit.unwrap_or_default(), false);
                true
            }
            Err(excuse) => {
                self.turns = 0;
                self.excuse.add(excuse);
                false
            }
        }
    }

    /// The most streams in one step. Equal groups keep every stage of the pipeline busy.
    fn group(&self) -> Rows {
        Rows::of(self.view.streams().len().div_ceil(self.view.capabilities.batch_groups as usize))
    }

    pub(super) fn plan_decode(&self) -> Result<(Step, Limit), Excuse> {
        let (view, layers) = (&self.view, self.view.capabilities.layers());
        let mut ready = Draft::new(Lane::Decode, layers);
        view.streams().filter(|job| self.is_ready(job)).for_each(|job| ready.add(job));

        let said = self.counsel.limit(view, &ready);
        let advised = said.as_ref().map_or(Limit::default(), |said| said.advice);
        let limit = advised.min(Limit::rows(self.group()));

        // The order matters only if someone is left out, so the streams are ranked only then.
        let (mut draft, mut barred_by) = self.fill(ready.jobs.iter().copied(), limit);
        if draft.jobs.len() < ready.jobs.len() {
            let ranked = self.counsel.rank(view, ready.jobs.iter().copied(), Purpose::Serve);
            (draft, barred_by) = self.fill(ranked.map(|id| &view.jobs[id]), limit);
        }
        if draft.jobs.is_empty() {
            return Err(Excuse::by(barred_by.or(said.map(|said| said.rule))));
        }
        self.keep_pace(&draft)?;

        let mut step = self.empty_step(Lane::Decode, 0..layers);
        step.pieces = self.spare_pieces.take();
        step.pieces.reserve(draft.jobs.len());
        for job in &draft.jobs {
            self.add_piece(&mut step, job, job.unwritten(), Rows::ZERO);
        }
        Ok((step, advised))
    }

    /// Drafts the starved streams, and then as many of `streams` as may join. Also returns a rule
    /// that kept one out.
    fn fill<'a>(
        &'a self,
        streams: impl Iterator<Item = &'a Job>,
        limit: Limit,
    ) -> (Draft<'a>, Option<&'a Arc<str>>) {
        let view = &self.view;
        let (mut draft, mut barred_by) =
            (Draft::new(Lane::Decode, view.capabilities.layers()), None);
        self.starved_among(&view.jobs.streams).for_each(|job| draft.add(job));
        for job in streams.filter(|job| !self.starved.contains(&job.id)) {
            let too_slow = |time| {
                let work = draft.work.with(job.unwritten(), true);
                !draft.jobs.is_empty() && view.predict(Lane::Decode, &work) > time
            };
            if limit.rows.is_some_and(|rows| draft.rows() >= rows)
                || limit.time.is_some_and(too_slow)
            {
                break;
            }
            match self.counsel.bars(view, job, &draft) {
                Some(rule) => barred_by = Some(rule),
                None => draft.add(job),
            }
        }
        (draft, barred_by)
    }
}
