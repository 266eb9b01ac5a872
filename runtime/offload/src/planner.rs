//! Plans one lane's moves: the expert slots that it borrows, the experts that it uploads, and the
//! groups, called windows, in which its experts run.

use std::ops::Range;
use std::time::Duration;

use laneway_core::{Lane, Rows, positions};

use crate::host_split::{HostSplit, Shares};
use crate::residency::Expert;
use crate::ring::Ring;
use crate::staging::{StagingArea, UPLOADS_AHEAD};
use crate::{CacheState, Layout, Move, Placed, Schedule, StageStep};

/// The planner of one lane of a stage.
///
/// For each step, call these in order, and carry out each one's moves before the next call:
///
/// 1. [`repay`](Self::repay) if [`must_repay`](Self::must_repay) says so, and then in any case
///    [`borrow`](Self::borrow);
/// 2. [`begin`](Self::begin);
/// 3. for each layer, [`layer`](Self::layer), and if that returns `None`,
///    [`routed_layer`](Self::routed_layer);
/// 4. at the fence, [`end`](Self::end), or [`abandon`](Self::abandon) if the step has failed;
/// 5. [`repay`](Self::repay), unless the step [keeps its loan](StageStep::keeps_loan).
#[derive(Debug)]
pub struct Planner {
    lane: Lane,
    layout: Layout,
    loan: Option<Loan>,
    /// How the current step gets its absent experts.
    schedule: Schedule,
    /// In a read by layers, the layers whose experts stay on the device after the current step.
    kept: Range<u32>,
    ring: Ring,
    /// The current step's layers that were planned before their routes were known. `end` records
    /// their routes in the cache afterwards.
    unlearnt: Vec<u32>,
    /// The experts that the current layer routes to, and two scratch lists for choosing among them
    /// and sorting them. All three are fields so that their memory is reused.
    wanted: Vec<Wanted>,
    picked: Vec<usize>,
    order: Vec<u64>,
    /// Set if the host's cores take a share of the absent experts.
    host: Option<HostSplit>,
}

/// The expert slots that a read has borrowed. The first hold its temporary buffers. In a read by
/// layers, the rest are its staging area, which holds two layers' absent experts.
#[derive(Debug)]
struct Loan {
    /// How many expert slots are borrowed, for the read's temporary buffers and the staging area
    /// together.
    size: u32,
    buffers: Range<u32>,
    /// How many rows the read's temporary buffers hold, or `None` until they have been set up in
    /// the borrowed slots.
    rows: Option<Rows>,
    staging: Option<StagingArea>,
}

/// An expert that some rows are routed to, and its slot in the cache if it has one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wanted {
    pub(crate) expert: Expert,
    pub(crate) rows: u32,
    pub(crate) cached: Option<u32>,
}

impl Planner {
    /// A planner that uploads every absent expert that `lane` needs.
    pub fn new(lane: Lane, layout: Layout) -> Self {
        let (loan, kept, unlearnt, wanted, picked, order, host) = Default::default();
        let (schedule, ring) = (Schedule::Routed, Ring::new(layout.ring(lane)));
        Self { lane, layout, loan, schedule, kept, ring, unlearnt, wanted, picked, order, host }
    }

    /// Makes the planner have some absent experts computed on the host's cores instead of uploaded.
    /// `upload` is a first estimate of the seconds that one expert takes on the link.
    pub fn share_with_host(&mut self, upload: f64) {
        self.host = Some(HostSplit::new(upload));
    }

    /// Whether the lane has borrowed expert slots and not repaid them.
    pub fn has_loan(&self) -> bool {
        self.loan.is_some()
    }

    /// Whether the lane still has a loan from an earlier step that doesn't suit `step`, because it
    /// differs in size or in having a staging area. The caller must then repay it before it
    /// borrows.
    pub fn must_repay(&self, step: &StageStep) -> bool {
        let suitable = (self.loan_size(step), step.staging.is_some());
        self.loan.as_ref().is_some_and(|loan| (loan.size, loan.staging.is_some()) != suitable)
    }

