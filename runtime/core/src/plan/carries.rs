//! Which of the back end's carries hold no chunk.

use super::ledger::Numbers;
use crate::{Capabilities, Rows};

#[derive(Debug)]
pub(crate) struct Carries {
    plain: Numbers,
    plain_rows: Rows,
    /// The long carry's number, which follows the others'.
    long: u32,
    long_rows: Rows,
    is_long_free: bool,
}

impl Carries {
    pub(crate) fn new(capabilities: &Capabilities) -> Self {
        Self {
            plain: Numbers::below(capabilities.carries),
            plain_rows: capabilities.max_rows,
            long: capabilities.carries,
            long_rows: capabilities.long_carry,
            is_long_free: true,
        }
    }

    /// Whether one is free, besides the long one.
    pub(crate) fn has_plain(&self) -> bool {
        self.plain.left() > 0
    }

    /// The height of the tallest that is free.
    pub(crate) fn tallest(&self) -> Rows {
        let plain = self.has_plain().then_some(self.plain_rows);
        plain.max(self.is_long_free.then_some(self.long_rows)).unwrap_or_default()
    }

    /// Takes one for `rows` rows: the long one only if no other will do.
    pub(crate) fn take(&mut self, rows: Rows) -> Option<u32> {
        let plain = (rows <= self.plain_rows).then(|| self.plain.take()).flatten();
        plain.or_else(|| {
            (rows <= self.long_rows && std::mem::take(&mut self.is_long_free)).then_some(self.long)
        })
    }

    pub(crate) fn put(&mut self, carry: u32) {
        match carry == self.long {
            true => self.is_long_free = true,
            false => self.plain.put(carry),
        }
    }
}
