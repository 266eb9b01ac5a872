//! A request's tokens are those that it would get alone: in one chunk, with no prefix cache and no
//! guesses.

use std::collections::BTreeMap;

use laneway_core::{Ending, Event, Finish, RequestId, TokenId, View};
use laneway_sim::Sim;

use super::{Judge, Verdict, accepted, ensure};

pub(super) struct SameAnswer {
    sim: Sim,
    /// The tokens that each request should still get, computed lazily.
    owed: BTreeMap<RequestId, Box<dyn Iterator<Item = TokenId> + Send>>,
}

impl SameAnswer {
    pub(super) fn new(sim: Sim) -> Self {
        Self { sim, owed: BTreeMap::new() }
    }
}

impl Judge for SameAnswer {
    fn hear(&mut self, view: &View, event: &Event<'_>) -> Verdict {
        match *event {
            Event::Started(job) => {
                self.owed
                    .entry(job.id)
                    .or_insert_with(|| Box::new(self.sim.tokens(job.request.clone())));
            }
            Event::Stepped { step, mut tokens, .. } => {
                for piece in step.sampled() {
                    let drawn = tokens.split_off(..piece.sampled_rows()).unwrap_or_default();
                    let Some(owed) = self.owed.get_mut(&piece.id) else { continue };
                    let run = drawn.iter().take(1 + accepted(view, piece).get());
                    for (token, nth) in run.zip(piece.answer.len()..) {
                        let (id, given) = (piece.id, token.id);
                        let right =
                            owed.next().ok_or_else(|| format!("{id} ran past its answer"))?;
                        ensure!(
                            given == right,
                            "token {nth} of {id} is {given}, but alone it is {right}"
                        );
                    }
                }
            }
            Event::Ended { job, ending, .. } => {
                // Only an answer that ended by length must be complete, since a caller may stop one
                // anywhere.
                let owed = self
                    .owed
                    .remove(&job.id)
                    .filter(|_| *ending == Ending::Finished(Finish::Length));
                let short = owed.map_or(0, Iterator::count);
                ensure!(short == 0, "{} finished {short} tokens short", job.id);
            }
            _ => {}
        }
        Ok(())
    }
}
