//! Guesses, as the service that embeds the engine and a back end see them. The kit's tests cover
//! the invariants.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use laneway_core::{Request, TokenId};
use laneway_engine::{Engine, Guesser};
use laneway_sim::Sim;

use crate::{answer, drive, request, small};

/// Runs one request for 13 tokens with `guesser`, checks its answer, and returns how many steps it
/// took.
fn steps(max_guesses: u32, guesser: impl Guesser) -> u64 {
    let sim = Sim::new(small().max_guesses(max_guesses));
    let given = drive(&sim, Engine::builder(sim.clone()).guesser(guesser), async |engine| {
        answer(engine.submit(request(0, 6, 13))?).await
    });
    assert_eq!((given, sim.violations()), (Ok(sim.answer(&request(0, 6, 13))), vec![]));
    sim.tally().steps
}

/// Guesses the whole rest of the answer, however few tokens it is asked for.
pub fn oracle(request: &Arc<Request>, answer: &[TokenId], _: usize) -> Vec<TokenId> {
    Sim::new(small()).answer(request).split_off(answer.len())
}

#[test]
fn a_back_end_gets_no_more_guesses_than_it_declares() {
    assert_eq!([0, 1, 3, 100].map(|most| steps(most, oracle)), [13, 7, 4, 2]);
}

#[test]
fn ids_that_the_model_lacks_never_reach_it() {
    assert_eq!(steps(3, |_: &Arc<Request>, _: &[TokenId], most| vec![TokenId::MAX; most]), 13);
}

#[test]
fn a_guesser_that_panics_is_not_asked_again_and_the_request_goes_on() {
    let calls = Arc::new(AtomicU32::new(0));
    let counted = calls.clone();
    let guesser = move |_: &Arc<Request>, _: &[TokenId], _| -> Vec<TokenId> {
        counted.fetch_add(1, Ordering::Relaxed);
        panic!("no idea")
    };
    assert_eq!((steps(3, guesser), calls.load(Ordering::Relaxed)), (13, 1));
}
