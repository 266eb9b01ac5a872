//! Prints the engine's warnings about its policy on standard error.

use laneway::{Engine, Report};

use crate::bars;

/// A guard that prints the warnings of `engine` when it is dropped, so that they appear even if the
/// command fails.
pub fn at_end(engine: &Engine) -> impl Drop {
    let note = |line| bars::note(format_args!("warning: {line}"));
    scopeguard::guard(engine, move |engine| lines(&engine.report()).for_each(note))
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
