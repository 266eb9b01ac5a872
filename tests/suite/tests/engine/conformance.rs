//! Our three back ends pass the kit's conformance suite, and planted bugs don't.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use laneway_core::{
    Bytes, Capabilities, Fault, Lanes, LinearCosts, Pages, Piece, Recurrence, RequestId, Rows,
    StateId, Step, Token, TokenId, Tokens,
};
use laneway_cpu::Cpu;
use laneway_engine::{Adapter, Backend, Sampled, Sampler, SystemClock, async_trait};
use laneway_models::{Limits, Model, Split};
use laneway_rigged::Rigged;
use laneway_sim::Sim;
use laneway_suite::tiny;
use laneway_testkit::conformance::Suite;

use crate::{ms, small};

const CHECKS: &str = "alone sampling in_turn batched chunked by_layers mixed beside cached parked \
                      preempted cancelled one_fails constrained full";

#[track_caller]
fn assert_passes(suite: Suite<'_>, skipped: &[&str]) {
    let wanted: Vec<_> = CHECKS.split(' ').filter(|check| !skipped.contains(check)).collect();
    assert_eq!(suite.run(), Ok(wanted));
}

fn digest(state: u64, ids: &[TokenId]) -> u64 {
    ids.iter().fold(state, |state, &id| fastrand::Rng::with_seed(state ^ u64::from(id)).u64(..))
}

fn logits(state: u64) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(state);
    (0..50).map(|_| 4.0 * random.f32()).collect()
}

fn forward(state: &mut u64, ids: &[TokenId]) -> Result<Vec<f32>, Fault> {
    *state = digest(*state, ids);
    Ok(logits(*state))
}

#[test]
fn the_adapter_conforms() {
    let adapter = Adapter::new(50, Tokens(600)).same_answer(true);
    let suite = |adapter: Adapter| Suite::new(move || adapter.clone().spawn(forward).unwrap());
    assert_passes(suite(adapter.clone()), &["by_layers", "beside", "cached"]);
    let least = adapter.slots(1).pool(Tokens(48)).max_rows(Rows(1));
    assert_passes(suite(least), &["batched", "by_layers", "mixed", "beside", "cached", "parked"]);
}

#[test]
fn the_simulated_back_end_conforms() {
    let sims = Mutex::new(Vec::new());
    let make = || {
        let capabilities = small().pages(Pages(64)).lanes(Lanes::Parallel).same_answer(true);
        let costs = LinearCosts::default().layer(1e-6).row(1e-8);
        let sim = Sim::new(capabilities).with_costs(costs).with_clock(SystemClock::new());
        sims.lock().unwrap().push(sim.clone());
        sim
    };
    assert_passes(Suite::new(make), &[]);
    sims.lock().unwrap().iter().for_each(|sim| assert_eq!(sim.violations(), []));
}

#[test]
fn a_models_back_end_conforms() {
    let models = [
        (tiny::llama(), Lanes::Shared, &["beside"][..]),
        (tiny::granite(), Lanes::Parallel, &[][..]),
    ];
    for (config, lanes, skipped) in models {
        let cpu = Rigged::new(Cpu::new(1.try_into().ok()).unwrap()).describe(|it| it.lanes = lanes);
        let model = Model::load(cpu, &tiny::checkpoint(&config, 1), |_| {}).unwrap();
        assert_passes(Suite::new(|| model.backend(Limits::default()).unwrap()), skipped);
        let guessing = Suite::new(|| model.backend(Limits::default().max_guesses(3)).unwrap());
        assert!(guessing.run().unwrap().contains(&"guessed"));
    }
}

