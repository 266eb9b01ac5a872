//! A compiled grammar, as the constraint of one answer.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use laneway_core::{Bytes, Constraint, ConstraintError, TokenId};
use laneway_engine::Charge;
use llguidance::TokenParser;
use llguidance::panic_utils::catch_unwind;

use super::checks::cause;
use super::memory::Memory;

/// Follows an answer through a grammar. A clone shares no state with its original.
pub(crate) struct Matcher {
    parser: TokenParser,
    stop_tokens: Arc<[TokenId]>,
    /// How many stop tokens have been accepted. The parser never sees them. There are several only
    /// if they are guesses, or if the request was later told to ignore them.
    stops_accepted: usize,
    memory: Option<Memory>,
}

impl Matcher {
    /// Computes the first mask too, so that a grammar that can't even start is refused at once.
    pub(super) fn new(mut parser: TokenParser, stop_tokens: &[TokenId]) -> Result<Self, String> {
        parser.start_without_prompt();
        // llguidance finds forced text with the fuel that is left over from its last search of the
        // vocabulary. Without this search, that would be the far larger allowance for compiling.
        parser.parser.compute_bias(&*parser.bias_computer, &[]);
        let failure = parser.compute_mask().err().map(cause);
        match failure.or_else(|| parser.parser.get_error().map(|error| cause(error.message()))) {
            Some(cause) => Err(format!("no answer can start: {cause}")),
            None => Ok(Self {
                parser,
                stop_tokens: stop_tokens.into(),
                stops_accepted: 0,
                memory: None,
            }),
        }
    }

    /// Keeps `charge`, which has paid for compiling the grammar, and shrinks it to what the matcher
    /// holds from now on.
    pub fn paid_with(self, charge: Charge) -> Self {
        Self { memory: Some(Memory::new(charge, self.lexer_size())), ..self }
    }

    fn lexer_size(&self) -> Bytes {
        Bytes(self.parser.parser.lexer_stats().num_bytes as u64)
    }

    /// Runs `work` on the parser. A panic in llguidance becomes an error, without being printed.
    fn with_parser<T, E: ToString>(
        &mut self,
        work: impl FnOnce(&mut TokenParser) -> Result<T, E>,
    ) -> Result<T, String> {
        let work = AssertUnwindSafe(|| Ok(work(&mut self.parser)));
        catch_unwind(work).map_err(cause)?.map_err(|error| cause(error.to_string()))
    }
}

impl Clone for Matcher {
    fn clone(&self) -> Self {
        let (stop_tokens, memory) = (self.stop_tokens.clone(), self.memory.clone());
        Self { parser: self.parser.deep_clone(), stop_tokens, memory, ..*self }
    }
}

impl Constraint for Matcher {
    fn mask(&mut self, allowed: &mut [u32]) -> Result<(), ConstraintError> {
        allowed.fill(0);
        let mut may_end = true;
        if self.stops_accepted == 0 {
            let mask = self.with_parser(TokenParser::compute_mask)?;
            let lexer = self.lexer_size();
            self.memory.as_mut().map_or(Ok(()), |memory| memory.follow(lexer))?;
            // A model may have more ids than its tokenizer. Their bits stay clear.
            allowed.iter_mut().zip(mask.as_slice()).for_each(|(word, bits)| *word = *bits);
            set(allowed, self.parser.token_env.eos_token(), false);
            may_end = self.parser.is_accepting();
        }
        self.stop_tokens.iter().for_each(|&token| set(allowed, token, may_end));
        Ok(())
    }

    fn accept(&mut self, token: TokenId) -> Result<(), ConstraintError> {
        if self.stop_tokens.contains(&token) {
            self.stops_accepted += 1;
            return Ok(());
        }
        Ok(self.with_parser(|parser| parser.consume_token(token).map(drop))?)
    }

    fn roll_back(&mut self, tokens: usize) -> Result<(), ConstraintError> {
        let stops = tokens.min(self.stops_accepted);
        self.stops_accepted -= stops;
        // llguidance keeps its last mask under the number of the parser's row, and after a
        // roll-back that number may come to mean another row.
        self.parser.invalidate_bias_cache();
        Ok(self.with_parser(|parser| parser.rollback(tokens - stops))?)
    }

    fn fork(&self) -> Box<dyn Constraint> {
        Box::new(self.clone())
    }
}

fn set(allowed: &mut [u32], token: TokenId, is_allowed: bool) {
    if let Some(word) = allowed.get_mut(token as usize / 32) {
        *word = *word & !(1 << (token % 32)) | u32::from(is_allowed) << (token % 32);
    }
}
