//! The text form, as far as it can be tested without running a policy.

mod files;
mod mistakes;
mod naming;
mod printing;
mod reach;
mod targets;
mod thresholds;

/// The error from loading `text` as a policy.
#[track_caller]
fn error(text: &str) -> String {
    laneway_policies::parse(text).expect_err(text).to_string()
}

/// The names of the rules that `text` builds.
#[track_caller]
fn names(text: &str) -> Vec<String> {
    let rules = laneway_policies::parse(text).unwrap_or_else(|error| panic!("{error}"));
    rules.names().iter().map(ToString::to_string).collect()
}
