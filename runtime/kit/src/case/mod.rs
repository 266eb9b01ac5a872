//! A generated device with a workload for it, and the strategy that makes and shrinks them.

mod callers;
mod device;
mod guesses;
mod hybrid;
mod machine;
mod marks;
mod shrink;
mod stretch;

use std::sync::Arc;
use std::time::Duration;

pub use guesses::Guesses;
use laneway_core::{Capabilities, LinearCosts, Rules};
use laneway_sim::{Bug, Experts, Mishap, Profile, Sim};
pub(crate) use machine::Machine;
pub(crate) use marks::Marks;
use proptest::strategy::{NewTree, Strategy};
use proptest::test_runner::TestRunner;
pub use shrink::Shrinker;

use crate::choices::{self, Choices};
use crate::{Call, Trial};

/// How much slower an overloaded case's device is. Requests then wait long enough for a rule that
/// favours old requests to act before the guard does.
const OVERLOAD_SLOWDOWN: f64 = 40.0;

/// A simulated device and a workload for it: everything that a trial needs except the policy.
///
/// In a [check on a profile](crate::Check::profile), the profile alone makes the device. Changes to
/// `capabilities`, `costs` and `experts` then have no effect on it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Case {
    /// What the device can do.
    pub capabilities: Capabilities,
    /// How long the device's steps take.
    pub costs: LinearCosts,
    /// The experts that the device uploads on demand, if any.
    pub experts: Option<Experts>,
    /// The faults to inject into the device.
    pub mishaps: Vec<Mishap>,
    /// A bug to plant in the device. No generated case has one.
    pub bug: Option<Bug>,
    /// How well the streams guess their next tokens, if they guess.
    pub guesses: Option<Guesses>,
    /// How many tokens may wait for their caller to take them before the stream stalls.
    pub buffer: usize,
    /// When the policy is replaced by a new copy of itself.
    pub reload: Option<Duration>,
    /// The workload.
    pub calls: Vec<Call>,
    /// Whether the device's speed and the traffic are ordinary. If not, the policy's promises are
    /// not checked.
    is_quick: bool,
    /// Whether the requests are so long that the simulator only spot-checks their pages.
    is_spot_checked: bool,
    /// The profile that makes the device, if one does, and the seed of that device's jitter.
    profile: Option<(Arc<Profile>, u64)>,
}

/// The scale that a case's device and workload share.
#[derive(Clone, Copy)]
struct Scale {
    /// Multiplies lengths. Most cases use 1, so that boundaries such as full pages are hit often.
    /// Some have lengths like real requests'.
    unit: u32,
    /// Whether repeating calls keep the queue full for as long as the other calls wait.
    is_overload: bool,
}

impl Case {
    /// A case of `calls` on a device with no mishaps, at [`LinearCosts::default`].
    pub fn new(capabilities: Capabilities, calls: Vec<Call>) -> Self {
        Self {
            capabilities,
            costs: LinearCosts::default(),
            experts: None,
            mishaps: Vec::new(),
            bug: None,
            guesses: None,
            buffer: 256,
            reload: None,
            calls,
            is_quick: true,
            is_spot_checked: false,
            profile: None,
        }
    }

    /// The case that `seed` generates. For some seeds, a check uses another case instead, which is
    /// made to reach one of the numbers in its policy, such as a threshold on a prompt's length.
    pub fn from_seed(seed: u64) -> Self {
        Self::draw(&mut Choices::new(&choices::bytes_of_seed(seed)))
    }

    pub(crate) fn draw(input: &mut Choices<'_>) -> Self {
        let scale = match input.below(16) {
            0..11 => Scale { unit: 1, is_overload: false },
            11..13 => Scale { unit: 16, is_overload: false },
            13 => Scale { unit: 128, is_overload: false },
            _ => Scale { unit: 1, is_overload: true },
        };
        Self::draw_at(input, scale)
    }

    /// Draws a case of the smallest scale, with no overload.
    pub(crate) fn draw_tiny(input: &mut Choices<'_>) -> Self {
        Self::draw_at(input, Scale { unit: 1, is_overload: false })
    }

    fn draw_at(input: &mut Choices<'_>, scale: Scale) -> Self {
        let mut case = Self::draw_device_and_calls(input, scale, scale);
        callers::hide_lengths(input, &mut case.calls);
        // A policy's promises aren't checked in a case with guesses or with mishaps (injected
        // faults). So guesses are added more often to cases that already have mishaps, and most
        // cases still test promises.
        if !scale.is_overload && input.one_in(if case.mishaps.is_empty() { 6 } else { 2 }) {
            case.guesses = Some(input.pick([Guesses::Mixed, Guesses::Right, Guesses::Wrong]));
            case.capabilities.max_guesses = input.pick([3, 1, 2, 8]);
        }
        if !scale.is_overload {
            callers::add_tools_and_scores(input, &mut case.calls);
        }
        // A hybrid model's streams never guess, so few cases with guesses are spent on one.
        if input.one_in(if case.guesses.is_some() { 8 } else { 3 }) {
            hybrid::add_states(input, &mut case, 1);
            if !scale.is_overload {
                hybrid::add_relatives(input, scale, &mut case);
            }
            hybrid::add_uploads(input, &mut case);
        }
        case
    }

