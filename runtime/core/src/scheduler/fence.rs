//! The fence: committing the progress and the tokens of a step that is done.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::{Order, Scheduler};
use crate::view::{Attempt, Flight};
use crate::{
    Encoding, Ending, Event, Failure, Fault, Job, Lane, Phase, Piece, RequestId, Rows, Sampled,
    Step, StepId, Token, TokenId, Tokens,
};

/// The *draws* of a step: the token that it sampled from each of its sampled rows.
struct Draws {
    tokens: Vec<Token>,
    /// The sampled rows that gave no token, each with its failure. They have a placeholder in
    /// `tokens`.
    failed: BTreeMap<usize, Failure>,
    /// The result of each scored row, likewise with placeholders.
    scores: Vec<Token>,
}

impl Draws {
    /// How many tokens `job` keeps from its `piece`, whose draws begin at row `first`. A draw is
    /// kept if each earlier draw of the piece equalled the guess that follows it, and didn't end
    /// the answer.
    fn run(&self, job: &Job, piece: &Piece, first: usize) -> Tokens {
        if piece.guesses.is_empty() {
            return Tokens(piece.samples.into());
        }
        let is_right = |&(at, &guess): &(usize, &TokenId)| {
            self.tokens[first + at].id == guess
                && job.finish(guess, job.generated + Tokens::of(at + 1)).is_none()
                && !self.failed.contains_key(&(first + at + 1))
        };
        let right = piece.guesses.iter().enumerate().take_while(is_right).count();
        Tokens::of(usize::from(piece.samples) + right)
    }
}

/// What is left to do for a piece once its step has been dropped.
struct Commit {
    id: RequestId,
    /// The piece's first position, if its rows have now been through every layer.
    written_from: Option<Tokens>,
    decodes: bool,
    /// How many of the step's sampled rows are the piece's, and how many of its scored rows.
    sampled: usize,
    scored: usize,
}

impl Scheduler {
    /// Records what the back end returned for a step: one result for each sampled row, and then one
    /// for each scored row.
    pub fn fence(&mut self, step: StepId, result: Result<Vec<Sampled>, Fault>) {
        let flights = &self.view.flights;
        let Some(at) = flights.iter().position(|flight| flight.step.id == step) else { return };
        let step = flights[at].step.clone();
        let draws = result.and_then(|sampled| self.check(&step, sampled));
        drop(step);
        let flight = self.view.land(at);
        match draws {
            Ok(draws) => self.succeed(flight, draws),
            Err(fault) => self.fail_step(&flight.step, &fault),
        }
    }

    /// Checks the back end's results, and fails each request whose first sampled row has no token,
    /// or that lacks a score.
    ///
    /// A failure in a later row may be due to a wrong guess, so the request only keeps fewer tokens
    /// from this step. If the failure is real, it happens again in the first row of the request's
    /// next step.
    fn check(&mut self, step: &Step, sampled: Vec<Sampled>) -> Result<Draws, Fault> {
        let (given, wanted) = (sampled.len(), step.work.logit_rows() as usize);
        if given != wanted {
            return Err(Fault::step(format!("the back end gave {given} tokens for {wanted}")));
        }
        let (mut tokens, mut failed) = (Vec::with_capacity(given), BTreeMap::new());
        for result in sampled {
            match result {
                Ok(token) if token.id < self.view.capabilities.vocabulary => tokens.push(token),
                Ok(Token { id, .. }) => {
                    return Err(Fault::step(format!("the back end gave unknown token {id}")));
                }
                Err(failure) => {
                    failed.insert(tokens.len(), failure);
                    tokens.push(Token::new(0, f32::NAN));
                }
            }
        }
        let (mut row, mut score) = (0, step.work.samples as usize);
        for piece in step.pieces.iter().take_while(|_| !failed.is_empty()) {
            let scores = score..score + piece.scored_rows(0).len();
            let unscored = failed.range(scores.clone()).next().map(|(_, failure)| failure);
            if let Some(failure) = unscored.or(failed.get(&row).filter(|_| piece.samples)) {
                self.fail(piece.id, failure.clone());
            }
            (row, score) = (row + piece.sampled_rows(), scores.end);
        }
        if step.lane == Lane::Read {
            self.fail_unconstrained(step);
        }
        let scores = tokens.split_off(step.work.samples as usize);
        Ok(Draws { tokens, failed, scores })
    }

