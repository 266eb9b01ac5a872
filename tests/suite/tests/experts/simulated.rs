//! Fed the same steps and routes, the simulator's expert cache makes the moves of the CPU's.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use futures::future::{join, join_all};
use laneway_core::{Bytes, Capabilities, Event, Lane, Rows, Step, View};
use laneway_engine::{Backend, Engine};
use laneway_models::{Checkpoint, ExpertReport, Limits, Model};
use laneway_rigged::{Arguments, Rigged};
use laneway_sim::{ExpertReplay, Experts, Move, Sim};

use crate::rig::{self, CHUNKS, cpu};

const PER_LAYER: usize = 20;

/// One of the expert cache's moves, as a device sees it. An expert is given by its id and its
/// expert slot.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Call {
    Upload(u32, u32),
    Relocate(u32, u32),
    Borrow(Range<u32>),
    Run(Vec<(u32, u32)>),
}

/// The routes of each layer that ran, and the moves, both in order.
#[derive(Debug, Default)]
struct Log {
    routes: Mutex<VecDeque<Vec<u32>>>,
    calls: Mutex<Vec<Call>>,
}

impl Log {
    fn record(&self, arguments: Arguments<'_, '_>) {
        let call = match arguments {
            Arguments::Fetch(placed) => Call::Upload(placed.expert, placed.slot),
            Arguments::Relocate { from, to } => Call::Relocate(from, to),
            Arguments::Borrow { slots } => Call::Borrow(slots.clone()),
            Arguments::Window(it) => Call::Run(it.iter().map(|it| (it.expert, it.slot)).collect()),
            Arguments::Tally { layer, tallies } => {
                let rows = tallies[layer * PER_LAYER..][..PER_LAYER].to_vec();
                return self.routes.lock().unwrap().push_back(rows);
            }
            _ => return,
        };
        self.calls.lock().unwrap().push(call);
    }
}

impl ExpertReplay for Log {
    fn routes(&self, rows: &mut [u32]) {
        rows.copy_from_slice(&self.routes.lock().unwrap().pop_front().unwrap());
    }

    fn moved(&self, moves: &[Move]) {
        self.calls.lock().unwrap().extend(moves.iter().map(|next| match next {
            Move::Upload { placed, .. } => Call::Upload(placed.expert, placed.slot),
            Move::Relocate { from, to } => Call::Relocate(*from, *to),
            Move::Borrow { slots, .. } => Call::Borrow(slots.clone()),
            Move::Run { window, .. } => {
                Call::Run(window.iter().map(|it| (it.expert, it.slot)).collect())
            }
            Move::RunOnHost { .. } => panic!("the CPU has no host to share with"),
        }));
    }
}

/// The CPU back end's capabilities, and a record of what it did in one run.
struct Recording {
    capabilities: Capabilities,
    experts: Experts,
    steps: Vec<Step>,
    routes: VecDeque<Vec<u32>>,
    calls: Vec<Call>,
    report: ExpertReport,
}

