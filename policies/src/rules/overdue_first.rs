//! `overdue_first`: a bound on how often any order can pass a request over.

use laneway_core::{
    Displace, Event, Job, Occasion, Pause, Policy, Purpose, Question, Questions, RequestId, View,
};

/// Serves a request first once later arrivals have gone ahead of it `passes` times. In text:
/// `overdue_first(passes: 256)`.
///
/// Until it gets further, such a request keeps its slot and the read lane. Write this before the
/// rules whose order it bounds, with `passes` well below the guard's
/// [patience](laneway_core::Settings::patience), and the guard won't have to correct them.
///
/// Good for making any order safe at little cost: in the queue only the earliest request counts its
/// passes, so this takes one admission in `passes`. It does badly as a bound on waiting time,
/// since those behind the earliest become overdue one after another.
pub fn overdue_first(passes: u32) -> OverdueFirst {
    OverdueFirst { passes, oldest_read: None }
}

/// The rule that [`overdue_first`] makes.
#[derive(Clone, Copy, Debug)]
pub struct OverdueFirst {
    passes: u32,
    /// The earliest overdue request that has a slot and waits for the read lane.
    oldest_read: Option<RequestId>,
}

impl OverdueFirst {
    fn is_overdue(&self, job: &Job) -> bool {
        job.passed_over >= self.passes
    }
}

impl Policy for OverdueFirst {
    fn name(&self) -> String {
        format!("overdue_first(passes: {})", self.passes)
    }

    fn answers(&self) -> Questions {
        [Question::Rank, Question::Displace, Question::Pause, Question::Observe].into()
    }

    fn rank(&self, _: &View, job: &Job, purpose: Purpose) -> Option<f64> {
        match purpose {
            Purpose::Serve => self.is_overdue(job).then_some(job.id.0 as f64),
            _ => Some(self.is_overdue(job).into()),
        }
    }

    fn displace(&self, _: &View, _: &Job, holder: &Job) -> Option<Displace> {
        self.is_overdue(holder).then_some(Displace::No)
    }

    fn pause(&self, _: &View, read: &Job, occasion: Occasion<'_>) -> Option<Pause> {
        let Occasion::Waiting(other) = occasion else { return None };
        // A read that gave way gets the lane back only when those that it gave way to are done, so
        // once it is overdue, they must not let later arrivals in either.
        let would_pass = self.oldest_read.is_some_and(|overdue| overdue < other.id);
        (self.is_overdue(read) || would_pass).then_some(Pause::Hold)
    }

    fn observe(&mut self, view: &View, event: &Event<'_>) {
        if matches!(event, Event::Decided { .. }) {
            self.oldest_read = view.reading().find(|job| self.is_overdue(job)).map(|job| job.id);
        }
    }
}
