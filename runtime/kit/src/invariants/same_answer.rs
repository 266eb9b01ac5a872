//! Checks that a request's tokens, and its prompt's scores, are those that it would get alone: in
//! one chunk, with no prefix cache and no guesses.

use std::vec;

use laneway_core::{Ending, Event, Finish, IdMap, Piece, Token, TokenId, View};
use laneway_sim::Sim;

use super::{Judge, Verdict, accepted, ensure};

pub(super) struct SameAnswer {
    sim: Sim,
    /// The tokens that each request should still get, computed lazily.
    owed: IdMap<Box<dyn Iterator<Item = TokenId> + Send>>,
    /// The scores that each request's prompt should still get.
    owed_scores: IdMap<vec::IntoIter<Token>>,
}

impl SameAnswer {
    pub(super) fn new(sim: Sim) -> Self {
        Self { sim, owed: IdMap::default(), owed_scores: IdMap::default() }
    }

    /// Checks the scores that a step gave `piece`, and that the last came before the first token.
    fn compare_scores(&mut self, piece: &Piece, given: &[Token]) -> Verdict {
        let Some(owed) = self.owed_scores.get_mut(piece.id) else { return Ok(()) };
        let id = piece.id;
        for (given, row) in given.iter().zip(piece.scored.start.0..) {
            let right = owed.next();
            ensure!(
                right.as_ref() == Some(given),
                "row {row} of {id} scores {given:?}, not {right:?}"
            );
        }
        ensure!(!piece.samples || owed.len() == 0, "{id} is {} scores short", owed.len());
        Ok(())
    }

    /// Checks the tokens that `piece`'s request keeps, of those that were `drawn` for it.
    fn compare(&mut self, view: &View, piece: &Piece, drawn: &[Token]) -> Verdict {
        let Some(owed) = self.owed.get_mut(piece.id) else { return Ok(()) };
        let run = drawn.iter().take(1 + accepted(view, piece).get());
        for (token, nth) in run.zip(piece.answer.len()..) {
            let (id, given) = (piece.id, token.id);
            let right = owed.next().ok_or_else(|| format!("{id} ran past its answer"))?;
            ensure!(given == right, "token {nth} of {id} is {given}, but alone it is {right}");
        }
        Ok(())
    }
}

impl Judge for SameAnswer {
    fn hear(&mut self, view: &View, event: &Event<'_>) -> Verdict {
        match *event {
            Event::Started(job) => {
                let answer = || Box::new(self.sim.tokens(job.request.clone())) as _;
                self.owed.get_or_insert_with(job.id, answer);
                if job.request.scoring.is_some() {
                    let scores = || self.sim.scores(&job.request).into_iter();
                    self.owed_scores.get_or_insert_with(job.id, scores);
                }
            }
            Event::Stepped { step, mut tokens, mut scores, .. } => {
                for piece in step.pieces.iter().filter(|piece| !piece.decodes) {
                    let given = scores.split_off(..piece.scored_rows(0).len()).unwrap_or_default();
                    self.compare_scores(piece, given)?;
                }
                for piece in step.sampled() {
                    let drawn = tokens.split_off(..piece.sampled_rows()).unwrap_or_default();
                    self.compare(view, piece, drawn)?;
                }
            }
            Event::Ended { job, ending, .. } => {
                self.owed_scores.remove(job.id);
                // Only an answer that ended by length must be complete, since a caller may stop one
                // anywhere.
                let is_whole = *ending == Ending::Finished(Finish::Length);
                let owed = self.owed.remove(job.id).filter(|_| is_whole);
                let short = owed.map_or(0, Iterator::count);
                ensure!(short == 0, "{} finished {short} tokens short", job.id);
            }
            _ => {}
        }
        Ok(())
    }
}
