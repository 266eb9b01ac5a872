//! A rule of your own, used from text beside the built-in ones, and checked on generated workloads.

use laneway::policies::{Registry, Source};
use laneway::{Admit, Job, Policy, Rules, View};

/// Keeps this many slots free for other requests, unless that would leave the device idle.
struct KeepFree(u32);

impl Policy for KeepFree {
    fn admit(&self, view: &View, _: &Job) -> Option<Admit> {
        let is_busy = view.streams().len() + view.reading().len() > 0;
        (is_busy && view.free_slots() <= self.0).then(Admit::defer)
    }
}

const POLICY: &str = "
    keep_free(slots: 1) when priority < 0 and passed_over < 100
    default
";

/// Builds a policy that keeps the last free slot from requests of negative priority.
pub fn policy() -> Rules {
    let registry = Registry::default()
        .rule("keep_free", |arguments| Ok(KeepFree(arguments.required("slots")?)));
    registry.build(&Source::new("mine.lane", POLICY)).expect("the policy is valid")
}

fn main() {
    laneway_testkit::check(policy);
}
