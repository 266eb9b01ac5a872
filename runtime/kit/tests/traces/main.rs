//! Traces are read, replayed, recorded and drawn.

mod capacity;
mod columns;
mod followers;
mod mistakes;
mod recorded_turns;
mod recordings;
mod replays;
mod requests;
mod spellings;
mod steps;
mod stories;
mod targets;
mod ticks;
mod timelines;
mod windows;

use std::sync::mpsc;

use laneway_core::{Event, Job, Rules, View};
use laneway_sim::Profile;
use laneway_testkit::trace::Trace;

fn parse(text: &str) -> Trace {
    Trace::parse(text.as_bytes()).unwrap_or_else(|error| panic!("{error} in\n{text}"))
}

/// Each request of `trace` as a policy first sees it, on a machine with a context of 8,192 tokens.
fn arrivals(trace: &Trace) -> Vec<Job> {
    let (log, jobs) = mpsc::channel();
    let observer = move |_: &View, event: &Event<'_>| {
        if let Event::Arrived(job) = *event {
            log.send(job.clone()).unwrap();
        }
    };
    let machine = machine("context = 8192\npicture_row = 64");
    trace.replay(Rules::default()).observer(observer).simulate(&machine).unwrap();
    jobs.try_iter().collect()
}

/// A machine on which every row takes a millisecond, with these keys under `[device]`.
fn machine(device: &str) -> Profile {
    Profile::parse(&format!("version = 1\nseconds.row = 1e-3\n[device]\nlayers = [1]\n{device}"))
        .unwrap()
}
