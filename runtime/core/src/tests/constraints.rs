//! A shared constraint follows an answer and its guesses, and makes no call that it doesn't need.

use std::sync::{Arc, Mutex};

use crate::{
    Bytes, Constraint, ConstraintError, NoToken, Refusal, SharedConstraint, SplitMix, TokenId,
};

/// Masks have two words, of which the second is partly used.
const VOCABULARY: usize = 40;
const EVERYTHING: [u32; 2] = [u32::MAX; 2];

/// Accepting these tokens finds no memory, fails, and panics. All are always allowed.
const IS_REFUSED: TokenId = 36;
const FAILS: TokenId = 38;
const PANICS: TokenId = 39;

const FULL: Refusal = Refusal::OverBudget { budget: Bytes(1) };

/// The mask after `tokens`. It depends on all of them, and allows every even token.
fn mask(tokens: &[TokenId]) -> Vec<u32> {
    let bits = tokens.iter().fold(1, |state, &token| SplitMix::at(state ^ u64::from(token)));
    vec![bits as u32 | 0x5555_5555, (bits >> 32) as u32 & 0xff | 0xd5]
}

fn allows(tokens: &[TokenId], token: TokenId) -> bool {
    mask(tokens).get(token as usize / 32).is_some_and(|word| word >> (token % 32) & 1 == 1)
}

/// A constraint that checks and lists the calls that it gets.
#[derive(Clone, Default)]
struct Strict {
    accepted: Vec<TokenId>,
    calls: Arc<Mutex<Vec<String>>>,
}

impl Constraint for Strict {
    fn mask(&mut self, allowed: &mut [u32]) -> Result<(), ConstraintError> {
        self.calls.lock().unwrap().push("mask".into());
        assert_eq!(allowed, EVERYTHING);
        allowed.copy_from_slice(&mask(&self.accepted));
        Ok(())
    }

    fn accept(&mut self, token: TokenId) -> Result<(), ConstraintError> {
        self.calls.lock().unwrap().push(format!("accept {token}"));
        assert!(allows(&self.accepted, token), "{token} is ruled out");
        match token {
            IS_REFUSED => return Err(FULL.into()),
            FAILS => return Err("too deep".into()),
            PANICS => panic!("a bug"),
            _ => self.accepted.push(token),
        }
        Ok(())
    }

    fn roll_back(&mut self, tokens: usize) -> Result<(), ConstraintError> {
        self.calls.lock().unwrap().push(format!("roll back {tokens}"));
        self.accepted.truncate(self.accepted.len() - tokens);
        Ok(())
    }

    fn fork(&self) -> Box<dyn Constraint> {
        Box::new(self.clone())
    }
}

fn strict() -> SharedConstraint {
    SharedConstraint::new(Box::new(Strict::default()))
}

#[test]
fn a_mask_depends_only_on_the_tokens_before_it_whatever_was_guessed_earlier() {
    let mut rng = SplitMix(1);
    let mut below = |bound: usize| rng.bits() as usize % bound;
    let (constraint, mut answer, mut ruled_out) = (strict(), Vec::new(), 0);
    for _ in 0..500 {
        // Few different tokens are guessed, so that new guesses often repeat rejected ones.
        let guesses: Vec<_> = (0..below(5)).map(|_| [0, 1, 2, 33, 500][below(5)]).collect();
        let all = [&answer[..], &guesses].concat();
        let possible = (answer.len()..all.len()).take_while(|&at| allows(&all[..at], all[at]));
        let possible = possible.count();
        // A back end may take the rows in any order, and take some twice.
        for row in (0..6).map(|_| below(guesses.len() + 1)).collect::<Vec<_>>() {
            let wanted =
                if row <= possible { mask(&all[..answer.len() + row]) } else { EVERYTHING.into() };
            assert_eq!(constraint.mask_after(&answer, &guesses[..row], VOCABULARY), Ok(wanted));
        }
        ruled_out += usize::from(possible < guesses.len());
        answer.extend(&guesses[..below(possible + 1)]);
        answer.push(2 * below(2) as TokenId);
    }
    assert!(ruled_out > 100, "only {ruled_out} steps had a guess that was ruled out");
}

#[test]
fn right_guesses_are_kept_and_only_wrong_ones_are_rolled_back() {
    let inner = Strict::default();
    let constraint = SharedConstraint::new(Box::new(inner.clone()));
    let step = |answer: &[TokenId], guesses: &[TokenId]| {
        for row in 0..=guesses.len() {
            constraint.mask_after(answer, &guesses[..row], VOCABULARY).unwrap();
        }
        std::mem::take(&mut *inner.calls.lock().unwrap()).join(", ")
    };
    assert_eq!(step(&[], &[]), "mask");
    assert_eq!(step(&[], &[]), "");
    assert_eq!(step(&[0], &[2, 4]), "accept 0, mask, accept 2, mask, accept 4, mask");
    assert_eq!(step(&[0, 2, 6], &[8]), "roll back 1, accept 6, mask, accept 8, mask");
    assert_eq!(step(&[0, 2, 6, 8, 10], &[]), "accept 10, mask");
}

#[test]
fn an_error_or_a_panic_is_returned_and_one_after_a_guess_leaves_the_answer_alone() {
    for (token, failure) in [
        (IS_REFUSED, NoToken::NoMemory(FULL)),
        (FAILS, NoToken::Constraint("too deep".into())),
        (PANICS, NoToken::Constraint("it panicked: a bug".into())),
    ] {
        let (constraint, failure) = (strict(), Err(failure));
        assert_eq!(constraint.mask_after(&[0], &[2, token], VOCABULARY), failure);
        assert_eq!(constraint.mask_after(&[0, 4], &[], VOCABULARY), Ok(mask(&[0, 4])));
        assert_eq!(constraint.mask_after(&[0, 4, token], &[], VOCABULARY), failure);
    }
}

#[test]
fn a_fork_of_a_used_constraint_starts_its_own_answer() {
    let used = strict();
    used.mask_after(&[0, 2], &[4], VOCABULARY).unwrap();
    assert_eq!(used.fork().mask_after(&[], &[], VOCABULARY), Ok(mask(&[])));
    assert_eq!(used.mask_after(&[0, 2, 4], &[], VOCABULARY), Ok(mask(&[0, 2, 4])));
}
