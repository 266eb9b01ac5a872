//! A request's tokens are those that it would get alone, whole and uncached.

use std::collections::BTreeMap;
use std::vec;

use laneway_engine::{Ending, Event, Finish, RequestId, TokenId, View};
use laneway_sim::Sim;

use super::{Judge, Verdict, ensure};

pub(super) struct SameAnswer {
    sim: Sim,
    /// The rest of each answer.
    owed: BTreeMap<RequestId, vec::IntoIter<TokenId>>,
}

impl SameAnswer {
    pub(super) fn new(sim: Sim) -> Self {
        Self { sim, owed: BTreeMap::new() }
    }
}

impl Judge for SameAnswer {
    fn hear(&mut self, _: &View, event: &Event<'_>) -> Verdict {
        match *event {
            Event::Started(job) => {
                self.owed
                    .entry(job.id)
                    .or_insert_with(|| self.sim.answer(&job.request).into_iter());
            }
            Event::Stepped { step, tokens, .. } => {
                for (piece, token) in step.sampled().zip(tokens) {
                    let Some(owed) = self.owed.get_mut(&piece.id) else { continue };
                    let (id, given, nth) = (piece.id, token.id, piece.answer.len());
                    let right = owed.next().ok_or_else(|| format!("{id} ran past its answer"))?;
                    ensure!(
                        given == right,
                        "token {nth} of {id} is {given}, but alone it is {right}"
                    );
                }
            }
            Event::Ended { job, ending, .. } => {
                let short = self.owed.remove(&job.id).map_or(0, |owed| owed.len());
                // A caller may stop an answer anywhere.
                let is_whole = short == 0 || *ending != Ending::Finished(Finish::Length);
                ensure!(is_whole, "{} finished {short} tokens short", job.id);
            }
            _ => {}
        }
        Ok(())
    }
}
