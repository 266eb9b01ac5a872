//! `overdue_first`: bounds how often the other ordering rules can let a request be overtaken.

use laneway_core::{
    Basis, Displace, Event, Job, Occasion, Pause, Policy, Purpose, Question, Questions, RequestId,
    View,
};

/// Serves a request first once later arrivals have overtaken it `passes` times, which makes it
/// overdue. In text: `overdue_first(passes: 256)`.
///
/// An overdue request can't lose its slot or give way until it has made progress. Write this rule
/// before the ordering rules that it should bound. Keep `passes` well below the guard's
/// [patience](laneway_core::Settings::patience), so that the guard never has to correct them.
///
/// Good for preventing starvation under any order at little cost: only the oldest request in the
/// queue counts how often it is overtaken, so this rule decides one admission in `passes`. It does
/// badly as a bound on waiting time, because the requests behind the oldest become overdue only one
/// after another.
pub fn overdue_first(passes: u32) -> OverdueFirst {
    OverdueFirst { passes, oldest_read: None }
}

/// The rule that [`overdue_first`] makes.
#[derive(Clone, Copy, Debug)]
pub struct OverdueFirst {
    passes: u32,
    /// The oldest overdue request that holds a slot and whose prompt is still being read.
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

    fn basis(&self) -> Basis<'_> {
        Basis::Job
    }

    fn displace(&self, _: &View, _: &Job, holder: &Job) -> Option<Displace> {
        self.is_overdue(holder).then_some(Displace::No)
    }

    fn pause(&self, _: &View, read: &Job, occasion: Occasion<'_>) -> Option<Pause> {
        let Occasion::Waiting(other) = occasion else { return None };
        // A read that gave way resumes only when the prompts that it gave way to are done. So once
        // it is overdue, those prompts must not themselves give way to later arrivals.
        let would_pass = self.oldest_read.is_some_and(|overdue| overdue < other.id);
        (self.is_overdue(read) || would_pass).then_some(Pause::Hold)
    }

    fn observe(&mut self, view: &View, event: &Event<'_>) {
        if matches!(event, Event::Decided { .. }) {
            self.oldest_read = view.reading().find(|job| self.is_overdue(job)).map(|job| job.id);
        }
    }
}
