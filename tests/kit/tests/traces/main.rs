//! Traces are read, replayed, recorded and drawn.

mod mistakes;
mod recordings;
mod replays;
mod spellings;
mod timelines;

use laneway_sim::Profile;
use laneway_testkit::trace::Trace;

fn parse(text: &str) -> Trace {
    Trace::parse(text.as_bytes()).unwrap_or_else(|error| panic!("{error} in\n{text}"))
}

/// A machine on which every row takes a millisecond, with these keys under `[device]`.
fn machine(device: &str) -> Profile {
    Profile::parse(&format!("version = 1\nseconds.row = 1e-3\n[device]\nlayers = [1]\n{device}"))
        .unwrap()
}
