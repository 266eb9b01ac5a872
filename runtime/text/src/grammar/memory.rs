//! Keeps a compiled grammar charged to the engine's memory for requests.
//!
//! Most of a matcher is its lexer, which builds the states of its automaton as an answer needs them.

use std::sync::{Arc, Mutex, PoisonError};

use laneway_core::{Bytes, ConstraintError};
use laneway_engine::{Charge, Error};

/// An allowance for the parser, and for the lexer's growth over an ordinary answer. Growth past it
/// is charged in steps of this size.
const ALLOWANCE: Bytes = Bytes(512 << 10);

/// One matcher's part of a charge that it shares with its clones.
pub(super) struct Memory {
    charge: Arc<Mutex<Charge>>,
    /// The size of the lexer that has been paid for.
    paid: Bytes,
    /// How much this matcher has added to the charge.
    added: Bytes,
}

impl Memory {
    /// Shrinks `charge` to the needs of a matcher whose lexer has this size.
    pub fn new(mut charge: Charge, lexer: Bytes) -> Self {
        // The request has one copy and the running answer another. Their rules take about as much.
        charge.shrink_to(ALLOWANCE + Bytes(4 * lexer.0));
        Self { charge: Arc::new(Mutex::new(charge)), paid: lexer + ALLOWANCE, added: Bytes(0) }
    }

    /// Charges for a lexer that has grown to this size, or fails if the budget has no room.
    pub fn follow(&mut self, lexer: Bytes) -> Result<(), ConstraintError> {
        if lexer > self.paid {
            let more = lexer + ALLOWANCE - self.paid;
            let mut charge = self.charge.lock().unwrap_or_else(PoisonError::into_inner);
            let size = charge.bytes() + more;
            charge.grow_to(size).map_err(|error| match error {
                Error::Refused(refusal) => ConstraintError::from(refusal),
                error => error.into(),
            })?;
            (self.paid, self.added) = (self.paid + more, self.added + more);
        }
        Ok(())
    }
}

impl Clone for Memory {
    fn clone(&self) -> Self {
        Self { charge: self.charge.clone(), paid: self.paid - self.added, added: Bytes(0) }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        let mut charge = self.charge.lock().unwrap_or_else(PoisonError::into_inner);
        let size = charge.bytes() - self.added;
        charge.shrink_to(size);
    }
}
