//! The judges, one to a file. A judge watches the scheduler's events and checks one invariant.
//!
//! Each judge keeps its own record of what has happened, because the scheduler's state is what it
//! is checking. The invariants about uploads, loans, experts and what recurrent states hold are
//! judged by the [`Sim`] instead.

mod chunks_cover_prompt;
mod deferrals_end;
mod memory_conserved;
mod no_idle_with_work;
mod no_starvation;
mod one_ending;
mod paused_read_resumes;
mod same_answer;
mod states_conserved;

use std::sync::Arc;

use chunks_cover_prompt::ChunksCoverPrompt;
use deferrals_end::DeferralsEnd;
use laneway_core::{Event, Invariant, Observer, Offence, Piece, Settings, Time, Tokens, View};
use laneway_sim::Sim;
use memory_conserved::MemoryConserved;
use no_idle_with_work::NoIdleWithWork;
use no_starvation::NoStarvation;
use one_ending::OneEnding;
use parking_lot::Mutex;
use paused_read_resumes::PausedReadResumes;
use same_answer::SameAnswer;
use states_conserved::StatesConserved;

use crate::{Breach, Violation};

/// How many violations are kept. One fault tends to cause many more, which say nothing new.
const KEPT: usize = 100;

/// The result of checking an event against an invariant: `Err` says what is wrong.
type Verdict = Result<(), String>;

/// Returns a failed [`Verdict`] with this message, unless the condition holds.
macro_rules! ensure {
    ($holds:expr, $($message:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            std::hint::cold_path();
            return Err(format!($($message)+));
        }
    };
}
use ensure;

/// How many of `piece`'s guesses the fence that has just passed accepted. A request that ended
/// while its step ran accepts none.
#[inline]
fn accepted(view: &View, piece: &Piece) -> Tokens {
    let job = if piece.guesses.is_empty() { None } else { view.job(piece.id) };
    job.map_or(Tokens::ZERO, |job| job.run - Tokens(1))
}

/// The position at which `piece`'s rows end, not counting the rows of its guesses.
fn certain_end(piece: &Piece) -> Tokens {
    piece.positions.end - Tokens::of(piece.guesses.len())
}

pub(crate) trait Judge: Send {
    fn hear(&mut self, view: &View, event: &Event<'_>) -> Verdict;

    /// Checks the invariant at a moment when nothing can run and no timer is set.
    fn at_rest(&self) -> Verdict {
        Ok(())
    }

    /// Checks the invariant at the end, when every caller has gone and the driver has stopped.
    fn drained(&self) -> Verdict {
        Ok(())
    }
}

/// A closure judges a user's own invariant.
impl<F: FnMut(&View, &Event<'_>) -> Verdict + Send> Judge for F {
    fn hear(&mut self, view: &View, event: &Event<'_>) -> Verdict {
        self(view, event)
    }
}

/// A `Judge`, which checks one invariant, and the `Breach` that is reported when its check fails.
pub(crate) type Watch = (Breach, Box<dyn Judge>);

/// An observer that checks every invariant. It also records the guard's corrections and ejections,
/// and the policy's broken promises.
///
/// A [`Trial`](crate::Trial) has one already. Use it by itself to watch an engine that you drive.
/// Clones share their findings.
#[derive(Clone, derive_more::Debug)]
#[debug("Invariants {{ violations: {}, .. }}", self.count())]
pub struct Invariants(Arc<Mutex<State>>);

struct State {
    sim: Sim,
    judges: Vec<Watch>,
    holds_promises: bool,
    now: Time,
    found: Vec<Violation>,
    /// How many violations the guard missed, and how many it dealt with. The counts include
    /// violations beyond the limit of [`KEPT`], which `found` leaves out.
    counts: [usize; 2],
}

impl Invariants {
    /// Judges a new engine that runs on `sim` with these `settings`.
    pub fn new(sim: &Sim, settings: Settings) -> Self {
        Self::auditing(sim, settings, true)
    }

