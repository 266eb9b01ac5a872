//! Guesses of a chosen quality, so that trials run speculative decoding with no draft model.

use std::sync::Arc;

use laneway_core::{Request, TokenId};
use laneway_engine::{Backend, Guesser};
use laneway_sim::Sim;

/// How good the guesses are that a trial's streams make.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Guesses {
    /// Every guess is the token that the answer will have.
    Right,
    /// Every guess is wrong.
    Wrong,
    /// About two guesses in three are right.
    Mixed,
}

impl Guesses {
    /// A guesser for requests on `sim`. It also guesses past the end of each answer, which the
    /// scheduler must cope with.
    pub(crate) fn guesser(self, sim: Sim) -> impl Guesser {
        let vocabulary = sim.capabilities().vocabulary;
        move |request: &Arc<Request>, answer: &[TokenId], most: usize| {
            let right = sim.tokens(request.clone()).skip(answer.len()).chain(0..);
            let is_wrong =
                |id: TokenId| self == Self::Wrong || self == Self::Mixed && id.is_multiple_of(3);
            right.take(most).map(|id| (id + u32::from(is_wrong(id))) % vocabulary).collect()
        }
    }
}
