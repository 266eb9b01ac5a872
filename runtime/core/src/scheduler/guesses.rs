//! Speculative decoding: the tokens that requests have guessed, and fitting them into a decode step.
//!
//! A guess is one more row in its stream's piece. Guesses use only the rows, time and pages that are
//! left once every stream in the step has its own row, so they never delay or displace a request.

use std::collections::BTreeMap;

use super::Scheduler;
use crate::{Job, Lane, Limit, RequestId, Step, TokenId, Tokens};

/// Each request's guesses, with the length of the sequence that they continue.
#[derive(Debug, Default)]
pub(super) struct Guesses(BTreeMap<RequestId, (Tokens, Vec<TokenId>)>);

impl Guesses {
    /// Removes `job`'s guesses. They are returned only if it has had no token since it made them.
    pub(super) fn take(&mut self, job: &Job) -> Vec<TokenId> {
        let current = self.0.remove(&job.id).filter(|(length, _)| *length == job.length());
        current.map(|(_, tokens)| tokens).unwrap_or_default()
    }
}

impl Scheduler {
    /// Offers guesses at the tokens that follow a request's answer so far, for its next decode step
    /// to check. They replace any earlier guesses, and never change the answer.
    ///
    /// The scheduler keeps as many as the back end, the policy's limits and the KV pool allow. A
    /// request with a logits hook keeps none, because its hook must see only the real answer.
    pub fn guess(&mut self, id: RequestId, mut tokens: Vec<TokenId>) {
        let Some(job) = self.view.job(id) else { return };
        let (capabilities, request) = (&self.view.capabilities, &job.request);
        // The row of the last guess draws one more token, which must be within the answer.
        let most = (job.most_allowed - job.generated - Tokens(1)).0.min(capabilities.max_guesses);
        let can_be_followed = |token: &&TokenId| {
            **token < capabilities.vocabulary && !request.stop_tokens.contains(token)
        };
        tokens.truncate(tokens.iter().take(most as usize).take_while(can_be_followed).count());
        if tokens.is_empty() || request.sampling.hook.is_some() {
            self.guesses.0.remove(&id);
        } else {
            self.guesses.0.insert(id, (job.length(), tokens));
        }
    }

    /// Adds the streams' guesses to a decode step that is being launched, within `limit`.
    ///
    /// Every stream gets its first guess before any gets its second, since a guess is of use only if
    /// all those before it are right.
    pub(super) fn add_guesses(&mut self, step: &mut Step, limit: Limit) {
        if self.guesses.0.is_empty() {
            return;
        }
        let offered = step.pieces.iter().map(|piece| self.guesses.take(&self.view.jobs[piece.id]));
        let offered: Vec<_> = offered.collect();
        let limit = limit.min(Limit::rows(self.view.capabilities.decode_rows()));
        for depth in 0..offered.iter().map(Vec::len).max().unwrap_or(0) {
            for (piece, guesses) in step.pieces.iter_mut().zip(&offered) {
                if piece.guesses.len() != depth || guesses.len() <= depth {
                    continue;
                }
                let (work, end) = (step.work.with_guess(piece.positions.end), piece.positions.end);
                if limit.rows.is_none_or(|rows| work.rows <= rows)
                    && limit.time.is_none_or(|time| self.view.predict(Lane::Decode, &work) <= time)
                    && self.grow_to(piece.id, end + Tokens(1))
                {
                    piece.guesses.push(guesses[depth]);
                    piece.positions.end += Tokens(1);
                    step.work = work;
                }
            }
        }
        step.ids.clear();
        for piece in &mut step.pieces {
            let job = &self.view.jobs[piece.id];
            step.ids.push(job.latest);
            step.ids.extend(&piece.guesses);
            piece.pages = job.pages.clone();
        }
    }
}
