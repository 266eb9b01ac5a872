//! One stage's expert cache: carries out the planner's moves, and works out how long they take.

use std::fmt::Debug;
use std::ops::Range;

use laneway_core::{Invariant, Lane, Lanes, Step, Time};
use laneway_offload::{CacheState, ExpertReport, Layout, Move, Planner, Schedule, StageStep};

use crate::Experts;
use crate::findings::Findings;
use crate::judge::Slab;
use crate::model::mix;
use crate::routing::Routing;
use crate::setup::Setup;
use crate::speeds::seconds;

/// Lets a test compare the simulated expert cache with a real one.
#[doc(hidden)]
pub trait ExpertReplay: Debug + Send + Sync {
    /// Fills `rows` with the number of rows that each expert gets in the next layer that runs.
    /// These replace the simulator's random routes.
    fn routes(&self, rows: &mut [u32]);

    /// Is called with each list of moves that the cache carries out.
    fn moved(&self, moves: &[Move]);
}

#[derive(Debug)]
pub(crate) struct Cache {
    /// The stage's index in the layer split, and the range of the model's layers that it holds.
    stage: usize,
    layers: Range<u32>,
    experts: Experts,
    state: CacheState,
    /// Each lane's planner, and its tallies: how many rows each expert got in each layer of the
    /// lane's last step.
    planners: [Planner; 2],
    tallies: [Vec<u32>; 2],
    /// Each lane's last distribution of routes, which its next step reuses if it is as tall.
    routings: [Routing; 2],
    slab: Slab,
    /// For each layer, how many uploads have been planned whose time has not yet been counted.
    uploads: Vec<u32>,
    /// The time at which the link will have finished the uploads that run in the background: those
    /// that refill the cache, and those for a read by layers.
    link_free: Time,
    /// A read by layers keeps the experts of one even and one odd layer on the device. These are
    /// the times at which the experts of each will have arrived.
    staged_at: [Time; 2],
    is_refilling: bool,
}

/// What the cache needs to know to time one step on its stage.
#[derive(Clone, Copy)]
pub(crate) struct Visit<'a> {
    pub(crate) setup: &'a Setup,
    pub(crate) step: &'a Step,
    pub(crate) start: Time,
    /// The seconds for which each layer computes.
    pub(crate) compute: f64,
    /// The seconds that uploading one expert takes.
    pub(crate) upload: f64,
}

impl Cache {
    /// Makes and fills the cache of stage number `stage`, whose first layer is `first`.
    pub(crate) fn new(setup: &Setup, experts: Experts, stage: usize, first: u32) -> Self {
        let declared = &setup.capabilities.stages[stage];
        let lending = experts.lending(declared);
        let layout = Layout::new(lending, experts.read_ring, experts.decode_ring);
        let sizes = vec![experts.size; declared.layers as usize];
        let threshold = setup.capabilities.stream_all_from;
        let mut cache = Self {
            stage,
            layers: first..first + declared.layers,
            experts,
            uploads: vec![0; sizes.len()],
            state: CacheState::new(layout, threshold, sizes, setup.speeds.read.link),
            planners: [Lane::Read, Lane::Decode].map(|lane| Planner::new(lane, layout)),
            tallies: [(); 2].map(|()| vec![0; lending.experts as usize]),
            routings: Default::default(),
            slab: Slab::new(layout),
            link_free: Time::ZERO,
            staged_at: [Time::ZERO; 2],
            is_refilling: false,
        };
        // The first fill is part of loading the model, and is over before the clock starts.
        while cache.refill_batch(setup, &mut Findings::default()) > 0 {}
        cache
    }

    pub(crate) fn report(&self) -> &ExpertReport {
        self.state.report()
    }

    /// Takes a step through its layers on this stage. Returns the seconds that they take, and
    /// apart from those the seconds that the step waits for uploads in the background.
    pub(crate) fn run(&mut self, visit: &Visit<'_>, findings: &mut Findings) -> (f64, f64) {
        let (Visit { setup, step, start, .. }, lane) = (*visit, visit.step.lane as usize);
        self.refill_until(setup, start, findings);
        let own = |layer: u32| layer.clamp(self.layers.start, self.layers.end) - self.layers.start;
        let layers = own(step.layers.start)..own(step.layers.end);
        let (rows, loan) = (step.rows(), step.loans.get(self.stage).copied());
        // A read by layers keeps whole layers' experts in borrowed slots, its staging area. A stage
        // that can't lend one treats the step as an ordinary read.
        let lending = setup.capabilities.stages[self.stage].lending;
        let can_stage = lending.is_some_and(|it| it.per_layer == self.experts.per_layer);
        let staging = step.staging.filter(|_| can_stage);
        let stage_step = StageStep { rows, layers: layers.clone(), loan, staging };

        let (planner, state) = (&mut self.planners[lane], &mut self.state);
        if planner.must_repay(&stage_step) {
            planner.repay(state);
        }
        let mut moves = planner.borrow(state, &stage_step);
        moves.extend(planner.begin(state, &stage_step));
        let schedule = planner.schedule();
        self.execute(setup, &moves, &mut [], findings);

        if self.routings[lane].rows != rows {
            self.routings[lane] = setup.popularity.routing(rows);
        }
        let (mut unserved, mut total, mut waits, mut link) = (Vec::new(), 0.0, 0.0, 0.0);
        for layer in layers {
            // The step's id is hashed twice. After one hash, consecutive ids give evenly spaced
            // seeds, and consecutive steps would avoid each other's experts.
            let in_model = self.layers.start + layer;
            self.routings[lane].draw(
                in_model,
                mix(mix(0, step.id.0), in_model.into()),
                &mut unserved,
            );
            setup.replay.iter().for_each(|replay| replay.routes(&mut unserved));
            let (planner, state) = (&mut self.planners[lane], &mut self.state);
            let tallies = &mut self.tallies[lane];
            tallies[layer as usize * unserved.len()..][..unserved.len()].copy_from_slice(&unserved);

            let moves = planner.layer(state, layer);
            let mut moves = moves.unwrap_or_else(|| planner.routed_layer(state, layer, tallies));
            setup.bug.inspect(|bug| bug.spoil_moves(schedule, &mut moves));
            self.execute(setup, &moves, &mut unserved, findings);
            if schedule == Schedule::ByLayers {
                waits += self.wait_for_staging(visit, layer);
                total += visit.compute;
            } else {
                let uploading = self.time_uploads(layer, visit.upload);
                total +=
                    setup.speeds.of(step.lane).overlap().layer(schedule, visit.compute, uploading);
                link += uploading;
            }
        }
        match (step.lane, schedule) {
            // Several decode steps can be in flight, and they share one planner, so the planner
            // ends each of them now. It ends a read step later, at the fence.
            (Lane::Decode, _) => {
                self.planners[lane].end(&mut self.state, &self.tallies[lane]);
                if self.is_refilling {
                    self.link_free = self.link_free + seconds(link);
                }
            }
            (_, Schedule::ByLayers) => {}
            // The read first waits for the link to finish earlier uploads: those that refill empty
            // expert slots, or those of a read that gave way.
            _ => waits += (self.link_free - start).as_secs_f64(),
        }
        (total, waits)
    }

