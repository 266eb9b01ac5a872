//! Rules made of one closure, each named for the question that it answers.

use std::time::Duration;

use crate::*;

macro_rules! rules {
    ($($question:ident($($argument:ident: $type:ty),*) -> $answer:ty;)*) => {$(
        pub fn $question(answer: impl Fn($($type),*) -> Option<$answer> + Send + 'static) -> Rules {
            struct Rule<F>(F);
            impl<F: Fn($($type),*) -> Option<$answer> + Send + 'static> Policy for Rule<F> {
                fn $question(&self, $($argument: $type),*) -> Option<$answer> {
                    (self.0)($($argument),*)
                }
            }
            Rule(answer).named(stringify!($question))
        }
    )*};
}

rules! {
    admit(view: &View, job: &Job) -> Admit;
    rank(view: &View, job: &Job, purpose: Purpose) -> f64;
    displace(view: &View, job: &Job, holder: &Job) -> Displace;
    retain(view: &View, job: &Job) -> Duration;
    snapshot(view: &View, job: &Job, boundary: Boundary) -> bool;
    join(view: &View, job: &Job, draft: &Draft<'_>) -> bool;
    limit(view: &View, draft: &Draft<'_>) -> Limit;
    pace(view: &View, draft: &Draft<'_>) -> Pace;
    share(view: &View, read: &Job) -> Share;
    split(view: &View, read: &Job, limit: Rows) -> Cut;
    pause(view: &View, read: &Job, occasion: Occasion<'_>) -> Pause;
    reserve(capabilities: &Capabilities, stage: usize) -> Bytes;
}

pub fn observe(hear: impl FnMut(&View, &Event<'_>) + Send + 'static) -> Rules {
    struct Rule<F>(F);
    impl<F: FnMut(&View, &Event<'_>) + Send + 'static> Policy for Rule<F> {
        fn observe(&mut self, view: &View, event: &Event<'_>) {
            (self.0)(view, event);
        }
    }
    Rule(hear).named("observe")
}

pub fn on(lane: Lane, most: Limit) -> Rules {
    limit(move |_, draft| (draft.lane == lane).then_some(most))
}

pub fn chunks(rows: u32) -> Rules {
    on(Lane::Read, Limit::rows(Rows(rows)))
}

pub fn slices(millis: u64) -> Rules {
    on(Lane::Read, Limit::time(Duration::from_millis(millis)))
}

pub fn sharing(how: Share) -> Rules {
    share(move |_, _| Some(how))
}

/// Takes snapshots at these landmarks and no others. `None` stands for every page boundary.
pub fn snapshots_at(landmarks: &'static [Option<Landmark>]) -> Rules {
    snapshot(move |_, _, boundary| Some(landmarks.contains(&boundary.landmark)))
}

pub fn snapshots_of_answers() -> Rules {
    snapshot(|_, _, boundary| (boundary.landmark == Some(Landmark::Answer)).then_some(true))
}

pub fn urgent_first() -> Rules {
    rank(|_, job, purpose| (purpose == Purpose::Serve).then_some(-f64::from(job.priority)))
}

pub fn urgent_may(how: Displace) -> Rules {
    urgent_first()
        .and(displace(move |_, job, holder| (job.priority > holder.priority).then_some(how)))
}

pub fn to_shorter() -> Rules {
    pause(|_, read, occasion| match occasion {
        Occasion::Waiting(job) if job.prompt.0 * 2 <= read.prompt.0 => Some(Pause::GiveWay),
        _ => None,
    })
}
