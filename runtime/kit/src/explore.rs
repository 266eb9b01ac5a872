//! Exhaustive testing: runs a few small requests in every possible order of their events.

use laneway_core::Capabilities;

use crate::check::story;
use crate::clock::ManualClock;
use crate::trial::Chooser;
use crate::{Call, Case, Check, Trial, Violation};

/// The most requests that can be explored exhaustively.
const MOST_CALLS: usize = 3;

/// Exploration gives up after trying this many orders of events, or if one order has more than
/// `MOST_CHOICES` branching points.
const MOST_ORDERS: u64 = 2_000_000;
const MOST_CHOICES: usize = 200;

/// Why [`Check::explore`] did not pass.
///
/// `Debug` prints the same as `Display`, so that a test that unwraps the error shows the log.
#[derive(Clone, derive_more::Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ExploreError {
    /// One order of events led to a violation.
    #[debug("{self}")]
    #[error("the policy fails {}\n\n{story}", violation.name())]
    #[non_exhaustive]
    Broken {
        /// The first violation that this order of events caused.
        violation: Violation,
        /// A readable log of the events and the rules' opinions, for the order of events that
        /// failed.
        story: String,
    },
    /// There are more than three calls, or too many orders to try.
    #[debug("{self}")]
    #[error(
        "this is too much to explore: the limits are {MOST_CALLS} calls, {MOST_ORDERS} orders, and \
         {MOST_CHOICES} choices in one"
    )]
    TooLarge,
}

impl Check<'_> {
    /// Runs up to three small calls in every possible order of their events. Returns the number of
    /// orders tried.
    ///
    /// The events are: each call's arrival, and its cancellation and yield if it has them; a slow
    /// caller taking a token; a step or an upload ring's reservation finishing; and a timer firing.
    /// The calls'
    /// times and cues are ignored, so the policy's promises are not checked. If any caller is slow,
    /// each stream buffers only one token.
    ///
    /// ```
    /// use laneway_core::{Capabilities, Rows, Rules, Tokens};
    /// use laneway_testkit::{Call, Check, Cue};
    ///
    /// let device = Capabilities::new(1000, Tokens(32)).slots(2).max_rows(Rows(2));
    /// let calls = [Call::sized(1, 2), Call::sized(4, 1).cancel(Cue::Steps(0))];
    /// assert!(Check::new(Rules::default).explore(device, calls)? > 50);
    /// # Ok::<(), laneway_testkit::ExploreError>(())
    /// ```
    pub fn explore(
        &self,
        device: Capabilities,
        calls: impl IntoIterator<Item = Call>,
    ) -> Result<u64, ExploreError> {
        let mut case = Case::new(device, calls.into_iter().take(MOST_CALLS + 1).collect());
        let is_slow = case.calls.iter().any(|call| call.consumer != crate::Consumer::Prompt);
        case.buffer = if is_slow { 1 } else { case.buffer };
        self.adapt_case(&mut case);
        if case.calls.len() > MOST_CALLS {
            return Err(ExploreError::TooLarge);
        }
        let mut path = Path::default();
        for orders in 1..=MOST_ORDERS {
            self.interleave(&case, &mut path)?;
            if path.forks.len() > MOST_CHOICES {
                break;
            }
            if !path.advance() {
                return Ok(orders);
            }
        }
        Err(ExploreError::TooLarge)
    }

    /// Runs `case` in the order that `chooser` picks.
    pub(crate) fn interleave(
        &self,
        case: &Case,
        chooser: &mut (impl Chooser + Clone),
    ) -> Result<(), ExploreError> {
        let trial = |clock: &ManualClock| {
            let sim = case.sim().with_clock(clock.clone());
            self.equip(case.trial_on(sim, || self.policy())).waive_promises()
        };
        let (mut again, clock) = (chooser.clone(), ManualClock::default());
        let run = trial(&clock).interleave(case.calls.clone(), &clock, chooser);
        let Some(violation) = self.fault(&run).cloned() else { return Ok(()) };
        let clock = ManualClock::default();
        let rerun = |trial: Trial| trial.interleave(case.calls.clone(), &clock, &mut again);
        let story = story::tell(case, &violation, trial(&clock), rerun);
        Err(ExploreError::Broken { violation, story })
    }
}

/// One path through the tree of choices. An engine can't be cloned, so each path is run from the
/// start.
#[derive(Clone, Default)]
struct Path {
    /// For each branching point so far: the option taken, and the number of options.
    forks: Vec<(usize, usize)>,
    depth: usize,
}

impl Path {
    /// Advances to the next path in depth-first order. Returns false if none is left.
    fn advance(&mut self) -> bool {
        self.depth = 0;
        while let Some((taken, count)) = self.forks.pop() {
            if taken + 1 < count {
                self.forks.push((taken + 1, count));
                return true;
            }
        }
        false
    }
}

impl Chooser for Path {
    fn choose(&mut self, count: usize) -> usize {
        if count == 1 {
            return 0;
        }
        if self.depth == self.forks.len() {
            self.forks.push((0, count));
        }
        let (taken, expected) = self.forks[self.depth];
        assert_eq!(count, expected, "the policy gave two runs from the same events");
        self.depth += 1;
        taken
    }
}