    /// At a read step's fence, releases its experts and, unless the step keeps it, its loan.
    pub(crate) fn end_read(&mut self, step: &Step) {
        // A step that stops just short of a stage visits it too, to leave its hidden states there.
        let visits = step.layers.start < self.layers.end && self.layers.start <= step.layers.end;
        if visits && step.encoding.is_none() {
            let planner = &mut self.planners[Lane::Read as usize];
            planner.end(&mut self.state, &self.tallies[Lane::Read as usize]);
            if !StageStep::keeps_loan(step, self.layers.end) {
                planner.repay(&mut self.state);
            }
        }
    }

    /// Takes back any loan, and starts to fill the empty slots over the link.
    pub(crate) fn start_refill(&mut self, setup: &Setup, findings: &mut Findings) {
        self.planners[Lane::Read as usize].repay(&mut self.state);
        (self.link_free, self.is_refilling) = (self.link_free.max(findings.now), true);
        self.refill_until(setup, findings.now, findings);
    }

    /// Stops any refill. The batch of uploads that is already on the link still completes.
    pub(crate) fn stop_refill(&mut self, setup: &Setup, findings: &mut Findings) {
        self.refill_until(setup, findings.now, findings);
        if std::mem::take(&mut self.is_refilling) {
            self.state.refilled();
        }
    }

    /// If a refill is under way, carries out each of its batches of uploads that starts by `now`.
    fn refill_until(&mut self, setup: &Setup, now: Time, findings: &mut Findings) {
        while self.is_refilling && self.link_free <= now {
            let uploads = self.refill_batch(setup, findings);
            let bytes = uploads as f64 * self.experts.size.0 as f64;
            self.link_free = self.link_free + seconds(bytes / setup.speeds.read.link);
            self.is_refilling = uploads > 0;
        }
    }

    /// Ends the previous batch of uploads that refill the expert cache's empty slots, and starts
    /// the next. Returns the number of uploads in the new batch.
    fn refill_batch(&mut self, setup: &Setup, findings: &mut Findings) -> usize {
        self.state.refilled();
        let moves = self.state.refill();
        self.execute(setup, &moves, &mut [], findings);
        // The caller times a refill's uploads a batch at a time, so they must not be counted in any
        // step.
        self.uploads.fill(0);
        moves.len()
    }

    /// Checks `moves` against what the expert slots hold, and counts their uploads. `rows` says how
    /// many rows each expert has, and the moves must run every expert that has any.
    fn execute(
        &mut self,
        setup: &Setup,
        moves: &[Move],
        rows: &mut [u32],
        findings: &mut Findings,
    ) {
        for next in moves {
            if let Move::Upload { layer, .. } = next {
                self.uploads[*layer as usize] += 1;
            }
        }
        setup.replay.iter().for_each(|replay| replay.moved(moves));
        if let Err(breach) = self.slab.follow(moves, rows) {
            findings.broke(Invariant::ExpertRingOrder, format!("stage {}: {breach}", self.stage));
        }
    }

    /// Returns the seconds that `layer`'s pending uploads take, at `upload` seconds each, and
    /// clears their count.
    fn time_uploads(&mut self, layer: u32, upload: f64) -> f64 {
        f64::from(self.uploads.get_mut(layer as usize).map_or(0, std::mem::take)) * upload
    }

    /// For a read by layers, starts the pending uploads of the experts of `layer` and of the next
    /// layer. Returns the seconds that the step must wait for the link before it can compute.
    fn wait_for_staging(&mut self, visit: &Visit<'_>, layer: u32) -> f64 {
        for staged in [layer, layer + 1] {
            let uploading = self.time_uploads(staged, visit.upload);
            if uploading > 0.0 {
                self.link_free = self.link_free.max(visit.start) + seconds(uploading);
                self.staged_at[staged as usize % 2] = self.link_free;
            }
        }
        let ready = match visit.setup.capabilities.lanes {
            Lanes::Parallel => self.staged_at[layer as usize % 2],
            // A CPU makes each upload at once, on the cores that compute.
            Lanes::Shared => self.link_free,
        };
        (ready - visit.start).as_secs_f64()
    }
}
