//! Makes a model end its reasoning when it has used its budget of tokens.

use std::sync::Arc;

use laneway_core::{Constraint, ConstraintError, TokenId, Tokens};

use super::thoughts::Reasoning;
use crate::buffer::unfinished_len;
use crate::grammar::Matcher;
use crate::{TextError, Tokenizer};

/// Forces the marker that closes the reasoning once the budget is spent. Until then, and afterwards,
/// it leaves the choice to the reply's grammar, if there is one.
#[derive(Clone)]
pub(crate) struct Budget {
    limit: Arc<Limit>,
    grammar: Option<Matcher>,
    /// The reply's bytes until its reasoning is over, with special tokens spelled out.
    text: Vec<u8>,
    /// The state before the first token, and after each accepted one.
    states: Vec<State>,
}

struct Limit {
    tokenizer: Tokenizer,
    reasoning: Reasoning,
    tokens: usize,
    /// The tokens of the closing marker.
    closing: Vec<TokenId>,
}

#[derive(Clone, Copy)]
struct State {
    /// The length of `Budget::text`.
    bytes: usize,
    phase: Phase,
}

#[derive(Clone, Copy)]
enum Phase {
    /// The reply may still open its reasoning.
    Undecided,
    /// The reasoning has had this many tokens.
    Reasoning(usize),
    /// This many tokens of the closing marker have been forced.
    Closing(usize),
    Answering,
}

impl Budget {
    pub fn new(
        tokenizer: &Tokenizer,
        reasoning: Reasoning,
        tokens: Tokens,
        grammar: Option<Matcher>,
    ) -> Result<Self, TextError> {
        let closing = tokenizer.encode_marker(reasoning.thoughts.close)?;
        let limit =
            Limit { tokenizer: tokenizer.clone(), reasoning, tokens: tokens.get(), closing };
        let mut this = Self { limit: Arc::new(limit), grammar, text: vec![], states: vec![] };
        let phase = if reasoning.is_open { this.reasoning(0) } else { Phase::Undecided };
        this.states.push(State { bytes: 0, phase });
        Ok(this)
    }

    fn state(&self) -> State {
        self.states[self.states.len() - 1]
    }

    /// The phase after `tokens` tokens of reasoning. The marker is never forced in the middle of a
    /// character.
    fn reasoning(&self, tokens: usize) -> Phase {
        let is_spent = tokens >= self.limit.tokens && unfinished_len(self.tail(4)) == 0;
        if is_spent { Phase::Closing(0) } else { Phase::Reasoning(tokens) }
    }

    fn tail(&self, bytes: usize) -> &[u8] {
        &self.text[self.text.len().saturating_sub(bytes)..]
    }

    /// The phase that follows `before`, now that its next token has been added to the text.
    fn next(&self, before: State) -> Phase {
        let (open, close) =
            (self.limit.reasoning.thoughts.open, self.limit.reasoning.thoughts.close);
        let recent = self.tail(self.text.len() - before.bytes + close.len());
        let is_closed = recent.windows(close.len()).any(|window| window == close.as_bytes());
        match before.phase {
            Phase::Undecided => match self.text.trim_ascii_start() {
                start if start.starts_with(open.as_bytes()) => self.reasoning(0),
                start if open.as_bytes().starts_with(start) => Phase::Undecided,
                _ => Phase::Answering,
            },
            Phase::Reasoning(tokens) if !is_closed => self.reasoning(tokens + 1),
            Phase::Closing(forced) if !is_closed => Phase::Closing(forced + 1),
            _ => Phase::Answering,
        }
    }
}

impl Constraint for Budget {
    fn mask(&mut self, allowed: &mut [u32]) -> Result<(), ConstraintError> {
        if let Phase::Closing(forced) = self.state().phase
            && let Some(&token) = self.limit.closing.get(forced)
        {
            for (index, word) in allowed.iter_mut().enumerate() {
                *word = u32::from(index == token as usize / 32) << (token % 32);
            }
            return Ok(());
        }
        self.grammar.as_mut().map_or(Ok(()), |grammar| grammar.mask(allowed))
    }

    fn accept(&mut self, token: TokenId) -> Result<(), ConstraintError> {
        let mut state = self.state();
        if !matches!(state.phase, Phase::Answering) {
            self.text.extend_from_slice(&self.limit.tokenizer.spelling(token));
            state = State { bytes: self.text.len(), phase: self.next(state) };
        }
        self.states.push(state);
        self.grammar.as_mut().map_or(Ok(()), |grammar| grammar.accept(token))
    }

    fn roll_back(&mut self, tokens: usize) -> Result<(), ConstraintError> {
        self.states.truncate(self.states.len().saturating_sub(tokens).max(1));
        self.text.truncate(self.state().bytes);
        self.grammar.as_mut().map_or(Ok(()), |grammar| grammar.roll_back(tokens))
    }

    fn fork(&self) -> Box<dyn Constraint> {
        Box::new(self.clone())
    }
}
