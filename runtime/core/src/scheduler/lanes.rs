//! Which lane goes next, and sending its step off.

use std::ops::Range;
use std::sync::Arc;

use super::{Excuse, Order, Scheduler};
use crate::view::Flight;
use crate::{
    Draft, Event, Job, Lane, Lanes, Pace, Phase, Piece, Rows, Share, Step, StepId, Tokens, Work,
};

impl Scheduler {
    /// Launches one step, if any can start. Returns whether it did.
    pub(super) fn launch_next(&mut self) -> bool {
        let flights = &self.view.flights;
        if flights.iter().any(|flight| flight.exclusive) {
            return false;
        }
        let decodes = flights.iter().filter(|flight| flight.step.lane == Lane::Decode).count();
        let may_decode = decodes < self.view.capabilities.batch_groups as usize;
        let starving = self.starved_among(&self.view.jobs.streams).next().is_some();
        let may_read = decodes == flights.len() && !starving;
        let streams_first = self.turns > 0 || starving;

        if may_decode && streams_first && self.launch_decode() {
            return true;
        }
        if may_read {
            self.counsel.weigh(|| self.outline_read());
            match self.plan_read() {
                // Starting no more decode steps lets those in the pipeline drain.
                Ok(plan) if self.excludes_decoding(plan.share) && decodes > 0 => return false,
                Ok(plan) => return self.launch_read(plan),
                Err(excuse) => self.excuse.add(excuse),
            }
        }
        may_decode && !streams_first && self.launch_decode()
    }

    pub(super) fn excludes_decoding(&self, share: Share) -> bool {
        share != Share::Beside || self.view.capabilities.lanes == Lanes::Shared
    }

    /// Fails if a rule has a finished draft wait. One that a starved request leads never does.
    pub(super) fn keep_pace(&self, draft: &Draft<'_>) -> Result<(), Excuse> {
        let is_starved = draft.lead().is_some_and(|lead| self.starved.contains(&lead.id));
        let Some(said) = self.counsel.pace(&self.view, draft).filter(|_| !is_starved) else {
            return Ok(());
        };
        match said.advice {
            Pace::Until(time) if time > self.view.now => {
                // A rule that gathers requests counts from the oldest, and anew if that one ends.
                let served = draft.jobs.iter().chain(&draft.followers);
                let oldest = served.min_by_key(|job| (job.arrived, job.id));
                Err(Excuse::until(oldest.map(|job| (time, job.id)), said.rule))
            }
            Pace::AfterDecode if draft.lane == Lane::Read && self.view.streams().len() > 0 => {
                Err(Excuse::by(Some(said.rule)))
            }
            _ => Ok(()),
        }
    }

    /// Whether a running request could be in a step that started now.
    pub(super) fn is_ready(&self, job: &Job) -> bool {
        self.could_run(job) && !self.held.contains(&job.id)
    }

    /// Likewise, if it were not about to be displaced. A policy may yet change its mind about that.
    pub(super) fn could_run(&self, job: &Job) -> bool {
        !(job.in_flight || job.stalled || self.view.is_hungry(job))
    }

    /// A step with no rows yet.
    pub(super) fn empty_step(&self, lane: Lane, layers: Range<u32>) -> Step {
        Step {
            id: StepId(self.steps),
            lane,
            work: Work::through(layers.end - layers.start),
            layers,
            pieces: Vec::new(),
            ids: Vec::new(),
            carry: None,
            beside: false,
            loans: Vec::new(),
            staging: None,
            encoding: None,
            tiles: Vec::new(),
        }
    }

    /// Adds a running request's rows at `positions` to `step`.
    pub(super) fn add_piece(&self, step: &mut Step, job: &Job, positions: Range<Tokens>, at: Rows) {
        let reaches_end = step.layers.end == self.view.capabilities.layers();
        let samples = reaches_end && positions.end == job.length();
        match job.phase {
            Phase::Decoding => step.ids.push(job.latest),
            _ => step.ids.extend(job.ids(&positions).into_iter().flatten()),
        }
        if job.phase != Phase::Decoding && step.layers.contains(&0) {
            let (piece, tiles) = (step.pieces.len(), job.tiles.among(&positions));
            step.tiles.extend(tiles.map(|(picture, rows)| ((piece, picture), rows)));
        }
        step.work = step.work.with(positions.clone(), samples);
        step.pieces.push(Piece {
            id: job.id,
            request: job.request.clone(),
            answer: job.answer.clone(),
            slot: job.slot.expect("only running requests are drafted"),
            positions,
            pages: job.pages.clone(),
            carry_at: at,
            decodes: job.phase == Phase::Decoding,
            samples,
            guesses: Vec::new(),
        });
    }

    pub(super) fn launch(&mut self, step: Step, limit: Rows, exclusive: bool) {
        self.steps += 1;
        for piece in &step.pieces {
            self.view.jobs[piece.id].in_flight = true;
        }
        let (step, flights) = (Arc::new(step), &mut self.view.flights);
        flights.iter_mut().for_each(|flight| flight.alone = false);
        let (since, alone) = (self.view.now, flights.is_empty());
        flights.push(Flight { step: step.clone(), since, exclusive, alone });
        self.tell(Event::Launched { step: &step, limit });
        self.orders.push_back(Order::Run(step));
    }
}