    /// Sets up a checker for each invariant. If one event breaks two invariants, the one listed
    /// earlier here is reported first.
    ///
    /// Unless `is_thorough`, the checking is cheaper: the whole KV pool is audited only when the
    /// engine is idle, and not at every decision.
    pub(crate) fn auditing(sim: &Sim, settings: Settings, is_thorough: bool) -> Self {
        use Breach::{Broken, Deferred};
        let judges: Vec<Watch> = vec![
            (Broken(Invariant::OneEnding), Box::new(OneEnding::default())),
            (Broken(Invariant::PausedReadResumes), Box::new(PausedReadResumes::default())),
            (Broken(Invariant::ChunksCoverPrompt), Box::new(ChunksCoverPrompt::default())),
            (Broken(Invariant::MemoryConserved), Box::new(MemoryConserved::new(is_thorough))),
            (Broken(Invariant::MemoryConserved), Box::new(StatesConserved::new(is_thorough))),
            (Broken(Invariant::NoIdleWithWork), Box::new(NoIdleWithWork::default())),
            (Broken(Invariant::NoStarvation), Box::new(NoStarvation::new(settings.patience))),
            (Deferred, Box::new(DeferralsEnd::new(settings.patience))),
            (Broken(Invariant::SameAnswer), Box::new(SameAnswer::new(sim.clone()))),
        ];
        let (sim, (now, found, counts)) = (sim.clone(), Default::default());
        Self(Arc::new(Mutex::new(State { sim, judges, holds_promises: true, now, found, counts })))
    }

    /// Checks that nothing is left over. Call it once every caller has gone and the driver has
    /// stopped.
    pub fn drained(&self) {
        self.0.lock().ask(|judge| judge.drained());
    }

    /// What has gone wrong so far, the earliest first. Only the first hundred or so are kept.
    pub fn violations(&self) -> Vec<Violation> {
        let state = self.0.lock();
        let on_device = state.sim.violations().into_iter().map(|it| Violation {
            breach: it.invariant.map_or(Breach::Contract, Breach::Broken),
            at: it.at,
            detail: it.detail,
        });
        let mut found: Vec<_> = state.found.iter().cloned().chain(on_device).collect();
        found.sort_by_key(|violation| violation.at);
        found
    }

    /// How many things have gone wrong so far.
    pub fn count(&self) -> usize {
        let state = self.0.lock();
        state.counts.iter().sum::<usize>() + state.sim.violation_count() as usize
    }

    pub(crate) fn extend(&self, customs: Vec<Watch>, holds_promises: bool) {
        let mut state = self.0.lock();
        state.judges.extend(customs);
        state.holds_promises = holds_promises;
    }

    pub(crate) fn at_rest(&self) {
        self.0.lock().ask(|judge| judge.at_rest());
    }

    pub(crate) fn note(&self, breach: Breach, detail: String) {
        self.0.lock().note(breach, detail);
    }
}

impl State {
    fn ask(&mut self, mut question: impl FnMut(&mut dyn Judge) -> Verdict) {
        for at in 0..self.judges.len() {
            if let Err(detail) = question(&mut *self.judges[at].1) {
                self.note(self.judges[at].0.clone(), detail);
            }
        }
    }

    fn note(&mut self, breach: Breach, detail: String) {
        let violation = Violation { breach, at: self.now, detail };
        let count = &mut self.counts[usize::from(violation.is_guarded())];
        *count += 1;
        if *count <= KEPT {
            self.found.push(violation);
        }
    }
}

impl Observer for Invariants {
    fn observe(&mut self, view: &View, event: &Event<'_>) {
        if matches!(event, Event::Advised(_)) {
            return;
        }
        let mut state = self.0.lock();
        state.now = view.now();
        match *event {
            Event::Corrected(correction) => {
                let detail =
                    format!("the guard overruled {}: {}", correction.rule, correction.detail);
                state.note(Breach::Guarded(correction.invariant), detail);
            }
            Event::Ejected(ejection) => {
                let breach = match ejection.offence {
                    Offence::Idled => Breach::Guarded(Invariant::NoIdleWithWork),
                    _ => Breach::Ejected,
                };
                state.note(breach, format!("the guard ejected the policy: {ejection}"));
            }
            Event::Broken { promise, detail, .. } if state.holds_promises => {
                state.note(Breach::Promise(promise.to_owned()), detail.to_owned());
            }
            _ => {}
        }
        state.ask(|judge| judge.hear(view, event));
    }
}
