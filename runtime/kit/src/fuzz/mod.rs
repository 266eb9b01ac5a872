//! Harnesses for a fuzzer. Each reads its bytes as choices, and panics with a story if they fail.
//!
//! ```
//! use laneway_core::Rules;
//! use laneway_testkit::{Check, fuzz};
//!
//! // With cargo-fuzz, this is the body of `fuzz_target!(|bytes: &[u8]| ...)`.
//! # let bytes = b"any bytes will do";
//! fuzz::events(bytes, &Check::new(Rules::default));
//! ```

mod hostile;

use std::time::Duration;

use laneway_core::{Rules, Settings};

use crate::dice::{self, Dice};
use crate::trial::Chooser;
use crate::{Case, Check};

/// Runs a tiny case with its events in any order, some of them at once, as `check` would judge it.
///
/// Times mean nothing here, so the policy is not held to its promises.
pub fn events(bytes: &[u8], check: &Check<'_>) {
    let mut dice = Dice::new(bytes);
    let mut case = Case::draw_tiny(&mut dice);
    check.adapt_case(&mut case);
    if let Some((violation, story)) = check.walk(&case, &mut dice) {
        panic!("the policy fails {}\n\n{story}", violation.name());
    }
}

/// Runs a `hostile` policy under an impatient guard, which must let nothing get past it.
#[doc(hidden)]
pub fn guard(bytes: &[u8]) {
    let (character, rest) = bytes.split_at(bytes.len().min(hostile::BYTES));
    let mut dice = Dice::new(character);
    let patience = dice.pick([3, 1, 12]);
    let settings = Settings::default().patience(patience).longest_idle(Duration::from_millis(200));
    let check = Check::new(|| hostile::rules(&mut dice.clone())).settings(settings).allow_guard();
    events(rest, &check);
}

/// Up to three rules that give arbitrary advice to any question, and may panic.
#[doc(hidden)]
pub fn hostile(seed: u64) -> Rules {
    hostile::rules(&mut Dice::new(&dice::bytes_of_seed(seed)))
}

impl Chooser for Dice<'_> {
    fn choose(&mut self, count: usize) -> usize {
        // Callers' moves come first and can be made only once. Leaning on the last keeps them for later.
        match self.below(4) {
            0 | 1 => self.below(count as u32) as usize,
            _ => count - 1 - self.below(count.min(2) as u32) as usize,
        }
    }

    fn crowds(&mut self) -> bool {
        self.one_in(4)
    }
}
