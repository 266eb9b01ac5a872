//! The invariants that events can show, one to a file.
//!
//! Each keeps its own books, since the scheduler's are what is on trial. Those about uploads, loans
//! and experts are judged by the [`Sim`], from what it is handed.

mod chunks_cover_prompt;
mod deferrals_end;
mod memory_conserved;
mod no_idle_with_work;
mod no_starvation;
mod one_ending;
mod paused_read_resumes;
mod same_answer;

use std::fmt;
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

use crate::{Breach, Violation};

/// One fault tends to cause many. The first few say all that there is to say.
const KEPT: usize = 100;

/// What is wrong, if anything.
type Verdict = Result<(), String>;

/// Returns a failed [`Verdict`] with this message, unless the condition holds.
macro_rules! ensure {
    ($holds:expr, $($message:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err(format!($($message)+));
        }
    };
}
use ensure;

/// How many of `piece`'s guesses the fence that has just passed accepted. A request that ended while
/// its step ran accepts none.
fn accepted(view: &View, piece: &Piece) -> Tokens {
    let job = view.job(piece.id).filter(|_| !piece.guesses.is_empty());
    job.map_or(Tokens::ZERO, |job| job.run - Tokens(1))
}

/// Where `piece`'s rows end without its guesses.
fn certain_end(piece: &Piece) -> Tokens {
    piece.positions.end - Tokens::of(piece.guesses.len())
}

trait Judge: Send {
    fn hear(&mut self, view: &View, event: &Event<'_>) -> Verdict;

    /// Nothing can run and no timer is set.
    fn at_rest(&self) -> Verdict {
        Ok(())
    }

    /// And every caller has gone.
    fn drained(&self) -> Verdict {
        Ok(())
    }
}

/// A user's own invariant.
pub(crate) struct Custom(String, Box<Hear>);

type Hear = dyn FnMut(&View, &Event<'_>) -> Verdict + Send;

impl Custom {
    pub(crate) fn new(
        name: &str,
        hear: impl FnMut(&View, &Event<'_>) -> Verdict + Send + 'static,
    ) -> Self {
        Self(name.to_owned(), Box::new(hear))
    }
}

/// An observer that judges every invariant, and notes what the guard and the policy's promises say.
///
/// A [`Trial`](crate::Trial) has one already. Use it by itself to watch an engine that you drive.
/// Its clones share their books.
#[derive(Clone)]
pub struct Invariants(Arc<Mutex<Books>>);

struct Books {
    sim: Sim,
    settings: Settings,
    judges: Vec<(Breach, Box<dyn Judge>)>,
    customs: Vec<Custom>,
    holds_promises: bool,
    now: Time,
    found: Vec<Violation>,
    /// How many the guard did not and did deal with, kept or not.
    counts: [usize; 2],
}

impl Invariants {
    /// For a new engine on `sim` with these `settings`.
    pub fn new(sim: &Sim, settings: Settings) -> Self {
        let (judges, customs, now, found, counts) = Default::default();
        let (sim, holds_promises) = (sim.clone(), true);
        let mut books =
            Books { sim, settings, judges, customs, holds_promises, now, found, counts };
        books.appoint(true);
        Self(Arc::new(Mutex::new(books)))
    }

    /// Counts the whole pool only when the engine is idle, and not at every decision. Call it
    /// before the first event.
    #[must_use]
    pub(crate) fn lean(self) -> Self {
        self.0.lock().appoint(false);
        self
    }

    /// Says that every caller has gone and the driver has stopped, so nothing may be left over.
    pub fn drained(&self) {
        self.0.lock().ask(|judge| judge.drained());
    }

    /// What has gone wrong so far, the earliest first. Only the first hundred or so are kept.
    pub fn violations(&self) -> Vec<Violation> {
        let books = self.0.lock();
        let on_device = books.sim.violations().into_iter().map(|it| Violation {
            breach: it.invariant.map_or(Breach::Contract, Breach::Broken),
            at: it.at,
            detail: it.detail,
        });
        let mut found: Vec<_> = books.found.iter().cloned().chain(on_device).collect();
        found.sort_by_key(|violation| violation.at);
        found
    }

    /// How many things have gone wrong so far.
    pub fn count(&self) -> usize {
        let books = self.0.lock();
        books.counts.iter().sum::<usize>() + books.sim.violation_count() as usize
    }

    pub(crate) fn with(self, customs: Vec<Custom>, holds_promises: bool) -> Self {
        let mut books = self.0.lock();
        (books.customs, books.holds_promises) = (customs, holds_promises);
        drop(books);
        self
    }

    pub(crate) fn at_rest(&self) {
        self.0.lock().ask(|judge| judge.at_rest());
    }

    pub(crate) fn note(&self, breach: Breach, detail: String) {
        self.0.lock().note(breach, detail);
    }
}

impl Books {
    /// When one event breaks two invariants, the earlier here is named.
    fn appoint(&mut self, is_thorough: bool) {
        use Breach::{Broken, Deferred};
        let patience = self.settings.patience;
        self.judges = vec![
            (Broken(Invariant::OneEnding), Box::new(OneEnding::default())),
            (Broken(Invariant::PausedReadResumes), Box::new(PausedReadResumes::default())),
            (Broken(Invariant::ChunksCoverPrompt), Box::new(ChunksCoverPrompt::default())),
            (Broken(Invariant::MemoryConserved), Box::new(MemoryConserved::new(is_thorough))),
            (Broken(Invariant::NoIdleWithWork), Box::new(NoIdleWithWork::default())),
            (Broken(Invariant::NoStarvation), Box::new(NoStarvation::new(patience))),
            (Deferred, Box::new(DeferralsEnd::new(patience))),
            (Broken(Invariant::SameAnswer), Box::new(SameAnswer::new(self.sim.clone()))),
        ];
    }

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
        let mut books = self.0.lock();
        books.now = view.now();
        match *event {
            Event::Corrected(correction) => {
                let detail =
                    format!("the guard overruled {}: {}", correction.rule, correction.detail);
                books.note(Breach::Guarded(correction.invariant), detail);
            }
            Event::Ejected(ejection) => {
                let breach = match ejection.offence {
                    Offence::Idled => Breach::Guarded(Invariant::NoIdleWithWork),
                    _ => Breach::Ejected,
                };
                books.note(breach, format!("the guard ejected the policy: {ejection}"));
            }
            Event::Broken { promise, detail, .. } if books.holds_promises => {
                books.note(Breach::Promise(promise.to_owned()), detail.to_owned());
            }
            _ => books.ask(|judge| judge.hear(view, event)),
        }
        for at in 0..books.customs.len() {
            let Custom(name, hear) = &mut books.customs[at];
            if let Err(detail) = hear(view, event) {
                let breach = Breach::Promise(name.clone());
                books.note(breach, detail);
            }
        }
    }
}

impl fmt::Debug for Invariants {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Invariants").field("violations", &self.count()).finish_non_exhaustive()
    }
}
