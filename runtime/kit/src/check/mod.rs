//! Trying a policy on hundreds of generated cases.

mod comparisons;
mod hush;
mod influence;
mod outcome;
mod promises;
mod situations;
pub(crate) mod story;
mod words;

use std::fmt;
use std::sync::Arc;

use comparisons::Comparisons;
use influence::Influence;
use laneway_core::{Event, Rules, Settings, View};
pub use outcome::{CheckError, Counterexample, Summary};
use parking_lot::Mutex;
use promises::Tally;
use proptest::strategy::ValueTree;
use situations::{Sightings, Situation};
use story::Narrator;

use crate::case::Marks;
use crate::invariants::Custom;
use crate::{Case, Run, Shrinker, Trial, Violation};

/// How many steps' worth of trials one failure may be shrunk with. Counting work, and not time,
/// makes the result the same on every machine.
const SHRINKING: usize = 60_000;

/// Checks a policy with [`Check`]'s defaults. It is a whole test:
///
/// ```
/// use laneway_core::{Job, Policy, Share, View};
///
/// struct AlwaysMixed;
///
/// impl Policy for AlwaysMixed {
///     fn share(&self, _: &View, _: &Job) -> Option<Share> {
///         Some(Share::Mixed)
///     }
/// }
///
/// laneway_testkit::check(|| AlwaysMixed);
/// ```
///
/// # Panics
///
/// With the story of a small case, if the policy fails.
#[track_caller]
pub fn check<P: Into<Rules>>(policy: impl Fn() -> P) -> Summary {
    match Check::new(policy).run() {
        Ok(summary) => summary,
        Err(error) => panic!("{error}"),
    }
}

/// [`check`] with settings, invariants and required situations of your own.
///
/// ```
/// use laneway_core::{Event, Rules};
/// use laneway_testkit::Check;
///
/// Check::new(Rules::default)
///     .cases(64)
///     .invariant("first come, first served", || {
///         let mut latest = None;
///         move |_, event| match event {
///             Event::Admitted(job) if job.has_run => Ok(()),
///             Event::Admitted(job) if job.preemptions == 0 && latest.replace(job.id) > Some(job.id) => {
///                 Err(format!("{} was overtaken", job.id))
///             }
///             _ => Ok(()),
///         }
///     })
///     .require("a queue of three", |view, _| view.waiting().len() >= 3)
///     .run()?;
/// # Ok::<(), laneway_testkit::CheckError>(())
/// ```
#[must_use]
pub struct Check<'a> {
    policy: Box<dyn Fn() -> Rules + 'a>,
    cases: u64,
    seed: u64,
    settings: Settings,
    allows_guard: bool,
    adapters: Vec<Adapter<'a>>,
    invariants: Vec<Box<dyn Fn() -> Custom + 'a>>,
    required: Vec<Situation>,
}

type Adapter<'a> = Box<dyn Fn(&mut Case) + 'a>;

impl<'a> Check<'a> {
    /// The number of cases that is run unless another is set.
    pub const CASES: u64 = 256;

    /// For the policy that `policy` makes anew for each case.
    pub fn new<P: Into<Rules>>(policy: impl Fn() -> P + 'a) -> Self {
        let (seed, settings, allows_guard, adapters, invariants, required) = Default::default();
        let (policy, cases) = (Box::new(move || policy().into()), Self::CASES);
        Self { policy, cases, seed, settings, allows_guard, adapters, invariants, required }
    }

    /// Sets how many cases are run.
    pub fn cases(self, cases: u64) -> Self {
        Self { cases, ..self }
    }

    /// Sets the first case's seed. The others count up from it. The default is 0.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Sets how far the guard lets the policy go. Use those of your engine.
    pub fn settings(self, settings: Settings) -> Self {
        Self { settings, ..self }
    }

    /// Lets the guard correct and eject, so that only what gets past it is a failure.
    pub fn allow_guard(self) -> Self {
        Self { allows_guard: true, ..self }
    }

    /// Changes each case before it is run, to give it the labels or lengths that your Rust rules
    /// look for, say. Those in a policy's text need no help.
    pub fn adapt(mut self, change: impl Fn(&mut Case) + 'a) -> Self {
        self.adapters.push(Box::new(change));
        self
    }