    /// Plans a read's loan for `step`. A loan that the read has kept from its last step is reused,
    /// with the experts in its staging area. So are its buffers, if they hold enough rows. A decode
    /// step borrows nothing.
    pub fn borrow(&mut self, cache: &mut CacheState, step: &StageStep) -> Vec<Move> {
        let mut moves = Vec::new();
        if self.lane == Lane::Decode {
            return moves;
        }
        let size = self.loan_size(step);
        let loan = self.loan.get_or_insert_with(|| {
            moves = cache.residency.lend(size);
            cache.report.loans += 1;
            cache.report.largest_loan = cache.report.largest_loan.max(size);

            let lent = cache.residency.lent();
            let staged = step.staging.map_or(0, |_| self.layout.lending.staging_slots());
            let boundary = lent.end.saturating_sub(staged).max(lent.start);
            let staging = step.staging.map(|_| StagingArea::new(boundary..lent.end));
            Loan { size, buffers: lent.start..boundary, rows: None, staging }
        });
        if loan.rows < Some(step.rows) {
            loan.rows = Some(step.rows);
            moves.push(Move::Borrow { slots: loan.buffers.clone(), rows: step.rows });
        }
        cache.count(self.lane, moves)
    }

    fn loan_size(&self, step: &StageStep) -> u32 {
        step.loan.unwrap_or_else(|| step.least_loan(&self.layout.lending))
    }

    /// Chooses the schedule of `step`, and plans the uploads that can start before its first layer.
    pub fn begin(&mut self, cache: &mut CacheState, step: &StageStep) -> Vec<Move> {
        let mut moves = Vec::new();
        self.schedule = if let Some(staging) = step.staging {
            let first = if staging.ends_layer { step.layers.end } else { step.layers.start };
            self.kept = first..step.layers.start + 2;
            Schedule::ByLayers
        } else if self.lane == Lane::Read && step.rows >= cache.stream_all_from {
            self.ring.start(cache.pin(self.lane, step.layers.clone()));
            self.ring.fill(&mut moves);
            Schedule::StreamAll
        } else {
            Schedule::Routed
        };
        cache.count(self.lane, moves)
    }

    /// The schedule that `begin` chose for the current step.
    pub fn schedule(&self) -> Schedule {
        self.schedule
    }

    /// Plans `layer` without knowing its routes, so that the host need not wait for the device.
    /// Returns `None` if the plan depends on the routes: call [`routed_layer`](Self::routed_layer).
    pub fn layer(&mut self, cache: &mut CacheState, layer: u32) -> Option<Vec<Move>> {
        let mut moves = Vec::new();
        match (self.schedule, self.loan.as_mut().and_then(|loan| loan.staging.as_mut())) {
            (Schedule::StreamAll, _) => {
                cache.report.stream_all_walks += 1;
                self.ring.run_layer(layer, &mut moves);
            }
            (Schedule::ByLayers, Some(staging)) => {
                let window = staging.stage(cache, layer, usize::MAX, &mut moves).to_vec();
                moves.push(Move::Run { layer, window });
                if self.layout.layers().contains(&(layer + 1)) {
                    let most = if self.kept.contains(&layer) { UPLOADS_AHEAD } else { usize::MAX };
                    staging.stage(cache, layer + 1, most, &mut moves);
                }
            }
            _ if cache.holds_layer(self.lane, layer) => {
                cache.report.routed_walks += 1;
                self.ring.start(cache.pin(self.lane, layer..layer + 1));
                self.ring.run_layer(layer, &mut moves);
            }
            _ => return None,
        }
        self.unlearnt.push(layer);
        Some(cache.count(self.lane, moves))
    }

