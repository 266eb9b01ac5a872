//! Checks that no request is passed over more often than the guard's patience without getting any
//! further.
//!
//! When a request is admitted, the earliest arrival in the queue that no rule defers is passed
//! over. A request with a slot is passed over when a step starts a later arrival's read and leaves
//! out the earlier request, which could have run.

use std::collections::BTreeSet;

use itertools::Itertools;
use laneway_core::{Event, IdMap, RequestId, Step, View};

use super::{Judge, Verdict, accepted, certain_end, ensure};

#[derive(Default)]
pub(super) struct NoStarvation {
    patience: u32,
    standings: IdMap<Standing>,
    queued: BTreeSet<RequestId>,
    running: BTreeSet<RequestId>,
    /// Of the reads that the next step starts, the one that arrived last.
    starting: Option<RequestId>,
    /// The reads that start or resume with the next step's chunk. They are not passed over, even if
    /// the chunk's first slice has none of their rows.
    entering: Vec<RequestId>,
}

#[derive(Default)]
struct Standing {
    passed_over: u32,
    /// `furthest` is the most progress that the request has ever had, in rows times layers. `cells`
    /// is its progress now, which a preemption sets back.
    furthest: u64,
    cells: u64,
    /// `most_parts` is the most encoder parts that the request has ever had done. `whole_parts`
    /// counts only the parts of finished tiles, which survive a preemption.
    most_parts: u64,
    whole_parts: u64,
    in_flight: bool,
    is_stalled: bool,
}

impl NoStarvation {
    pub(super) fn new(patience: u32) -> Self {
        // The guard acts only once a request has been passed over, so a patience of 0 behaves as 1.
        Self { patience: patience.max(1), ..Self::default() }
    }

    #[inline]
    fn standing(&mut self, id: RequestId) -> &mut Standing {
        self.standings.get_or_insert_with(id, Default::default)
    }

    /// Counts that the request `id` was passed over by the request `by`, unless it couldn't have
    /// run.
    fn pass_over(&mut self, id: RequestId, by: RequestId) -> Verdict {
        let standing = self.standing(id);
        standing.passed_over += u32::from(!(standing.is_stalled || standing.in_flight));
        let times = standing.passed_over;
        ensure!(times <= self.patience, "{id} was passed over {times} times, last by {by}");
        Ok(())
    }

    fn launch(&mut self, view: &View, step: &Step) -> Verdict {
        step.pieces.iter().for_each(|piece| self.standing(piece.id).in_flight = true);
        let entering = std::mem::take(&mut self.entering);
        let Some(starting) = self.starting.take() else { return Ok(()) };
        let earlier = self.running.range(..starting).filter(|id| !entering.contains(id));
        let earlier = earlier.filter_map(|&id| view.job(id));
        let pages_for = |tokens| view.capabilities().pages_for(tokens).get();
        let able = earlier.filter(|job| job.pages().len() >= pages_for(job.length()));
        able.collect_vec().into_iter().try_for_each(|job| self.pass_over(job.id, starting))
    }

    fn fence(&mut self, view: &View, step: &Step) {
        let encoding = step.encoding.as_ref().zip(view.capabilities().encoder.as_ref());
        for piece in &step.pieces {
            let Some(standing) = self.standings.get_mut(piece.id) else { continue };
            standing.in_flight = false;
            if let Some((encoding, encoder)) = encoding {
                let parts = standing.whole_parts + u64::from(encoding.parts.end);
                if encoding.parts.end == encoder.work(encoding.rows).whole().end {
                    standing.whole_parts = parts;
                }
                if parts > standing.most_parts {
                    (standing.most_parts, standing.passed_over) = (parts, 0);
                }
            }
            let kept = certain_end(piece) + accepted(view, piece) - piece.positions.start;
            standing.cells += u64::from(kept.0) * step.layers.len() as u64;
            if standing.cells > standing.furthest {
                (standing.furthest, standing.passed_over) = (standing.cells, 0);
            }
        }
    }
}

impl Judge for NoStarvation {
    fn hear(&mut self, view: &View, event: &Event<'_>) -> Verdict {
        match *event {
            Event::Arrived(job) | Event::Parked(job) | Event::Preempted(job) => {
                self.running.remove(&job.id);
                self.queued.insert(job.id);
            }
            Event::Admitted(job) => {
                self.queued.remove(&job.id);
                self.running.insert(job.id);
                let is_stalled = |id| self.standings.get(id).is_some_and(|it| it.is_stalled);
                let is_deferred = |id| view.job(id).is_some_and(|it| view.deferral(it).is_some());
                let earliest =
                    self.queued.range(..job.id).find(|id| !is_stalled(**id) && !is_deferred(**id));
                earliest.copied().map_or(Ok(()), |id| self.pass_over(id, job.id))?;
            }
            Event::Started(job) => {
                self.starting = self.starting.max(Some(job.id));
                self.entering.push(job.id);
                let layers = u64::from(view.capabilities().layers());
                self.standing(job.id).cells = u64::from(job.cached.0) * layers;
            }
            Event::Resumed(job) => self.entering.push(job.id),
            Event::Launched { step, .. } => self.launch(view, step)?,
            Event::Stepped { step, .. } => self.fence(view, step),
            Event::Stalled(job) | Event::Unstalled(job) => {
                let standing = self.standing(job.id);
                standing.is_stalled = matches!(event, Event::Stalled(_));
                standing.passed_over = 0;
            }
            Event::Ended { job, .. } => {
                self.standings.remove(job.id);
                self.queued.remove(&job.id);
                self.running.remove(&job.id);
            }
            _ => {}
        }
        Ok(())
    }
}