    /// Fails each request whose first token the back end drew without applying its constraint.
    fn fail_unconstrained(&mut self, step: &Step) {
        for piece in step.sampled() {
            if piece.request.constraint.as_ref().is_some_and(|it| !it.is_used()) {
                let cause = "the back end ignores constraints: draw with `Sampler::sample_piece`";
                self.fail(piece.id, Failure::Backend(Fault::step(cause)));
            }
        }
    }

    /// Fails the requests of a step that has failed.
    fn fail_step(&mut self, step: &Step, fault: &Fault) {
        self.tell(Event::StepFailed { step, fault });
        for piece in &step.pieces {
            match self.view.job(piece.id) {
                Some(_) => self.fail(piece.id, Failure::Backend(fault.clone())),
                None => self.discard(piece.id),
            }
        }
        if matches!(fault, Fault::Lost(_)) {
            self.fail_all(fault);
        }
    }

    /// Commits a step that has succeeded. It first updates every request's `Job`, then tells the
    /// rules of the step, and only then ends the requests whose answers are complete.
    fn succeed(&mut self, Flight { step, since, alone, .. }: Flight, draws: Draws) {
        let (took, lane) = (self.view.now - since, step.lane);
        if alone {
            self.view.costs.learn(lane, &step.work, took);
        }
        self.read_lane.advance(&mut self.view, &step);
        let per_row = took / step.rows().0.max(1);
        let reaches_end = step.layers.end == self.view.capabilities.layers();
        let (mut committed, mut row) = (Vec::with_capacity(step.pieces.len()), 0);
        for piece in &step.pieces {
            let service = if piece.rows() == Rows(1) { per_row } else { per_row * piece.rows().0 };
            match &step.encoding {
                Some(encoding) => self.record_encoding(piece.id, encoding, took),
                None => self.record(piece, (&draws, row), service, reaches_end),
            }
            committed.push(Commit {
                id: piece.id,
                written_from: reaches_end.then_some(piece.positions.start),
                decodes: piece.decodes,
                sampled: piece.sampled_rows(),
                scored: piece.scored_rows(0).len(),
            });
            row += piece.sampled_rows();
        }
        self.tell(Event::Stepped {
            step: &step,
            took,
            tokens: &draws.tokens,
            scores: &draws.scores,
        });

        // The step holds an `Arc` of each answer. Dropping those now lets `commit` append to the
        // answers without copying them.
        if let Some(step) = Arc::into_inner(step).filter(|_| lane == Lane::Decode) {
            self.decode_lane.recycle(step.pieces);
        }
        let (mut tokens, mut scores) = (&draws.tokens[..], draws.scores.into_iter());
        for piece in &committed {
            let drawn = tokens.split_off(..piece.sampled).unwrap_or_default();
            self.commit(piece, drawn, scores.by_ref().take(piece.scored));
        }
        if lane == Lane::Read && reaches_end {
            self.share_published();
        }
    }

