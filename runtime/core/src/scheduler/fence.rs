//! What follows when a step is done.

use std::sync::Arc;
use std::time::Duration;

use super::{Order, Scheduler};
use crate::view::{Attempt, Flight};
use crate::{
    Encoding, Ending, Event, Failure, Fault, Finish, Lane, Phase, Piece, RequestId, Step, StepId,
    Time, Token, TokenId, Tokens,
};

impl Scheduler {
    /// Takes in what the back end returned for a step.
    pub fn fence(&mut self, step: StepId, result: Result<Vec<Token>, Fault>) {
        let flights = &mut self.view.flights;
        let Some(at) = flights.iter().position(|flight| flight.step.id == step) else { return };
        let flight = flights.remove(at);
        for piece in &flight.step.pieces {
            self.view.jobs[piece.id].in_flight = false;
        }
        if flight.exclusive {
            self.start_pauses();
        }
        match result.and_then(|tokens| self.check(&flight.step, tokens)) {
            Ok(tokens) => self.land(flight, tokens),
            Err(fault) => self.crash(&flight.step, &fault),
        }
    }

    /// When the pause of a stream that comes back now begins. A step that was planned without it,
    /// and keeps it out, is part of its absence: the pause then begins at that step's fence.
    pub(super) fn pause_start(&self) -> Option<Time> {
        self.view.flights.iter().all(|flight| !flight.exclusive).then_some(self.view.now)
    }

    fn start_pauses(&mut self) {
        let back = self.view.streams().filter(|job| job.pausing_since.is_none());
        for id in back.map(|job| job.id).collect::<Vec<_>>() {
            self.view.jobs[id].pausing_since = Some(self.view.now);
        }
    }

    fn check(&self, step: &Step, tokens: Vec<Token>) -> Result<Vec<Token>, Fault> {
        let (given, wanted) = (tokens.len(), step.sampled().count());
        if given != wanted {
            return Err(Fault::step(format!("the back end gave {given} tokens for {wanted}")));
        }
        match tokens.iter().find(|token| token.id >= self.view.capabilities.vocabulary) {
            Some(token) => {
                Err(Fault::step(format!("the back end gave unknown token {}", token.id)))
            }
            None => Ok(tokens),
        }
    }

    fn crash(&mut self, step: &Step, fault: &Fault) {
        self.tell(Event::StepFailed { step, fault });
        for piece in &step.pieces {
            match self.view.job(piece.id) {
                Some(_) => self.end(piece.id, Ending::Failed(Failure::Backend(fault.clone()))),
                None => self.discard(piece.id),
            }
        }
        if matches!(fault, Fault::Lost(_)) {
            self.fail_all(fault);
        }
    }

    fn land(&mut self, Flight { step, since, alone, .. }: Flight, tokens: Vec<Token>) {
        let (took, lane) = (self.view.now - since, step.lane);
        if alone {
            self.view.costs.learn(lane, &step.work, took);
        }
        self.chunks.advance(&step, &mut self.view.carries);
        let per_row = took / step.rows().0.max(1);
        let reaches_end = step.layers.end == self.view.capabilities.layers();
        let mut landed = Vec::with_capacity(step.pieces.len());
        for piece in &step.pieces {
            match (self.view.job(piece.id), &step.encoding) {
                (Some(_), Some(encoding)) => self.record_encoding(piece.id, encoding, took),
                (Some(_), None) => self.record(piece, per_row * piece.rows().0, reaches_end),
                (None, _) => {}
            }
            landed.push((piece.id, piece.positions.start, piece.samples));
        }
        self.tell(Event::Stepped { step: &step, took, tokens: &tokens });

        // The step shares each request's answer, which can grow in place once it is gone.
        if let Some(mut step) = Arc::into_inner(step).filter(|_| lane == Lane::Decode) {
            step.pieces.clear();
            self.spare_pieces.set(step.pieces);
        }
        let mut tokens = tokens.into_iter();
        for (id, from, samples) in landed {
            let token = samples.then(|| tokens.next()).flatten();
            let Some(job) = self.view.job(id) else {
                self.discard(id);
                continue;
            };
            let sampled = token.as_ref().map(|token| token.id);
            let (cached, read) = (job.cached, job.progress());
            self.orders.push_back(Order::Report { id, cached, read, token });
            if reaches_end {
                self.publish(id, from);
            }
            if let Some(token) = sampled {
                self.append(id, token);
            }
        }
        if lane == Lane::Read && reaches_end {
            self.share_published();
        }
    }

    /// Brings a request's figures up to date with its piece of a step.
    fn record(&mut self, piece: &Piece, service: Duration, reaches_end: bool) {
        let (id, now) = (piece.id, self.view.now);
        let job = &mut self.view.jobs[id];
        job.service = job.service.saturating_add(service);
        if reaches_end {
            job.written = piece.positions.end;
        }
        job.read = self.chunks.progress(id).unwrap_or(job.written);
        let got_further = job.preemptions == 0 || job.read > job.lost;
        if piece.samples {
            job.generated += Tokens(1);
            job.first_token.get_or_insert(now);
            job.last_token = Some(now);
            job.pause = job.pausing_since.replace(now).map(|since| now - since);
            job.gap = job.awaited_since.replace(now).map(|since| now - since);
        }
        if piece.samples && !piece.decodes {
            (job.attempt, job.yielding) = (Attempt::Complete, false);
            self.begun.retain(|&other| other != id);
            self.view.jobs.set_phase(id, Phase::Decoding);
        }
        if got_further {
            self.forgive(id);
        }
    }

    /// Likewise for an encoder step. Half a tile is lost to a preemption, so after one only a whole
    /// tile counts as getting further.
    fn record_encoding(&mut self, id: RequestId, encoding: &Encoding, service: Duration) {
        let is_whole = self.land_tile(id, encoding);
        let job = &mut self.view.jobs[id];
        job.service = job.service.saturating_add(service);
        if is_whole || job.preemptions == 0 {
            self.forgive(id);
        }
    }

    /// Adds a token to an answer, and ends the request if that is the last.
    fn append(&mut self, id: RequestId, token: TokenId) {
        let job = &mut self.view.jobs[id];
        Arc::make_mut(&mut job.answer).push(token);
        job.latest = token;
        if job.request.stop_tokens.contains(&token) || job.request.stop_after == Some(job.generated)
        {
            self.end(id, Ending::Finished(Finish::Stop));
        } else if job.generated == job.most_allowed {
            self.end(id, Ending::Finished(Finish::Length));
        }
    }
}