/// Runs long and short prompts on the CPU, with a cache for half of the experts.
fn record(policy: &str) -> Recording {
    let (checkpoint, log) = (Checkpoint::zipf(rig::config(2), 5), Arc::new(Log::default()));
    let recorder = log.clone();
    let device = Rigged::new(cpu()).tamper(move |arguments| {
        recorder.record(arguments);
        Ok(())
    });
    let memory = rig::share(&checkpoint, 2);
    let model = Model::load_with(device, &checkpoint, Some(memory), drop).unwrap();
    let limits = Limits::default().slots(3).max_rows(Rows(24)).stream_all_from(Rows(16));
    let backend = Arc::new(model.backend(limits).unwrap());

    let steps = Arc::new(Mutex::new(Vec::new()));
    let (seen, observed) = (steps.clone(), backend.clone());
    let observer = move |view: &View, event: &Event<'_>| {
        if let Event::Stepped { step, .. } = *event {
            seen.lock().unwrap().push(step.clone());
            // The expert cache is refilled on the read lane's thread. Waiting for later work on
            // that thread keeps the refill from racing with the next step.
            smol::block_on(observed.reserve(view.ring())).unwrap();
        }
    };
    let builder = Engine::builder(backend.clone()).policy(laneway_policies::parse(policy).unwrap());
    let (engine, driver) = builder.observer(observer).build().unwrap();
    // Each client sends its second request when its first is answered, so reads meet streams.
    let clients = async move {
        let client = async |requests: [(u32, u32); 2]| {
            for (prompt, answer) in requests {
                let request = rig::request(rig::prompt(prompt, prompt), answer);
                rig::answer(&engine, &request).await.unwrap();
            }
        };
        join_all([[(5, 30), (40, 15)], [(70, 9), (3, 12)], [(11, 4), (90, 6)]].map(client)).await
    };
    futures::executor::block_on(join(clients, driver));

    let report = rig::reports(&backend).remove(0);
    let slab = (backend.memory()[0].expert_cache.0 / report.slot_size.0) as u32;
    let decode_ring = (slab / 64).clamp(1, 16);
    let experts = Experts::new(PER_LAYER as u32, 2, report.slot_size);
    Recording {
        capabilities: backend.capabilities(),
        experts: experts.ring(slab - report.slots - decode_ring).decode_ring(decode_ring),
        steps: steps.lock().unwrap().clone(),
        routes: log.routes.lock().unwrap().clone(),
        calls: log.calls.lock().unwrap().clone(),
        report,
    }
}

/// Gives the recorded steps and routes to the simulator, and returns its moves.
fn simulate(recording: &Recording) -> Vec<Call> {
    let log = Arc::new(Log { routes: Mutex::new(recording.routes.clone()), ..Log::default() });
    let sim = Sim::new(recording.capabilities.clone())
        .with_expert_replay(log.clone())
        .with_experts(recording.experts);

    // A real back end warms up with one read and one decode step, which its cache learns from.
    let rows = recording.routes[0].iter().sum::<u32>() / 2;
    let (engine, driver) = Engine::builder(sim.clone()).build().unwrap();
    let warm_up = async move { rig::answer(&engine, &rig::request(0..rows, 2)).await.unwrap() };
    sim.block_on(join(warm_up, driver)).unwrap();

    sim.block_on(sim.reserve(&[Bytes(1 << 16)])).unwrap().unwrap();
    for step in &recording.steps {
        sim.block_on(sim.run(Arc::new(step.clone()))).unwrap().unwrap();
    }
    assert_eq!((sim.violations(), log.routes.lock().unwrap().len()), (vec![], 0));
    log.calls.lock().unwrap().clone()
}

#[test]
fn the_simulator_makes_the_moves_of_the_cpu() {
    let giving_way =
        "shortest_first\nread_by_layers\nread_beside(pause: 2 steps)\ngive_way(ratio: 2)";
    let policies =
        [CHUNKS, "mixed_batch(budget: 20)", "slice_layers(5)", "read_by_layers", giving_way];
    for policy in policies {
        let recording = record(policy);
        let (real, simulated) = (&recording.calls, simulate(&recording));
        let first = real.iter().zip(&simulated).position(|(real, simulated)| real != simulated);
        let difference = first.map(|at| (at, &real[at], &simulated[at]));
        assert_eq!((difference, simulated.len()), (None, real.len()), "{policy}");

        let report = &recording.report;
        let is_short_read = |step: &Step| step.lane == Lane::Read && step.rows() < Rows(16);
        assert!(recording.steps.iter().any(is_short_read), "{policy}");
        let tall = if policy.contains("by_layers") {
            report.staged_layers
        } else {
            report.stream_all_walks
        };
        let counts = [tall, report.decode_uploads, report.relocations, report.refills];
        assert!(!counts.contains(&0), "{counts:?} under {policy}");
    }
}

#[test]
fn the_comparison_notices_a_simulator_that_chooses_another_schedule() {
    let mut recording = record(CHUNKS);
    recording.capabilities.stream_all_from = Rows(1024);
    assert_ne!(simulate(&recording), recording.calls);
}