    /// Updates a request's progress and timings in its `Job`, from its piece of a finished step.
    /// The piece's draws begin at `row`.
    fn record(
        &mut self,
        piece: &Piece,
        (draws, row): (&Draws, usize),
        service: Duration,
        reaches_end: bool,
    ) {
        let (id, now) = (piece.id, self.view.now);
        let progress = if piece.decodes { None } else { self.read_lane.progress(&self.view, id) };
        let Some(job) = self.view.jobs.get_mut(id) else { return };
        let run = draws.run(job, piece, row);
        job.service = job.service.saturating_add(service);
        if reaches_end {
            let rejected = Tokens::of(piece.sampled_rows()) - run;
            self.view.memory.mark_written(job, piece.positions.end - rejected);
        }
        if !piece.scored.is_empty() {
            job.unscored.start = piece.scored.end;
        }
        job.read = progress.unwrap_or(job.written());
        // Reading again what a preemption lost doesn't count as progress.
        if job.preemptions == 0 || job.read > job.lost {
            self.queue.reset_starvation(job);
        }
        if piece.samples {
            (job.generated, job.run) = (job.generated + run, run);
            job.first_token.get_or_insert(now);
            job.last_token = Some(now);
            job.pause = job.pausing_since.replace(now).map(|since| now - since);
            job.gap = job.awaited_since.replace(now).map(|since| now - since);
        }
        if piece.samples && !piece.decodes {
            (job.attempt, job.yielding) = (Attempt::Complete, false);
            self.read_lane.leave(id);
            self.view.jobs.set_phase(id, Phase::Decoding);
        }
    }

    /// Updates a request's `Job` after an encoder step. A preemption loses a half-encoded tile, so
    /// once a request has been preempted only a finished tile counts as progress.
    fn record_encoding(&mut self, id: RequestId, encoding: &Encoding, service: Duration) {
        if self.view.job(id).is_none() {
            return;
        }
        let is_whole = self.tiles.advance(&mut self.view, id, encoding);
        let job = &mut self.view.jobs[id];
        job.service = job.service.saturating_add(service);
        if is_whole || job.preemptions == 0 {
            self.queue.reset_starvation(job);
        }
    }

    /// Lets the reads that have not begun use the pages that a read step has just put in the prefix
    /// cache.
    fn share_published(&mut self) {
        let unstarted = self.view.reading().filter(|job| job.attempt == Attempt::Unstarted);
        for id in unstarted.map(|job| job.id).collect::<Vec<_>>() {
            let job = &mut self.view.jobs[id];
            job.has_run |= self.view.memory.adopt_published(job);
            self.tiles.update_unencoded(job);
        }
    }

    /// Adds the accepted tokens of `drawn` to a request's answer, reports them and any `scores`,
    /// and ends the request if its answer is complete. The pages that the piece filled go to the
    /// prefix cache, with their snapshots. A request that ended while the step ran only has its
    /// memory freed.
    fn commit(&mut self, piece: &Commit, drawn: &[Token], scores: impl Iterator<Item = Token>) {
        let Commit { id, written_from, decodes, .. } = *piece;
        let Some(job) = self.view.jobs.get_mut(id) else { return self.discard(id) };
        let had_guesses = drawn.len() > 1;
        let run = if had_guesses { &drawn[..job.run.get()] } else { drawn };
        let finish = run.last().and_then(|token| {
            let answer = Arc::make_mut(&mut job.answer);
            run.iter().for_each(|token| answer.push(token.id));
            job.latest = token.id;
            job.finish(token.id, job.generated)
        });
        match run {
            [token] if decodes && token.top.is_empty() => {
                self.outbox.push(Order::Token(id, token.id, token.logprob));
            }
            _ => {
                let (cached, read, mut accepted) = (job.cached, job.progress(), run.to_vec());
                let (scores, token) = (scores.collect(), accepted.pop());
                self.outbox.push(Order::Report { id, cached, read, scores, accepted, token });
            }
        }
        if had_guesses {
            self.view.memory.trim(job);
        }
        if let Some(from) = written_from {
            self.view.memory.publish(job, from);
        }
        if self.view.memory.is_recurrent() {
            for snapshot in self.view.memory.publish_snapshots(job) {
                self.tell_of(id, |job| Event::SnapshotTaken { job, snapshot });
            }
        }
        if let Some(finish) = finish {
            self.end(id, Ending::Finished(finish));
        }
    }
}
