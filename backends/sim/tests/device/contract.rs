//! The simulator notices malformed steps, which no correct scheduler would build.

use std::sync::Arc;

use laneway_core::{
    Bytes, Capabilities, Encoder, Fault, Lane, Lanes, PageId, Rows, SlotId, Snapshot, StateAccess,
    StateId, Step, Tokens,
};
use laneway_engine::{Backend, Clock, Sampled, async_trait};
use laneway_sim::Sim;

use crate::rig::{Beside, hybrid_machine, machine, run_on, traffic};

type Change = fn(&Sim, &mut Step);

/// Wraps a simulator: changes each step on its way there, and declares `capabilities` in place of
/// the simulator's own.
struct Tamper {
    sim: Sim,
    capabilities: Capabilities,
    change: Change,
}

#[async_trait]
impl Backend for Tamper {
    fn capabilities(&self) -> Capabilities {
        self.capabilities.clone()
    }

    async fn run(&self, step: Arc<Step>) -> Result<Vec<Sampled>, Fault> {
        let mut step = Step::clone(&step);
        (self.change)(&self.sim, &mut step);
        self.sim.run(Arc::new(step)).await
    }

    async fn reserve(&self, slot_sizes: &[Bytes]) -> Result<(), Fault> {
        self.sim.reserve(slot_sizes).await
    }

    fn clock(&self) -> Arc<dyn Clock> {
        self.sim.clock()
    }
}

/// Runs the test traffic on `sim`, with `change` applied to every step. Describes the first
/// violation or, if there is none, whether the answers are right.
fn verdict(sim: Sim, change: Change) -> String {
    let tamper = Tamper { sim: sim.clone(), capabilities: machine().capabilities(), change };
    judge(tamper)
}

fn judge(tamper: Tamper) -> String {
    let sim = tamper.sim.clone();
    let is_right = run_on(tamper, &sim, Beside(4), &traffic()).has_right_answers(&sim, &traffic());
    sim.violations().first().map_or(format!("right: {is_right}"), ToString::to_string)
}

#[test]
fn a_malformed_step_is_named() {
    let cases: [(Change, &str, &str); 11] = [
        (|_, _| {}, "right: true", ""),
        (|_, step| step.ids.push(0), "backend_contract", "51 ids for 50 rows"),
        (|_, step| step.layers.end += 1, "backend_contract", "layers 0..5 of 4"),
        (|_, step| step.hidden_buffer = Some(0), "backend_contract", "with hidden buffer"),
        (|_, step| step.lane = Lane::Decode, "backend_contract", "Decode step has 50 rows"),
        (|_, step| step.pieces[0].samples = false, "backend_contract", "samples"),
        (|_, step| step.pieces[0].guesses.push(0), "backend_contract", "1 guesses, and may have 0"),
        (|_, step| step.pieces[0].pages = Arc::default(), "backend_contract", "0 pages"),
        (|_, step| step.pieces[0].slot = SlotId(1), "memory_conserved", "slot 1"),
        (|_, step| step.loans.fill(1), "buffers_fit_lend_cap", "borrow 1 slots"),
        (
            |_, step| Arc::make_mut(&mut step.pieces[0].pages)[0] = PageId(2),
            "memory_conserved",
            "page 2",
        ),
    ];
    for (change, name, detail) in cases {
        let verdict = verdict(machine(), change);
        assert!(verdict.starts_with(name) && verdict.contains(detail), "{verdict}");
    }
}

#[test]
fn a_malformed_access_to_state_is_named() {
    fn access(step: &mut Step) -> &mut StateAccess {
        step.pieces[0].state.as_mut().unwrap()
    }
    fn snapshots(step: &mut Step, list: &[(u32, u32)]) {
        let snapshot = |&(at, state): &_| Snapshot { at: Tokens(at), state: StateId(state) };
        access(step).snapshots = list.iter().map(snapshot).collect();
    }
    let cases: [(Change, &str); 11] = [
        (|_, _| {}, "right: true"),
        (|_, step| step.pieces[0].state = None, "its `state` is None"),
        (|_, step| access(step).from = Some(StateId(0)), "starts row 0 from Some"),
        (|_, step| access(step).from = None, "starts row 20 from None"),
        (|_, step| access(step).to = StateId(12), "there is no StateId(12)"),
        (|_, step| snapshots(step, &[(0, 9)]), "a snapshot at 0 in rows 0..20"),
        (|_, step| snapshots(step, &[(21, 9)]), "a snapshot at 21 in rows 0..20"),
        (|_, step| snapshots(step, &[(16, 9), (8, 10)]), "a snapshot at 8 in rows 16..20"),
        (|_, step| snapshots(step, &[(8, 9), (16, 9)]), "which the piece uses otherwise"),
        (|_, step| access(step).to = StateId(1), "state 1 is shared by request 1 and request 0"),
        (|_, step| access(step).from.iter_mut().for_each(|it| it.0 = 11), "it holds garbage"),
    ];
    for (change, words) in cases {
        let sim = hybrid_machine();
        let verdict = judge(Tamper { capabilities: sim.capabilities(), sim, change });
        assert!(verdict.contains(words), "{words}: {verdict}");
    }
    let undeclared: Change = |_, step| {
        step.pieces[0].state = Some(StateAccess::new(None, StateId(0), Vec::new()));
    };
    assert!(verdict(machine(), undeclared).contains("its `state` is Some"));
}

#[test]
fn more_in_flight_than_was_declared_is_named() {
    let on = |change: fn(Capabilities) -> Capabilities| {
        verdict(Sim::new(change(machine().capabilities())), |_, _| {})
    };
    assert!(on(|it| it.lanes(Lanes::Shared)).contains("shared lanes run side by side"));
    assert!(on(|it| it.batch_groups(1)).contains("2 Decode steps are in flight"));
}

#[test]
fn a_release_before_the_fence_is_named() {
    let verdict = verdict(machine(), |sim, _| sim.release(laneway_core::RequestId(0)));
    assert!(verdict.contains("request 0 is released before its fence"), "{verdict}");
}

#[test]
fn a_stream_that_gets_a_wrong_page_in_mid_answer_changes_its_tokens() {
    let swap: Change = |_, step| {
        for piece in step.pieces.iter_mut().filter(|piece| piece.positions.start.0 > 80) {
            if piece.decodes {
                Arc::make_mut(&mut piece.pages).swap(1, 2);
            }
        }
    };
    assert_eq!(verdict(machine(), swap), "right: false");
    assert_eq!(verdict(machine().spot_checked(), swap), "right: false");
}

#[test]
fn a_tile_that_is_encoded_wrongly_is_named_or_changes_the_answer() {
    let on = |change: Change| {
        let encoder = Encoder::even(Rows(1000), Bytes(5 << 20), 4, 20_000).hidden_buffers(2);
        let capabilities = machine().capabilities().encoder(encoder);
        judge(Tamper { sim: Sim::new(capabilities.clone()), capabilities, change })
    };
    assert_eq!(on(|_, _| {}), "right: true");
    let drops_buffer =
        on(|_, step| step.encoding.iter_mut().for_each(|it| it.hidden_buffers.clear()));
    assert!(drops_buffer.contains("parts 0..1 with hidden buffers []"), "{drops_buffer}");
    let changes_buffer: Change = |_, step| {
        step.encoding.iter_mut().for_each(|it| it.hidden_buffers = vec![it.parts.start % 2]);
    };
    assert_eq!(on(changes_buffer), "right: false");
}
