//! Launching steps: choosing which lane goes next, and acting on the plan that [`cut`](super::cut)
//! has made for it.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::cut::read::{self, Plan};
use super::cut::{decode, snapshots};
use super::{Order, Scheduler, displace};
use crate::plan::lending::Lending;
use crate::view::Attempt;
use crate::{Encoding, Event, Failure, Fault, Lane, Lanes, Limit, RequestId, Rows, Share, Step};

impl Scheduler {
    /// Launches one step, if any can start. Returns whether it did.
    pub(super) fn launch_next(&mut self) -> bool {
        let flights = &self.view.flights;
        if flights.iter().any(|flight| flight.exclusive) {
            return false;
        }
        let decodes = flights.iter().filter(|flight| flight.step.lane == Lane::Decode).count();
        let may_decode = decodes < self.view.capabilities.batch_groups as usize;
        let starving = self.context().starved_among(&self.view.jobs.streams).next().is_some();
        let may_read = decodes == flights.len() && !starving && self.view.reading().len() > 0;
        let streams_first = self.decode_lane.has_credit() || starving;

        if may_decode && streams_first && self.launch_decode() {
            return true;
        }
        if may_read {
            self.policy.count_influence(|| read::outline(self.context()));
            match read::plan(self.context()) {
                // The read needs the device to itself, so the decode steps in flight drain first.
                Ok(plan) if self.excludes_decoding(plan.share) && decodes > 0 => return false,
                Ok(plan) => return self.launch_read(plan),
                Err(reason) => self.idle.note(reason),
            }
        }
        may_decode && !streams_first && self.launch_decode()
    }

    fn excludes_decoding(&self, share: Share) -> bool {
        share != Share::Beside || self.view.capabilities.lanes == Lanes::Shared
    }

    /// Launches a decode step, if there is one to run. Returns whether it did.
    fn launch_decode(&mut self) -> bool {
        self.policy.count_influence(|| {
            let (step, _) = decode::plan(self.context()).ok()?;
            Some(step.pieces.iter().map(|piece| piece.id).collect::<BTreeSet<_>>())
        });
        match decode::plan(self.context()) {
            Ok((mut step, advised)) => {
                self.decode_lane.spend_credit();
                // Add no guesses while an admission is waiting to displace requests, because it may
                // be waiting for guesses to give their pages back.
                if !self.queue.is_holding() {
                    self.decode_lane.add_guesses(&mut self.view, &mut step, advised);
                }
                let limit = advised.min(Limit::rows(decode::group_size(&self.view)));
                let rows = limit.rows.unwrap_or_default().max(step.rows());
                self.launch(step, rows, false);
                true
            }
            Err(reason) => {
                self.decode_lane.set_credit(0);
                self.idle.note(reason);
                false
            }
        }
    }

    /// Launches a planned read step, unless the upload ring must grow first. Returns whether it
    /// did.
    fn launch_read(&mut self, plan: Plan) -> bool {
        let Plan { share, mut step, limit, primary, stands_in, crowds_out, chunk, correction } =
            plan;
        let has_streams = self.view.streams().len() > 0;
        if let Err(too_small) = self.rings.fit(&self.view, &self.policy, &step) {
            // Growing the upload ring stalls the device. That is reported as a correction only if
            // there are streams that were meant to go on decoding.
            if let Some(it) = too_small.filter(|_| has_streams && share != Share::Blocking) {
                self.tell(Event::Corrected(&it));
            }
            return false;
        }
        if let Some(correction) = correction {
            self.tell(Event::Corrected(&correction));
        }

        let capabilities = &self.view.capabilities;
        let loan = |lending: Lending| match chunk.as_ref().and_then(|chunk| chunk.loan_rows) {
            Some(slice) => lending.loan_with_staging(slice),
            None => lending.loan(step.rows()),
        };
        step.loans =
            capabilities.stages.iter().map(|stage| stage.lending.map_or(0, loan)).collect();
        step.beside = has_streams && share == Share::Beside;
        self.read_lane.set_staged(step.staging.map(|_| primary));
        let streams_go_next = match share {
            // Even a blocking read lets the streams take a step once it has finished a prompt.
            Share::Blocking => step.sampled().next().is_some(),
            Share::Beside => true,
            Share::Mixed => crowds_out,
        };
        self.decode_lane.set_credit(if streams_go_next { capabilities.batch_groups } else { 0 });

        let mut readers: Vec<_> = match chunk {
            Some(chunk) if step.layers != (0..capabilities.layers()) => {
                let members = chunk.members().collect();
                step.hidden_buffer = self.read_lane.keep(&mut self.view, chunk);
                members
            }
            _ => step.pieces.iter().filter(|piece| !piece.decodes).map(|piece| piece.id).collect(),
        };
        if let Some(encoding) = &mut step.encoding {
            self.begin_encoding(primary, encoding);
        }
        readers.sort_by_key(|&id| id != primary);
        let starts = |id: &RequestId| self.view.jobs[*id].attempt == Attempt::Unstarted;
        let newest = readers.iter().copied().filter(starts).max();
        if !stands_in && let Some(incumbent) = self.read_lane.take_over(&readers) {
            self.give_way(incumbent, readers[0]);
        }
        readers.iter().for_each(|&id| self.run_read(id));
        self.launch(step, limit, self.excludes_decoding(share));
        if let Some(newest) = newest {
            let earlier = self.view.jobs.running.ids().take_while(|&id| id < newest);
            let left = earlier.filter(|&id| self.view.could_run(&self.view.jobs[id]));
            self.pass_over(left.filter(|id| !readers.contains(id)).collect::<Vec<_>>(), newest);
        }
        true
    }