    /// Adds an invariant, made anew for each case. It hears every event but the rules' opinions, and
    /// says what is wrong.
    pub fn invariant<I>(mut self, name: &str, make: impl Fn() -> I + 'a) -> Self
    where
        I: FnMut(&View, &Event<'_>) -> Result<(), String> + Send + 'static,
    {
        let name = name.to_owned();
        self.invariants.push(Box::new(move || Custom::new(&name, make())));
        self
    }

    /// Fails the check unless `occurs` holds at some event of some case.
    pub fn require(
        mut self,
        name: &str,
        occurs: impl Fn(&View, &Event<'_>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.required.push(Situation::new(name, occurs));
        self
    }

    /// Runs the cases, and shrinks the first that fails.
    pub fn run(&self) -> Result<Summary, CheckError> {
        let (names, thresholds) = (self.policy().names(), self.policy().thresholds());
        let (marks, influence) = (Marks::of(&thresholds), Influence::new(names.clone()));
        let sightings = Arc::new(Mutex::new(Sightings::new(&self.required, names)));
        let comparisons = Arc::new(Mutex::new(Comparisons::new(thresholds)));
        let tally = Tally::new(self.policy());
        for seed in (0..self.cases).map(|nth| self.seed.wrapping_add(nth)) {
            let (case, seen, tried) =
                (self.case(&marks, seed), sightings.clone(), comparisons.clone());
            // Where a breach would be waived, a promise has not been tested.
            let watch = |policy| if case.keeps_time() { tally.watch(policy) } else { policy };
            let trial = self.equip(case.trial(|| watch(influence.watch(self.policy())))).explain();
            let trial = trial.observer(move |view: &View, event: &Event<'_>| {
                seen.lock().hear(view, event);
                tried.lock().hear(view, event);
            });
            let run = trial.run(case.calls.clone());
            if let Some(violation) = self.fault(&run) {
                let (case, violation) = hush::during(|| self.shrink(case, violation.clone()));
                let story = hush::during(|| self.story(&case, &violation));
                return Err(CheckError::Broken(Box::new(Counterexample {
                    violation,
                    seed,
                    case,
                    story,
                })));
            }
            sightings.lock().close(&run);
        }
        let summary = Summary {
            changes: influence.counts(),
            promises: tally.counts(),
            unreached: comparisons.lock().unreached(),
            ..sightings.lock().summary()
        };
        let mut required = summary.situations.iter().rev().take(self.required.len());
        match required.rfind(|(_, cases)| *cases == 0) {
            Some((situation, _)) => Err(CheckError::Vacuous { situation: situation.clone() }),
            None => Ok(summary),
        }
    }

    fn case(&self, marks: &Marks, seed: u64) -> Case {
        let mut case = marks.case(seed);
        // An overload must outlast the guard's patience.
        for call in case.calls.iter_mut().filter(|call| call.repeats > 0) {
            call.repeats = self.settings.patience.min(1 << 14) + 8;
        }
        self.adapt_case(&mut case);
        case
    }

    pub(crate) fn adapt_case(&self, case: &mut Case) {
        self.adapters.iter().for_each(|change| change(case));
    }

    fn trial(&self, case: &Case) -> Trial {
        self.equip(case.trial(&self.policy))
    }

    pub(crate) fn policy(&self) -> Rules {
        (self.policy)()
    }

    /// Gives a trial this check's settings and invariants.
    pub(crate) fn equip(&self, trial: Trial) -> Trial {
        self.invariants
            .iter()
            .fold(trial.settings(self.settings), |trial, make| trial.custom(make()))
    }

    pub(crate) fn fault<'r>(&self, run: &'r Run) -> Option<&'r Violation> {
        if self.allows_guard { run.violations.first() } else { run.first_fault.as_ref() }
    }

    fn shrink(&self, case: Case, violation: Violation) -> (Case, Violation) {
        let (mut tree, mut best) = (Shrinker::new(case.clone()), (case, violation));
        let (mut goes_on, mut spent) = (tree.simplify(), 0);
        while goes_on && spent < SHRINKING {
            let case = tree.current();
            let run = self.trial(&case).run(case.calls.clone());
            let tokens: usize = run.records.iter().map(|record| record.prompt.get()).sum();
            spent += 1 + run.steps.len() + tokens / 64;
            goes_on = match self.fault(&run).filter(|it| it.breach == best.1.breach) {
                Some(violation) => {
                    best = (case, violation.clone());
                    tree.simplify()
                }
                None => tree.complicate(),
            };
        }
        best
    }

    fn story(&self, case: &Case, violation: &Violation) -> String {
        let narrator = Narrator::new(violation);
        narrator.attend(self.trial(case)).run(case.calls.clone());
        narrator.story(case)
    }
}

impl fmt::Debug for Check<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cases, seed, .. } = self;
        f.debug_struct("Check").field("cases", cases).field("seed", seed).finish_non_exhaustive()
    }
}
