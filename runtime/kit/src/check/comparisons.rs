//! Tracks whether each comparison in a policy has been both true and false in some test case.

use itertools::Itertools;
use laneway_core::{Event, Job, Threshold, View};

use crate::case::Marks;

pub(super) struct Comparisons {
    /// Each comparison in the policy's expressions, with whether it has been seen false, and seen
    /// true.
    watched: Vec<(Threshold, [bool; 2])>,
    /// The arguments of rules that are too large for any generated case to reach.
    too_large: Vec<Threshold>,
}

impl Comparisons {
    pub(super) fn new(thresholds: Vec<Threshold>) -> Self {
        let (watched, mut too_large): (Vec<_>, _) =
            thresholds.into_iter().partition(|it| it.test.is_some());
        too_large.retain(|it| !it.marks.iter().all(Marks::can_reach));
        Self { watched: watched.into_iter().map(|it| (it, [false; 2])).collect(), too_large }
    }

    pub(super) fn hear(&mut self, view: &View, event: &Event<'_>) {
        match *event {
            Event::Arrived(job) | Event::Admitted(job) => self.try_on(view, || [job].into_iter()),
            Event::Ended { job, .. } if job.tool.is_some() => {
                self.try_on(view, || [job].into_iter());
            }
            Event::Decided { .. } => self.try_on(view, || view.jobs()),
            _ => {}
        }
    }

    fn try_on<'a, I: Iterator<Item = &'a Job>>(&mut self, view: &View, jobs: impl Fn() -> I) {
        for (threshold, seen) in self.watched.iter_mut().filter(|(_, seen)| *seen != [true; 2]) {
            let Some(test) = &threshold.test else { continue };
            jobs().for_each(|job| seen[usize::from(test(view, job))] = true);
        }
    }

    /// A warning for each of the policy's comparisons that has not been both true and false, and
    /// for each rule's argument that is too large for any case to reach.
    pub(super) fn unreached(&self) -> Vec<String> {
        let missed = self.watched.iter().filter_map(|(threshold, seen)| {
            let outcome = [true, false].into_iter().find(|&outcome| !seen[usize::from(outcome)])?;
            Some(format!("`{}` was never {outcome}", threshold.name))
        });
        let too_large = |it: &Threshold| format!("no case is large enough for `{}`", it.name);
        missed.chain(self.too_large.iter().map(too_large)).sorted().dedup().collect()
    }
}