    /// Generates a random device whose lengths follow `scale`, and calls whose lengths follow
    /// `of_calls`. Each answer is as long as its `max_tokens`.
    fn draw_device_and_calls(input: &mut Choices<'_>, scale: Scale, of_calls: Scale) -> Self {
        let capabilities = device::capabilities(input, scale);
        let calls = callers::calls(input, of_calls, &capabilities);
        let capabilities = device::with_memory(input, capabilities, &calls);
        let slowdown = if scale.is_overload { OVERLOAD_SLOWDOWN } else { 1.0 };
        let per_layer = 1 + input.up_to(11);
        let mut case = Self {
            costs: device::costs(input, scale, capabilities.layers(), slowdown),
            experts: input.maybe(4, |input| device::experts(input, per_layer)),
            mishaps: input.maybe(4, device::mishaps).unwrap_or_default(),
            buffer: input.pick([256, 1, 2, 4]),
            reload: input.maybe(8, callers::moment),
            is_quick: !scale.is_overload,
            ..Self::new(capabilities, calls)
        };
        if case.capabilities.picture_row.is_some() && !input.one_in(3) {
            let layers = case.capabilities.layers();
            case.capabilities.encoder =
                Some(device::encoder(input, scale, layers, &mut case.calls));
        }
        if case.capabilities.stages.iter().any(|it| it.lending.is_some()) && !input.one_in(4) {
            case.experts.get_or_insert_with(|| device::experts(input, per_layer));
            device::with_staging(input, &mut case.capabilities, per_layer);
        }
        case
    }

    /// The profile of the case's device, unless that device was generated.
    pub fn profile(&self) -> Option<&Profile> {
        self.profile.as_ref().map(|(profile, _)| &**profile)
    }

    /// A new simulator of the case's device.
    pub fn sim(&self) -> Sim {
        let sim = match &self.profile {
            Some((profile, seed)) => Sim::from_profile(profile).seeded(*seed),
            None => {
                let sim = Sim::new(self.capabilities.clone()).with_costs(self.costs);
                self.experts.into_iter().fold(sim, Sim::with_experts)
            }
        };
        let sim = if self.is_spot_checked { sim.spot_checked() } else { sim };
        self.bug.into_iter().fold(sim, Sim::with_bug).with_mishaps(self.mishaps.iter().copied())
    }

    /// A trial of `policy` on the case's device, to be run with [`calls`](Self::calls).
    ///
    /// The policy is held to its promises unless the device has mishaps, is overloaded or runs
    /// guesses.
    pub fn trial<P: Into<Rules>>(&self, policy: impl Fn() -> P) -> Trial {
        self.trial_on(self.sim(), policy)
    }

    pub(crate) fn trial_on<P: Into<Rules>>(&self, sim: Sim, policy: impl Fn() -> P) -> Trial {
        let trial = Trial::new(sim).policy(policy()).buffer(self.buffer);
        let trial = self.guesses.into_iter().fold(trial, Trial::guesses);
        let trial = self.reload.into_iter().fold(trial, |it, time| it.swap_policy(time, policy()));
        if self.keeps_time() { trial } else { trial.waive_promises() }
    }

    /// Whether steps take their usual time, so that the policy can be held to its promises.
    pub(crate) fn keeps_time(&self) -> bool {
        self.is_quick && self.mishaps.is_empty() && self.guesses.is_none()
    }
}

/// A proptest strategy for the cases that [`check`](crate::check) runs.
///
/// ```
/// use laneway_core::Rules;
/// use proptest::prelude::*;
///
/// proptest!(ProptestConfig::with_cases(8), |(case in laneway_testkit::cases())| {
///     let run = case.trial(Rules::default).run(case.calls.clone());
///     prop_assert!(run.records.iter().all(|record| record.ending.is_some()));
/// });
/// ```
pub fn cases() -> Cases {
    Cases(())
}

/// What [`cases`] returns.
#[derive(Clone, Copy, Debug)]
pub struct Cases(());

impl Strategy for Cases {
    type Tree = Shrinker;
    type Value = Case;

    fn new_tree(&self, runner: &mut TestRunner) -> NewTree<Self> {
        Ok(Shrinker::new(Case::draw(&mut Choices::new(&choices::bytes_of(runner.rng())))))
    }
}
