//! Property-tests a policy on hundreds of generated cases.

mod comparisons;
mod counts;
mod outcome;
mod quiet_panics;
mod situations;
pub(crate) mod story;
mod words;

use std::sync::Arc;

use counts::Counts;
use derive_setters::Setters;
use laneway_core::{Event, Rules, Settings, View};
use laneway_sim::Profile;
pub use outcome::{CheckError, Counterexample, Summary};
use parking_lot::Mutex;
use proptest::strategy::ValueTree;
use situations::{Coverage, Situation};

use crate::case::{Machine, Marks};
use crate::invariants::Watch;
use crate::{Breach, Case, Run, Shrinker, Trial, Violation};

/// The budget for shrinking one failing case, in simulated steps. Counting work instead of time
/// makes the result the same on every machine.
const SHRINKING: usize = 60_000;

/// Checks a policy with [`Check`]'s default settings. One call is a complete test:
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
/// If the policy fails. The message describes a small failing case, event by event.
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
#[derive(derive_more::Debug, Setters)]
#[setters(generate = false)]
#[debug("Check {{ cases: {cases}, seed: {seed}, .. }}")]
#[must_use]
pub struct Check<'a> {
    policy: Box<dyn Fn() -> Rules + 'a>,
    /// Sets how many cases are run.
    #[setters(generate)]
    cases: u64,
    /// Sets the first case's seed. The others count up from it. The default is 0.
    #[setters(generate)]
    seed: u64,
    /// Sets the guard's settings, such as its patience. Use the same ones as your engine.
    #[setters(generate)]
    settings: Settings,
    /// Allows the guard to correct or eject the policy. Only faults that get past the guard then
    /// fail the check.
    #[setters(generate, bool, rename = "allow_guard")]
    allows_guard: bool,
    machine: Option<Machine>,
    adapters: Vec<Adapter<'a>>,
    invariants: Vec<Box<dyn Fn() -> Watch + 'a>>,
    required: Vec<Situation>,
}

type Adapter<'a> = Box<dyn Fn(&mut Case) + 'a>;

impl<'a> Check<'a> {
    /// The number of cases that is run unless another is set.
    pub const CASES: u64 = 256;

    /// A check of the policy that `policy` builds. It is called anew for each case, because rules
    /// have state.
    pub fn new<P: Into<Rules>>(policy: impl Fn() -> P + 'a) -> Self {
        let (seed, settings, allows_guard, adapters, invariants, required) = Default::default();
        let (policy, cases) = (Box::new(move || policy().into()), Self::CASES);
        let machine = None;
        Self {
            policy,
            cases,
            seed,
            settings,
            allows_guard,
            machine,
            adapters,
            invariants,
            required,
        }
    }