    /// Plans `layer` from its routes. `tallies` says how many rows each expert got, for one layer
    /// after another. The device must have finished the step's earlier layers.
    pub fn routed_layer(
        &mut self,
        cache: &mut CacheState,
        layer: u32,
        tallies: &[u32],
    ) -> Vec<Move> {
        let (lane, rows) = (self.lane, self.rows_in(layer, tallies));
        cache.report.routed_walks += 1;
        cache.residency.release(lane, 0..layer);

        // Pin all the needed experts that are already cached before giving any miss a slot, so that
        // no miss evicts one of them.
        positions(rows, |&rows| rows > 0, &mut self.picked);
        self.wanted.clear();
        self.wanted.extend(self.picked.iter().map(|&at| {
            let expert = Expert { layer, index: at as u32 };
            Wanted { expert, rows: rows[at], cached: cache.residency.pin(lane, expert) }
        }));
        positions(&self.wanted, |wanted| wanted.cached.is_none(), &mut self.picked);
        cache.learn(lane, layer, rows, self.picked.len());
        let mut moves = Vec::with_capacity(2 * self.picked.len() + 1);
        for &at in &self.picked {
            let Wanted { expert, cached, .. } = &mut self.wanted[at];
            if let Some(slot) = cache.residency.admit(lane, *expert) {
                *cached = Some(slot);
                moves.push(Move::Upload { layer, placed: Placed { expert: expert.index, slot } });
            }
        }
        let on_host = self.host.and_then(|host| host.take(moves.len(), &mut self.wanted));

        // The experts with the most rows go first, so that the later uploads overlap their long
        // matmuls. Plain integers sort far quicker than structs, so each key is an expert's rows,
        // inverted, above its position in `wanted`.
        self.order.clear();
        self.order
            .extend(self.wanted.iter().zip(0..).map(|(it, at)| u64::from(!it.rows) << 32 | at));
        self.order.sort_unstable();
        let in_order = self.order.iter().map(|&key| &self.wanted[key as u32 as usize]);
        self.ring.start(in_order.map(|it| (it.expert, it.cached)));
        self.ring.run_layer(layer, &mut moves);
        moves.extend(on_host.map(|(uploads, experts)| Move::RunOnHost { layer, experts, uploads }));
        cache.count(lane, moves)
    }

    /// Updates the estimated speeds of the link and the host after a [`Move::RunOnHost`], in which
    /// the host computed `hosted` experts while `uploaded` others were uploaded. Both times count
    /// from the layer's first move: `host` until the cores were done, and `both` until the uploads
    /// were too.
    pub fn learn_speeds(&mut self, uploaded: usize, hosted: usize, host: Duration, both: Duration) {
        if let Some(split) = &mut self.host {
            split.learn(Shares { uploaded, hosted }, host, both);
        }
    }

    /// Call this at a step's fence. It records the step's use of experts from `tallies`, which says
    /// how many rows each expert got, and unpins the experts that the lane no longer needs.
    pub fn end(&mut self, cache: &mut CacheState, tallies: &[u32]) {
        // `unlearnt` lists the layers that were planned before their routes were known. A decode
        // step plans a layer that way only if the whole layer is cached, so it had no misses in
        // them.
        for &layer in &self.unlearnt {
            cache.learn(self.lane, layer, self.rows_in(layer, tallies), 0);
        }
        self.unlearnt.clear();
        let schedule = std::mem::replace(&mut self.schedule, Schedule::Routed);
        match (schedule, self.loan.as_mut().and_then(|loan| loan.staging.as_mut())) {
            (Schedule::ByLayers, Some(staging)) => staging.keep(cache, self.kept.clone()),
            // The step ran no layer on this stage. The lane's pins belong to the layers that a read
            // by layers keeps for its next step, so they stay.
            (_, Some(_)) => {}
            (_, None) => cache.residency.release(self.lane, self.layout.layers()),
        }
    }

    /// Gives any borrowed slots back to the cache, empty, for either lane to fill. The caller must
    /// first wait for the lane's uploads to arrive, and drop the buffers that lie in those slots.
    pub fn repay(&mut self, cache: &mut CacheState) {
        if self.loan.take().is_some() {
            cache.residency.release(self.lane, self.layout.layers());
            cache.residency.lend(0);
        }
    }

    /// Forgets the current step after it has failed, and [repays](Self::repay) any loan. The slots
    /// that the lane was uploading into count as empty.
    pub fn abandon(&mut self, cache: &mut CacheState) {
        cache.residency.abandon(self.lane);
        self.schedule = Schedule::Routed;
        self.unlearnt.clear();
        self.repay(cache);
    }

    fn rows_in<'a>(&self, layer: u32, tallies: &'a [u32]) -> &'a [u32] {
        let per_layer = self.layout.lending.per_layer.max(1) as usize;
        tallies.chunks(per_layer).nth(layer as usize).unwrap_or_default()
    }
}
