//! Fuzzing harnesses. Each uses its input bytes as choices, and panics with a log if the run fails.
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

use crate::choices::{self, Choices};
use crate::trial::Chooser;
use crate::{Case, Check};

/// Builds a tiny case from `bytes`, and runs it with its events in an order that `bytes` also
/// picks, some of them simultaneously. The run is judged by the settings and invariants of `check`.
///
/// Times have no meaning in this mode, so the policy's promises are not checked.
pub fn events(bytes: &[u8], check: &Check<'_>) {
    let mut input = Choices::new(bytes);
    let mut case = Case::draw_tiny(&mut input);
    check.adapt_case(&mut case);
    if let Err(error) = check.interleave(&case, &mut input) {
        panic!("{error}");
    }
}

/// Runs a randomly generated policy under a guard with very little patience, and checks that the
/// guard keeps every invariant.
#[doc(hidden)]
pub fn guard(bytes: &[u8]) {
    let (character, rest) = bytes.split_at(bytes.len().min(hostile::BYTES));
    let mut input = Choices::new(character);
    let patience = input.pick([3, 1, 12]);
    let settings = Settings::default().patience(patience).longest_idle(Duration::from_millis(200));
    let check = Check::new(|| hostile::rules(&mut input.clone())).settings(settings).allow_guard();
    events(rest, &check);
}

/// Generates up to three rules that give arbitrary advice on any question, and may panic.
#[doc(hidden)]
pub fn hostile(seed: u64) -> Rules {
    hostile::rules(&mut Choices::new(&choices::bytes_of_seed(seed)))
}

impl Chooser for Choices<'_> {
    fn choose(&mut self, count: usize) -> usize {
        // The list of possible next events starts with what callers do, such as submitting or
        // cancelling, and ends with the timers that end steps. A caller does each thing only once,
        // so the timers are favoured. Otherwise every caller would act within the first few steps.
        match self.below(4) {
            0 | 1 => self.below(count as u32) as usize,
            _ => count - 1 - self.below(count.min(2) as u32) as usize,
        }
    }

    fn adds_another(&mut self) -> bool {
        self.one_in(4)
    }
}