    /// Makes [`run`](Self::run) put every case on the machine that `profile` describes, with a
    /// workload that is scaled to its sizes and speeds. The policy's promises are then judged at
    /// that machine's speed, and a failing case keeps the machine as it shrinks.
    ///
    /// ```
    /// use laneway_core::Rules;
    /// use laneway_testkit::{Check, sim::Profile};
    ///
    /// Check::new(Rules::default).profile(Profile::load("two-cards")?).cases(16).run()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn profile(self, profile: Profile) -> Self {
        Self { machine: Some(Machine::new(profile)), ..self }
    }

    /// Changes each case before it is run, for example to add the labels or lengths that your Rust
    /// rules look for. Values named in a policy's text are covered automatically.
    pub fn adapt(mut self, change: impl Fn(&mut Case) + 'a) -> Self {
        self.adapters.push(Box::new(change));
        self
    }

    /// Adds an invariant. `make` builds a fresh closure for each case, which is called with every
    /// event except the rules' opinions, and returns an error that describes any violation.
    pub fn invariant<I>(mut self, name: &str, make: impl Fn() -> I + 'a) -> Self
    where
        I: FnMut(&View, &Event<'_>) -> Result<(), String> + Send + 'static,
    {
        let name = name.to_owned();
        let watch = move || -> Watch { (Breach::Promise(name.clone()), Box::new(make())) };
        self.invariants.push(Box::new(watch));
        self
    }

    /// Fails the check unless `occurs` is true for at least one event of one case. Use it to make
    /// sure that the situation you care about is really tested.
    pub fn require(
        mut self,
        name: &str,
        occurs: impl Fn(&View, &Event<'_>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.required.push((name.into(), Arc::new(occurs)));
        self
    }

    /// Runs the cases, and shrinks the first that fails.
    pub fn run(&self) -> Result<Summary, CheckError> {
        let (names, thresholds) = (self.policy().names(), self.policy().thresholds());
        let (marks, changes) = (Marks::of(&thresholds), Counts::new(names.clone()));
        let coverage = Arc::new(Mutex::new(Coverage::new(&self.required, names, thresholds)));
        let promises = self.policy().take_promises();
        let promises = Counts::new(promises.iter().map(|it| it.name().into()).collect());
        for seed in (0..self.cases).map(|nth| self.seed.wrapping_add(nth)) {
            let (case, seen) = (self.case(&marks, seed), coverage.clone());
            // A case with overload, injected faults or guesses waives the policy's promises, so it
            // doesn't count as a test of them.
            let watch = |it| if case.keeps_time() { promises.watch_promises(it) } else { it };
            let trial = self.equip(case.trial(|| watch(changes.watch_rules(self.policy()))));
            let observer = move |view: &View, event: &Event<'_>| seen.lock().hear(view, event);
            let run = trial.explain().observer(observer).run(case.calls.clone());
            if let Some(violation) = self.fault(&run) {
                let found = quiet_panics::during(|| self.shrink(seed, case, violation.clone()));
                return Err(CheckError::Broken(Box::new(found)));
            }
            coverage.lock().close(&run);
        }
        let (changes, promises) = (changes.totals(), promises.totals());
        let summary = Summary { changes, promises, ..coverage.lock().summary() };
        let mut required = summary.situations.iter().rev().take(self.required.len());
        match required.rfind(|(_, cases)| *cases == 0) {
            Some((situation, _)) => Err(CheckError::Vacuous { situation: situation.clone() }),
            None => Ok(summary),
        }
    }

    fn case(&self, marks: &Marks, seed: u64) -> Case {
        let mut case = marks.case(seed, self.machine.as_ref());
        // Make repeating callers send enough requests that another request can be passed over more
        // often than the guard's patience allows.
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
        trial.settings(self.settings).customs(self.invariants.iter().map(|make| make()).collect())
    }

    /// The violation for which `run` fails this check, if there is one.
    pub(crate) fn fault<'r>(&self, run: &'r Run) -> Option<&'r Violation> {
        if self.allows_guard { run.violations.first() } else { run.first_fault.as_ref() }
    }

    /// Simplifies a failing `case` for as long as it fails in the same way, within [`SHRINKING`].
    fn shrink(&self, seed: u64, case: Case, violation: Violation) -> Counterexample {
        let (mut tree, mut best) = (Shrinker::new(case.clone()), (case, violation));
        let (mut goes_on, mut spent) = (tree.simplify(), 0);
        while goes_on && spent < SHRINKING {
            let case = tree.current();
            let run = self.trial(&case).run(case.calls.clone());
            let tokens: usize = run.records.iter().map(|record| record.prompt.get()).sum();
            // A profile's pages are only spot-checked, so its tokens cost less to simulate.
            spent += 1 + run.steps.len() + tokens / if self.machine.is_some() { 256 } else { 64 };
            goes_on = match self.fault(&run).filter(|it| it.breach == best.1.breach) {
                Some(violation) => {
                    best = (case, violation.clone());
                    tree.simplify()
                }
                None => tree.complicate(),
            };
        }
        let (case, violation) = best;
        let rerun = |trial: Trial| trial.run(case.calls.clone());
        let story = story::tell(&case, &violation, self.trial(&case), rerun);
        Counterexample { violation, seed, case, story }
    }
}
