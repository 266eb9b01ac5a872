//! The state of the decode lane: how many steps the streams are owed, and their guesses.
//!
//! A guess (speculative decoding) is one more row in its stream's piece. Guesses use only the rows,
//! time and pages that are left once every stream in the step has its own row. A guess may take
//! a cached page, as any row may, but never causes a preemption.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use crate::{
    Capabilities, Job, Lane, Limit, PageId, Piece, Request, RequestId, Step, TokenId, Tokens, View,
};

#[derive(Default)]
pub(crate) struct DecodeLane {
    /// How many decode steps the streams may take before the next read step.
    credit: u32,
    /// Each request's guesses, with the length of the sequence that they continue.
    guesses: BTreeMap<RequestId, (Tokens, Vec<TokenId>)>,
    /// The emptied list of pieces of the last decode step. Allocating a large list for every step
    /// would cost page faults.
    spare_pieces: Cell<Vec<Piece>>,
    /// What the last decode step's pieces shared with their requests, kept from its fence to the end
    /// of the next decision. Handing that on to the next step saves four atomic operations a token.
    spare_handles: RefCell<VecDeque<(RequestId, Handles)>>,
}

/// A piece's shares of its request and of its list of pages.
pub(crate) struct Handles {
    pub(crate) request: Arc<Request>,
    pub(crate) pages: Arc<Vec<PageId>>,
}

impl DecodeLane {
    pub(crate) fn has_credit(&self) -> bool {
        self.credit > 0
    }

    pub(crate) fn set_credit(&mut self, steps: u32) {
        self.credit = steps;
    }

    pub(crate) fn spend_credit(&mut self) {
        self.credit = self.credit.saturating_sub(1);
    }

    /// An empty list for a new step's pieces, which reuses the last step's allocation.
    pub(crate) fn empty_pieces(&self) -> Vec<Piece> {
        self.spare_pieces.take()
    }

    /// Handles for the next piece of `job`: those of its last piece, if they are kept and current.
    /// They are found only if streams are asked for in order of arrival, as they usually are.
    #[inline]
    pub(crate) fn handles(&self, job: &Job) -> Handles {
        let mut spares = self.spare_handles.borrow_mut();
        while let Some((id, handles)) = spares.pop_front_if(|(id, _)| *id <= job.id) {
            if id == job.id && Arc::ptr_eq(&handles.pages, job.sequence.pages()) {
                return handles;
            }
        }
        Handles { request: job.request.clone(), pages: job.sequence.pages().clone() }
    }

    /// Keeps what the next decode step can reuse of a finished one's `pieces`.
    pub(crate) fn recycle(&mut self, mut pieces: Vec<Piece>) {
        // The pages of wrong guesses are about to be freed, which would copy a list that is shared.
        if pieces.iter().all(|piece| piece.guesses.is_empty()) {
            let keep = |Piece { id, request, pages, .. }| (id, Handles { request, pages });
            self.spare_handles.get_mut().extend(pieces.drain(..).map(keep));
        }
        pieces.clear();
        self.spare_pieces.set(pieces);
    }

    /// Drops the handles that no step has taken, so that an ended request's prompt is freed.
    pub(crate) fn drop_spare_handles(&mut self) {
        self.spare_handles.get_mut().clear();
    }

    /// Replaces `job`'s guesses with the start of `tokens`. It stops at `max_guesses`, or before a
    /// token that is unknown or would end the answer.
    pub(crate) fn set_guesses(
        &mut self,
        capabilities: &Capabilities,
        job: &Job,
        mut tokens: Vec<TokenId>,
    ) {
        // The row of the last guess draws one more token, which must still be within the answer's
        // allowed length.
        let most = (job.most_allowed - job.generated - Tokens(1)).0.min(capabilities.max_guesses);
        let can_be_followed = |token: &&TokenId| {
            **token < capabilities.vocabulary && !job.request.stop_tokens.contains(token)
        };
        tokens.truncate(tokens.iter().take(most as usize).take_while(can_be_followed).count());
        if tokens.is_empty() || job.request.sampling.hook.is_some() {
            self.guesses.remove(&job.id);
        } else {
            self.guesses.insert(job.id, (job.length(), tokens));
        }
    }

    /// Removes `job`'s guesses. Returns them, unless the request has had a token since they were
    /// set, which makes them stale.
    pub(crate) fn take_guesses(&mut self, job: &Job) -> Vec<TokenId> {
        let current = self.guesses.remove(&job.id).filter(|(length, _)| *length == job.length());
        current.map(|(_, tokens)| tokens).unwrap_or_default()
    }

    /// Adds the streams' guesses to a decode step that is being launched, within `limit`, and takes
    /// the pages that they need. A guess that doesn't fit is dropped.
    ///
    /// Every stream gets its first guess before any gets its second, since a guess is of use only
    /// if all those before it are right.
    pub(crate) fn add_guesses(&mut self, view: &mut View, step: &mut Step, limit: Limit) {
        if self.guesses.is_empty() {
            return;
        }
        let offered = step.pieces.iter().map(|piece| self.take_guesses(&view.jobs[piece.id]));
        let offered: Vec<_> = offered.collect();
        let limit = limit.min(Limit::rows(view.capabilities.decode_rows()));
        for depth in 0..offered.iter().map(Vec::len).max().unwrap_or(0) {
            for (piece, guesses) in step.pieces.iter_mut().zip(&offered) {
                let work = step.work.with_guess(piece.positions.end);
                if piece.guesses.len() == depth
                    && depth < guesses.len()
                    && limit.rows.is_none_or(|rows| work.rows <= rows)
                    && limit.time.is_none_or(|time| view.predict(Lane::Decode, &work) <= time)
                    && view.memory.grow(&mut view.jobs[piece.id], piece.positions.end + Tokens(1))
                {
                    piece.guesses.push(guesses[depth]);
                    piece.positions.end += Tokens(1);
                    step.work = work;
                }
            }
        }
        step.ids.clear();
        for piece in &mut step.pieces {
            let job = &view.jobs[piece.id];
            step.ids.push(job.latest);
            step.ids.extend(&piece.guesses);
            piece.pages = job.sequence.pages().clone();
        }
    }
}
