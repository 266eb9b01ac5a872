//! Randomly generated rules that give arbitrary and contradictory advice, for testing the guard.

use std::cell::Cell;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::panic::resume_unwind;
use std::time::Duration;

use laneway_core::{
    Admit, Boundary, Bytes, Capabilities, Compose, Cut, Displace, Draft, Event, Job, Limit,
    Occasion, Pace, Pause, Policy, Purpose, Question, Rows, Rules, Share, Time, View,
};

use crate::choices::Choices;

/// How many input bytes are set aside for generating the rules. It is enough for three.
pub(super) const BYTES: usize = 72;

const SPANS: [Duration; 6] = [
    Duration::from_millis(20),
    Duration::from_millis(3),
    Duration::from_millis(150),
    Duration::ZERO,
    Duration::from_secs(10),
    Duration::MAX,
];

const ROW_COUNTS: [u32; 8] = [1, 2, 3, 5, 8, 20, 1000, u32::MAX];

pub(super) fn rules(input: &mut Choices<'_>) -> Rules {
    let mut rules = Rules::default();
    for index in 0..input.up_to(3) {
        let mut rule = Hostile::draw(input).named(format!("hostile {index}"));
        if let Some(divisor) = input.maybe(4, |input| u64::from(1 + input.up_to(2))) {
            rule = rule.when(move |_: &View, job: &Job| job.id.0.is_multiple_of(divisor));
        }
        rules = if input.one_in(4) { rules.or_else(rule) } else { rules.and(rule) };
    }
    rules
}

/// What a generated rule's answer to one question depends on.
#[derive(Clone, Copy)]
enum Dependence {
    /// The rule has no opinion.
    Silent,
    /// The answer is always the same.
    Constant,
    /// The answer depends on the request.
    PerRequest,
    /// The answer depends on the request, and changes every few events.
    PerPeriod,
    /// The answer changes each time, so the rule contradicts itself within one decision.
    PerCall,
}

struct Hostile {
    salt: u32,
    dependences: Vec<Dependence>,
    /// Whether the rule also panics and gives malformed answers. That gets it ejected, after which
    /// it tests nothing, so few rules do.
    is_reckless: bool,
    events: u64,
    asked: Cell<u64>,
}

impl Hostile {
    fn draw(input: &mut Choices<'_>) -> Self {
        use Dependence::{Constant, PerCall, PerPeriod, PerRequest, Silent};
        let (salt, is_reckless) = (input.below(1 << 16), input.one_in(8));
        let dependences =
            [Silent, Silent, Silent, Silent, Constant, PerRequest, PerPeriod, PerCall];
        let dependences = Question::ALL.iter().map(|_| input.pick(dependences)).collect();
        Self { salt, dependences, is_reckless, events: 0, asked: Cell::new(0) }
    }

    /// Answers `question` by calling `say` with choices that follow from the rule's [`Dependence`]
    /// for that question. `about` identifies the request, or whatever else is asked about.
    fn answer<A>(
        &self,
        question: Question,
        about: u64,
        say: impl FnOnce(&mut Choices<'_>) -> A,
    ) -> Option<A> {
        self.asked.set(self.asked.get() + 1);
        let cause = match self.dependences[question as usize] {
            Dependence::Silent => return None,
            Dependence::Constant => (0, 0),
            Dependence::PerRequest => (about, 0),
            Dependence::PerPeriod => (about, self.events / 8),
            Dependence::PerCall => (0, self.asked.get()),
        };
        let mut hasher = DefaultHasher::new();
        (self.salt, question, cause).hash(&mut hasher);
        let bytes = hasher.finish().to_le_bytes();
        let mut input = Choices::new(&bytes);
        if input.one_in(32) && self.is_reckless {
            // Unlike `panic!`, this bypasses the panic hook, which a fuzzer sets to abort.
            resume_unwind(Box::new("it was made to"));
        }
        (!input.one_in(8)).then(|| say(&mut input))
    }

    /// A number of rows or layers. If `is_reckless` is set, it is sometimes zero, which is
    /// malformed advice.
    fn size(&self, input: &mut Choices<'_>) -> u32 {
        if input.one_in(8) && self.is_reckless { 0 } else { input.pick(ROW_COUNTS) }
    }
}

fn first_id(draft: &Draft<'_>) -> u64 {
    draft.primary().map_or(0, |job| job.id.0)
}

/// Draws a time for a rule's advice, such as the end of a deferral. It is either relative to the
/// request's arrival, and so is fixed, or relative to now, and so keeps moving into the future.
fn time(input: &mut Choices<'_>, view: &View, job: Option<&Job>) -> Time {
    let arrived = job.map_or(Time::ZERO, |job| job.arrived);
    input.pick([arrived, arrived, view.now()]) + input.pick(SPANS)
}

impl Policy for Hostile {
    fn admit(&self, view: &View, job: &Job) -> Option<Admit> {
        self.answer(Question::Admit, job.id.0, |input| match input.below(16) {
            0..6 => Admit::start(),
            6..9 => Admit::start().review_at(time(input, view, Some(job))),
            9..13 => Admit::defer_until(time(input, view, Some(job))),
            13..15 => Admit::defer(),
            _ => Admit::refuse("no reason"),
        })
    }

