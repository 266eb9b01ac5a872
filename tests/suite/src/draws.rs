//! Requests that between them use every way of choosing a token, and a way to serve them together.

use std::sync::Arc;

use futures::TryStreamExt;
use futures::executor::block_on;
use futures::future::{join, join_all};
use laneway_core::{
    Constraint, ConstraintError, Request, Sampling, SplitMix, Token, TokenId, Tokens,
};
use laneway_engine::{Backend, Engine, Error};

/// A request's tokens, or why it failed.
pub type Answer = Result<Vec<Token>, Error>;

/// A constraint that shows the answer so far to a function, which edits the mask.
#[derive(Clone)]
pub struct Masking<F>(F, Vec<TokenId>);

impl<F: Fn(&[TokenId], &mut [u32]) -> Result<(), String> + Clone + Send + 'static> Masking<F> {
    /// The constraint at the start of an answer.
    pub fn new(mask: F) -> Self {
        Self(mask, Vec::new())
    }
}

impl<F> Constraint for Masking<F>
where
    F: Fn(&[TokenId], &mut [u32]) -> Result<(), String> + Clone + Send + 'static,
{
    fn mask(&mut self, allowed: &mut [u32]) -> Result<(), ConstraintError> {
        Ok(self.0(&self.1, allowed)?)
    }

    fn accept(&mut self, token: TokenId) -> Result<(), ConstraintError> {
        self.1.push(token);
        Ok(())
    }

    fn roll_back(&mut self, tokens: usize) -> Result<(), ConstraintError> {
        self.1.truncate(self.1.len() - tokens);
        Ok(())
    }

    fn fork(&self) -> Box<dyn Constraint> {
        Box::new(self.clone())
    }
}

/// Requests for `tokens` tokens, each with a prompt of its own. In order: one with a hook, a plain
/// one, one with penalties, one with a constraint and penalties, and one whose constraint panics at
/// its third token.
pub fn requests(tokens: u32) -> [Request; 5] {
    let warm = Sampling::default().temperature(2.0).top_k(40).top_p(0.9);
    let penalised = warm.clone().repetition_penalty(1.5).frequency_penalty(-0.8).top_logprobs(3);
    let request = |number: u32, sampling: &Sampling| {
        let request = Request::new([1, 2 + number]).max_tokens(Tokens(tokens));
        request.sampling(sampling.clone().seed(number.into()))
    };
    let half = Masking::new(|answer, allowed| {
        let mut rng = SplitMix(answer.iter().fold(1, |sum, &id| SplitMix::at(sum ^ u64::from(id))));
        allowed.fill_with(|| rng.bits() as u32);
        Ok(())
    });
    let panics = Masking::new(|answer, _| if answer.len() < 2 { Ok(()) } else { panic!("a bug") });
    [
        request(0, &warm.clone().hook(|_, logits| logits[3] += 2.0)),
        request(1, &warm),
        request(2, &penalised),
        request(3, &penalised.clone().presence_penalty(0.5)).constraint(half),
        request(4, &warm).constraint(panics),
    ]
}

/// Serves `requests` together. If `known` has their answers, each stream guesses from its own, and
/// every third guess is wrong.
pub fn serve(backend: impl Backend, requests: &[Request], known: &[Answer]) -> Vec<Answer> {
    let known: Vec<_> = requests.iter().cloned().zip(known.to_vec()).collect();
    let guesser = move |request: &Arc<Request>, answer: &[TokenId], _| {
        let own = known.iter().filter(|(asked, _)| asked.prompt == request.prompt);
        let right = own.flat_map(|(_, tokens)| tokens.iter().flatten()).zip(0..).skip(answer.len());
        right.map(|(token, at)| token.id ^ u32::from(at % 3 == 2)).collect()
    };
    let (engine, driver) = Engine::builder(backend).guesser(guesser).build().expect("it builds");
    let answers = async move {
        let answer = async |it: &Request| engine.submit(it.clone())?.await?.try_collect().await;
        join_all(requests.iter().map(answer)).await
    };
    block_on(join(answers, driver)).0
}