    /// Gives an encoder step the hidden buffers that it needs. If too few are free, it first
    /// preempts requests that hold some.
    fn begin_encoding(&mut self, id: RequestId, encoding: &mut Encoding) {
        while self.tiles.lacks_buffers(&self.view.jobs[id], encoding) {
            let holders = self.view.holders().filter(|job| job.tiles.begun().is_some());
            self.preempt(displace::eviction_order(self.context(), holders)[0]);
        }
        self.tiles.begin(&mut self.view.jobs[id], encoding);
    }

    /// Records that a request lets `to` go first, if it is a read that has begun.
    pub(super) fn give_way(&mut self, id: RequestId, to: RequestId) {
        let job = &mut self.view.jobs[id];
        if matches!(job.attempt, Attempt::Running | Attempt::Paused) {
            (job.attempt, job.yielding) = (Attempt::Paused, false);
            job.gave_way += 1;
            self.tell_of(id, |job| Event::GaveWay { job, to });
        }
    }

    /// Records that a read starts or resumes in the step that is being launched.
    fn run_read(&mut self, id: RequestId) {
        let job = &mut self.view.jobs[id];
        job.has_run = true;
        match std::mem::replace(&mut job.attempt, Attempt::Running) {
            Attempt::Unstarted => {
                self.queue.set_review(job, None);
                self.tell_of(id, |job| Event::Started(job));
            }
            Attempt::Paused => self.tell_of(id, |job| Event::Resumed(job)),
            Attempt::Running | Attempt::Complete => {}
        }
    }

    /// Tells each piece which recurrent states it reads and writes.
    fn assign_states(&mut self, step: &mut Step) {
        for piece in &mut step.pieces {
            let wanted = || match step.layers.start {
                0 => snapshots::wanted(self.context(), piece),
                _ => Vec::new(),
            };
            self.policy.count_influence(|| BTreeSet::from_iter(wanted().iter().map(|it| it.at)));
            let (wanted, view) = (wanted(), &mut self.view);
            piece.state = Some(view.memory.access(&view.jobs[piece.id], &piece.positions, wanted));
        }
    }

    fn launch(&mut self, mut step: Step, limit: Rows, exclusive: bool) {
        if self.view.memory.is_recurrent() && !step.layers.is_empty() {
            self.assign_states(&mut step);
        }
        let step = Arc::new(step);
        self.view.launch(step.clone(), exclusive);
        self.tell(Event::Launched { step: &step, limit });
        self.outbox.push(Order::Run(step));
    }

    /// Records the result of [`Order::Reserve`].
    pub fn reserved(&mut self, result: Result<(), Fault>) {
        let Some((slot_sizes, needed_by)) = self.rings.finish_growth() else { return };
        match (result, needed_by) {
            (Ok(()), _) => {
                self.view.ring = slot_sizes;
                self.tell(Event::Reserved);
            }
            (Err(fault), _) if self.view.ring.is_empty() || matches!(fault, Fault::Lost(_)) => {
                self.rings.mark_missing();
                self.fail_all(&fault);
            }
            (Err(fault), Some(id)) => self.fail(id, Failure::Backend(fault)),
            // The old upload rings are still large enough for any text. Growing them is tried again
            // when a picture needs it.
            (Err(_), None) => {}
        }
    }
}
