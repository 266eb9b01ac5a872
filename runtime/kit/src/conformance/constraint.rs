//! The check that a back end applies a request's constraint, and confines its failure to that
//! request.

use laneway_core::{Constraint, ConstraintError, Failure, NoToken, Rules, Sampling, TokenId};
use laneway_engine::Error;

use super::Cause;
use super::harness::Harness;
use super::probe::{Probes, answer};

/// A constraint that allows about half of the ids, chosen by every token of the answer so far. They
/// are scattered, because a model may give a whole range of ids no chance.
#[derive(Clone)]
pub(super) struct Sieve {
    vocabulary: u32,
    accepted: Vec<TokenId>,
    /// The length of answer at which the constraint fails.
    fails_at: usize,
}

impl Sieve {
    pub(super) fn new(vocabulary: u32) -> Self {
        Self { vocabulary, accepted: Vec::new(), fails_at: usize::MAX }
    }
}

/// Whether a [`Sieve`] allows each id after `answer`.
fn sieve(vocabulary: u32, answer: &[TokenId]) -> Vec<bool> {
    let seed =
        answer.iter().fold(1, |seed: u64, &id| seed.wrapping_mul(31).wrapping_add(id.into()));
    let mut random = fastrand::Rng::with_seed(seed);
    let certain = random.u32(..vocabulary);
    (0..vocabulary).map(|id| random.bool() || id == certain).collect()
}

impl Constraint for Sieve {
    fn mask(&mut self, allowed: &mut [u32]) -> Result<(), ConstraintError> {
        if self.accepted.len() == self.fails_at {
            return Err("it was meant to".into());
        }
        allowed.fill(0);
        for (id, is_allowed) in sieve(self.vocabulary, &self.accepted).into_iter().enumerate() {
            allowed[id / 32] |= u32::from(is_allowed) << (id % 32);
        }
        Ok(())
    }

    fn accept(&mut self, token: TokenId) -> Result<(), ConstraintError> {
        self.accepted.push(token);
        Ok(())
    }

    fn roll_back(&mut self, tokens: usize) -> Result<(), ConstraintError> {
        self.accepted.truncate(self.accepted.len() - tokens);
        Ok(())
    }

    fn fork(&self) -> Box<dyn Constraint> {
        Box::new(self.clone())
    }
}

/// Runs a constrained request beside one whose constraint fails, and beside one whose hook rules
/// out the same tokens.
pub(super) fn check(harness: Harness, probes: &Probes) -> Result<(), Cause> {
    let (vocabulary, is_exact) =
        (harness.capabilities.vocabulary, harness.capabilities.same_answer);
    let sampling = Sampling::greedy().temperature(1.5).seed(7).top_logprobs(3);
    let hook = sampling.clone().hook(move |answer, logits| {
        let ruled_out = logits.iter_mut().zip(sieve(vocabulary, answer)).filter(|it| !it.1);
        ruled_out.for_each(|(logit, _)| *logit = f32::NEG_INFINITY);
    });
    let failing = Sieve { fails_at: 2, ..Sieve::new(vocabulary) };
    harness.run(Rules::default(), async |engine| {
        let constrained = probes.request(0).sampling(sampling).constraint(Sieve::new(vocabulary));
        let doomed = engine.submit(probes.request(1).constraint(failing))?;
        let hooked = engine.submit(probes.request(0).sampling(hook))?;
        let tokens = answer(engine.submit(constrained)?).await?;

        let ids: Vec<_> = tokens.iter().map(|token| token.id).collect();
        if (0..ids.len()).any(|at| !sieve(vocabulary, &ids[..at])[ids[at] as usize]) {
            return Err(format!("it gave {ids:?}, which the constraint rules out").into());
        }
        let wanted = answer(hooked).await?;
        if let Some((it, wanted)) = tokens.iter().zip(&wanted).find(|(a, b)| is_exact && a != b) {
            return Err(
                format!("it gave {it:?}, and with a hook that masks alike {wanted:?}").into()
            );
        }
        match answer(doomed).await {
            Err(Error::Failed(Failure::NoToken(NoToken::Constraint(_)))) => Ok(()),
            other => Err(format!("a constraint failed, and its request got {other:?}").into()),
        }
    })
}