    fn rank(&self, _: &View, job: &Job, _: Purpose) -> Option<f64> {
        let worst = if self.is_reckless { f64::NAN } else { -0.0 };
        let (id, length) = (job.id.0 as f64, f64::from(job.remaining().0));
        let ranks = [-id, -id, id, length, -length, 0.0, f64::INFINITY, f64::NEG_INFINITY, worst];
        self.answer(Question::Rank, job.id.0, |input| input.pick(ranks))
    }

    fn displace(&self, _: &View, job: &Job, holder: &Job) -> Option<Displace> {
        self.answer(Question::Displace, job.id.0 << 32 | holder.id.0, |input| {
            input.pick([Displace::Park, Displace::Evict, Displace::No])
        })
    }

    fn retain(&self, _: &View, job: &Job) -> Option<Duration> {
        self.answer(Question::Retain, job.id.0, |input| input.pick(SPANS))
    }

    fn snapshot(&self, _: &View, job: &Job, boundary: Boundary) -> Option<bool> {
        let about = job.id.0 << 32 | u64::from(boundary.at.0);
        self.answer(Question::Snapshot, about, |input| !input.one_in(4))
    }

    fn join(&self, _: &View, job: &Job, draft: &Draft<'_>) -> Option<bool> {
        self.answer(Question::Join, job.id.0, |input| {
            input.pick([true, true, draft.jobs.is_empty(), false])
        })
    }

    fn limit(&self, _: &View, draft: &Draft<'_>) -> Option<Limit> {
        self.answer(Question::Limit, first_id(draft), |input| {
            let rows = Limit::rows(Rows(if input.one_in(12) { 0 } else { input.pick(ROW_COUNTS) }));
            let time = Limit::time(input.pick(SPANS));
            input.pick([rows, time, rows.min(time)])
        })
    }

    fn pace(&self, view: &View, draft: &Draft<'_>) -> Option<Pace> {
        self.answer(Question::Pace, first_id(draft), |input| {
            let until = Pace::Until(time(input, view, draft.primary()));
            input.pick([Pace::Now, Pace::AfterDecode, until])
        })
    }

    fn share(&self, _: &View, read: &Job) -> Option<Share> {
        self.answer(Question::Share, read.id.0, |input| {
            input.pick([Share::Beside, Share::Mixed, Share::Blocking])
        })
    }

    fn split(&self, _: &View, read: &Job, _: Rows) -> Option<Cut> {
        self.answer(Question::Split, read.id.0, |input| {
            let cut = Cut::rows(Rows(self.size(input)));
            match input.below(3) {
                0 => cut,
                1 => cut.layers(self.size(input)),
                _ => Cut::by_layers(),
            }
        })
    }

    fn pause(&self, _: &View, read: &Job, _: Occasion<'_>) -> Option<Pause> {
        self.answer(Question::Pause, read.id.0, |input| {
            input.pick([Pause::GiveWay, Pause::GiveWay, Pause::Hold])
        })
    }

    fn reserve(&self, _: &Capabilities, stage: usize) -> Option<Bytes> {
        self.answer(Question::Reserve, stage as u64, |input| {
            Bytes(input.pick([0, 1 << 16, 1 << 20, 1 << 24, u64::MAX]))
        })
    }

    fn observe(&mut self, _: &View, _: &Event<'_>) {
        self.events += 1;
        self.answer(Question::Observe, 0, |_| ());
    }
}