#[test]
fn a_split_back_end_conforms() {
    let cpu = || Rigged::new(Cpu::new(1.try_into().ok()).unwrap());
    let card = || cpu().describe(|it| it.lanes = Lanes::Parallel);
    let splits = [
        (Split::default().stage(card(), Some(1)).stage(cpu(), None), 1, &["beside"][..]),
        (Split::default().stage(card(), None).stage(card(), None).stage(card(), None), 3, &[][..]),
    ];
    for (split, groups, skipped) in splits {
        let model = split.load(&tiny::checkpoint(&tiny::granite(), 1), |_| {}).unwrap();
        let limits = Limits::default().batch_groups(groups);
        assert_passes(Suite::new(|| model.backend(limits).unwrap()), skipped);
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Bug {
    IgnoresThePrompt,
    IgnoresTheHook,
    NeverReturns,
    IgnoresTheSeed,
    IgnoresTheConstraint,
    ConstrainsOnlyTheFirstToken,
    HidesAConstraintsFailure,
    ReversesABatch,
    ForgetsEarlierChunks,
    ClaimsToSharePages,
    KeepsStateInTheSlot,
    IgnoresRelease,
    FailsTheWholeStep,
    StopsShortOfTheContext,
}

/// A back end with at most one planted bug. In place of a KV cache, it keeps a digest of each
/// request's tokens.
struct Planted(Option<Bug>, Mutex<HashMap<u64, u64>>);

impl Planted {
    fn has(&self, bug: Bug) -> bool {
        self.0 == Some(bug)
    }

    fn advance(&self, piece: &Piece, ids: &[TokenId]) -> u64 {
        let by_slot = self.has(Bug::KeepsStateInTheSlot);
        let mut states = self.1.lock().unwrap();
        let state = states.entry(if by_slot { piece.slot.0.into() } else { piece.id.0 });
        let state = state.or_default();
        if (by_slot && piece.positions.start == Tokens::ZERO)
            || (self.has(Bug::ForgetsEarlierChunks) && !piece.decodes)
        {
            *state = 0;
        }
        *state = if self.has(Bug::IgnoresThePrompt) { 0 } else { digest(*state, ids) };
        *state
    }

    fn sample(&self, piece: &Piece, state: u64) -> Sampled {
        let (mut piece, mut request) = (piece.clone(), (*piece.request).clone());
        request.sampling.hook.take_if(|_| self.has(Bug::IgnoresTheHook));
        request.sampling.seed.take_if(|_| self.has(Bug::IgnoresTheSeed));
        request.constraint.take_if(|_| self.has(Bug::IgnoresTheConstraint));
        request.constraint.take_if(|_| piece.decodes && self.has(Bug::ConstrainsOnlyTheFirstToken));
        piece.request = Arc::new(request);
        let hides = self.has(Bug::HidesAConstraintsFailure) && piece.request.constraint.is_some();
        match Sampler::default().sample_piece(&piece, &logits(state)) {
            Err(_) if hides => Ok(Token::new(0, 0.0)),
            sampled => sampled,
        }
    }
}

#[async_trait]
impl Backend for Planted {
    fn capabilities(&self) -> Capabilities {
        let capabilities = Capabilities::new(50, Tokens(100)).slots(4).pages(Pages(32));
        capabilities.shared_pages(self.has(Bug::ClaimsToSharePages))
    }

    async fn run(&self, step: Arc<Step>) -> Result<Vec<Sampled>, Fault> {
        if self.has(Bug::NeverReturns) {
            std::future::pending::<()>().await;
        }
        let (mut ids, mut sampled) = (&step.ids[..], Vec::new());
        for piece in &step.pieces {
            if self.has(Bug::StopsShortOfTheContext) && piece.positions.end >= Tokens(99) {
                return Err(Fault::step("out of bounds"));
            }
            let state = self.advance(piece, ids.split_off(..piece.rows().get()).unwrap());
            sampled.extend(piece.samples.then(|| self.sample(piece, state)));
        }
        if self.has(Bug::ReversesABatch) {
            sampled.reverse();
        }
        if self.has(Bug::FailsTheWholeStep) && sampled.iter().any(Result::is_err) {
            return Err(Fault::step("no token"));
        }
        Ok(sampled)
    }

    fn release(&self, request: RequestId) {
        if !self.has(Bug::IgnoresRelease) && !self.has(Bug::KeepsStateInTheSlot) {
            self.1.lock().unwrap().remove(&request.0);
        }
    }
}

#[test]
fn each_planted_bug_fails_the_check_that_is_meant_for_it() {
    let suite = |bug| Suite::new(move || Planted(bug, Mutex::default()));
    assert_passes(suite(None), &["by_layers", "beside", "cached"]);
    let bugs = [
        (Bug::IgnoresThePrompt, "alone", "alike for all prompts"),
        (Bug::IgnoresTheHook, "alone", "its hook was given []"),
        (Bug::IgnoresTheSeed, "sampling", "and the sampler"),
        (Bug::IgnoresTheConstraint, "constrained", "the back end ignores constraints"),
        (Bug::ConstrainsOnlyTheFirstToken, "constrained", "which the constraint rules out"),
        (
            Bug::HidesAConstraintsFailure,
            "constrained",
            "a constraint failed, and its request got Ok",
        ),
        (Bug::ReversesABatch, "batched", "a hook allowed"),
        (Bug::ForgetsEarlierChunks, "chunked", "and alone"),
        (Bug::ClaimsToSharePages, "cached", "and alone"),
        (Bug::KeepsStateInTheSlot, "parked", "and alone"),
        (Bug::IgnoresRelease, "preempted", "and alone"),
        (Bug::FailsTheWholeStep, "one_fails", "no token"),
        (Bug::StopsShortOfTheContext, "full", "out of bounds"),
    ];
    for (bug, check, cause) in bugs {
        let error = suite(Some(bug)).run().unwrap_err();
        assert!(error.check == check && error.cause.contains(cause), "{bug:?}: {error}");
    }
    let error = suite(Some(Bug::NeverReturns)).patience(ms(20)).run().unwrap_err();
    assert_eq!(error.cause, "it has not finished after 20ms");
}

/// A back end that accepts guesses, and computes each row's logits afresh. `forgets` plants a bug:
/// each row is sampled as if the guesses before it were not in the answer.
struct Guessing {
    forgets: bool,
}

#[async_trait]
impl Backend for Guessing {
    fn capabilities(&self) -> Capabilities {
        Capabilities::new(50, Tokens(100))
            .slots(2)
            .pages(Pages(32))
            .same_answer(true)
            .max_guesses(4)
    }

    async fn run(&self, step: Arc<Step>) -> Result<Vec<Sampled>, Fault> {
        let rows = step.sampled().flat_map(|it| (0..it.sampled_rows()).map(move |row| (it, row)));
        let sample = |(piece, row): (&Piece, usize)| {
            let ids = [&piece.request.prompt[..], &piece.answer, &piece.guesses[..row]].concat();
            let row = if self.forgets { 0 } else { row };
            Sampler::default().sample_row(piece, row, &logits(digest(0, &ids)))
        };
        Ok(rows.map(sample).collect())
    }
}

#[test]
fn each_guessed_row_must_be_drawn_with_its_own_position_and_history() {
    let run = |forgets| Suite::new(move || Guessing { forgets }).run();
    assert!(run(false).unwrap().contains(&"guessed"));
    let error = run(true).unwrap_err();
    assert!(error.check == "guessed" && error.cause.contains("with guesses"), "{error}");
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Slip {
    NeverClears,
    KeepsStateInTheSlot,
    AdvancesTheSnapshot,
    SnapshotsAtTheEnd,
    TakesOnlyOneSnapshot,
    MissesTheLastRow,
    TakesNoneWhileDecoding,
}

/// A back end with at most one planted bug, whose model has recurrent state and nothing else.
struct Recurrent(Option<Slip>, Mutex<[u64; 12]>);

impl Recurrent {
    fn advance(&self, piece: &Piece, ids: &[TokenId]) -> u64 {
        let (has, mut states) = (|slip| self.0 == Some(slip), self.1.lock().unwrap());
        let mut access = piece.state.clone().unwrap();
        if has(Slip::KeepsStateInTheSlot) {
            let own = StateId(11 - piece.slot.0);
            access.from = access.from.map(|from| if from == access.to { own } else { from });
            access.to = own;
        }
        let from = access.from.or(has(Slip::NeverClears).then_some(access.to));
        let before = from.map_or(0, |from| states[from.0 as usize]);
        for (nth, snapshot) in access.snapshots.iter().enumerate() {
            let at = if has(Slip::SnapshotsAtTheEnd) { piece.positions.end } else { snapshot.at };
            let is_skipped = nth > 0 && has(Slip::TakesOnlyOneSnapshot)
                || !piece.decodes && at == piece.positions.end && has(Slip::MissesTheLastRow)
                || piece.decodes && has(Slip::TakesNoneWhileDecoding);
            if !is_skipped {
                let rows = (at - piece.positions.start).get();
                states[snapshot.state.0 as usize] = digest(before, &ids[..rows]);
            }
        }
        let written = from.filter(|_| has(Slip::AdvancesTheSnapshot)).into_iter();
        written.chain([access.to]).for_each(|it| states[it.0 as usize] = digest(before, ids));
        digest(before, ids)
    }
}

#[async_trait]
impl Backend for Recurrent {
    fn capabilities(&self) -> Capabilities {
        let capabilities = Capabilities::new(50, Tokens(100)).slots(4).pages(Pages(32));
        capabilities.recurrence(Recurrence::new(8, Bytes(8))).shared_pages(true)
    }

    async fn run(&self, step: Arc<Step>) -> Result<Vec<Sampled>, Fault> {
        let (mut ids, mut sampled) = (&step.ids[..], Vec::new());
        for piece in &step.pieces {
            let state = self.advance(piece, ids.split_off(..piece.rows().get()).unwrap());
            let sample = || Sampler::default().sample_piece(piece, &logits(state));
            sampled.extend(piece.samples.then(sample));
        }
        Ok(sampled)
    }
}

#[test]
fn each_planted_bug_in_recurrent_state_fails_the_check_that_is_meant_for_it() {
    let run = |slip| Suite::new(move || Recurrent(slip, Mutex::default())).run();
    let passed = run(None).unwrap();
    assert!(["cached", "parked", "snapshots"].iter().all(|it| passed.contains(it)), "{passed:?}");
    let slips = [
        (Slip::NeverClears, "in_turn", "and alone"),
        (Slip::KeepsStateInTheSlot, "parked", "and alone"),
        (Slip::AdvancesTheSnapshot, "cached", "and alone"),
        (Slip::SnapshotsAtTheEnd, "cached", "and alone"),
        (Slip::TakesOnlyOneSnapshot, "snapshots", "in the middle of a prompt"),
        (Slip::MissesTheLastRow, "snapshots", "at the ends of chunks"),
        (Slip::TakesNoneWhileDecoding, "snapshots", "while decoding"),
    ];
    for (slip, check, cause) in slips {
        let error = run(Some(slip)).unwrap_err();
        assert!(error.check == check && error.cause.contains(cause), "{slip:?}: {error}");
    }
}

#[test]
fn a_simulated_hybrid_conforms_with_any_number_of_states() {
    for states in [1, 2, 4, 9] {
        let make = || {
            let capabilities = small().pages(Pages(64)).lanes(Lanes::Parallel).same_answer(true);
            let hybrid = capabilities.recurrence(Recurrence::new(states, Bytes(1))).max_guesses(2);
            let costs = LinearCosts::default().layer(1e-6).row(1e-8);
            Sim::new(hybrid).with_costs(costs).with_clock(SystemClock::new())
        };
        let passed = Suite::new(make).run().unwrap();
        assert_eq!(passed.contains(&"snapshots"), states >= 4);
        assert_eq!(passed.len() == CHECKS.split(' ').count() + 1, states == 9, "{passed:?}");
    }
}

#[test]
fn rounding_passes_unless_the_back_end_promises_the_same_answer() {
    let rounds = |state: &mut u64, ids: &[TokenId]| {
        let noise = 1e-3 * ids.len() as f32;
        Ok(forward(state, ids)?.into_iter().map(|logit| logit + noise).collect())
    };
    let suite = |same| {
        Suite::new(move || Adapter::new(50, Tokens(64)).same_answer(same).spawn(rounds).unwrap())
    };
    suite(false).run().unwrap();
    assert_eq!(suite(false).tolerance(1e-4).run().unwrap_err().check, "chunked");
    assert_eq!(suite(true).run().unwrap_err().check, "chunked");
}
