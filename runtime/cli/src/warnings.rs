//! Prints the engine's warnings about its policy on standard error.

use laneway::{Engine, Report};

use crate::bars;

/// Prints an engine's warnings when it is dropped, so that they appear even if the command fails.
pub struct AtEnd<'a>(pub &'a Engine);

impl Drop for AtEnd<'_> {
    fn drop(&mut self) {
        lines(&self.0.report()).for_each(|line| bars::note(format_args!("warning: {line}")));
    }
}

/// One line for each broken promise, for each rule that the guard corrected, and for an ejection.
pub fn lines(report: &Report) -> impl Iterator<Item = String> {
    let broken = report.broken.iter().map(|(promise, &count)| {
        format!("the policy broke its promise {promise} {}", times(count))
    });
    let corrected = report.corrections.iter().map(|((invariant, rule), &count)| {
        format!("the guard overruled {rule} {}, to keep {invariant}", times(count))
    });
    let ejected = report
        .ejection
        .iter()
        .map(|ejection| format!("the policy was ejected for first come, first served: {ejection}"));
    broken.chain(corrected).chain(ejected)
}

fn times(count: u64) -> String {
    if count == 1 { "once".into() } else { format!("{count} times") }
}
