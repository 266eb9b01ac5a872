//! The state that a stage's two lanes share: which expert is in which expert slot, and the
//! counters.

use std::iter;
use std::ops::Range;

use laneway_core::{Bytes, Lane, Rows};

use crate::residency::{Expert, Residency};
use crate::{ExpertReport, Layout, Move, Placed};

/// How many experts a refill uploads at a time. A read that arrives waits for at most this many.
const REFILL_BATCH: usize = 8;

/// The planner's record of one stage's expert cache. If the lanes run on different threads, they
/// keep it behind a mutex, which they hold while they plan but not while they carry out moves.
#[derive(Clone, Debug)]
pub struct CacheState {
    pub(crate) residency: Residency,
    pub(crate) report: ExpertReport,
    pub(crate) stream_all_from: Rows,
    pub(crate) layout: Layout,
    /// For each layer, the bytes that the upload of one expert moves.
    sizes: Vec<Bytes>,
}

impl CacheState {
    /// An empty cache. A read step of `stream_all_from` rows or more uploads every absent expert,
    /// without waiting to see which its rows are routed to. `sizes`, the size of an expert in each
    /// layer, and `link_rate`, in bytes a second, are only for the report.
    pub fn new(layout: Layout, stream_all_from: Rows, sizes: Vec<Bytes>, link_rate: f64) -> Self {
        let lending = layout.lending;
        let report = ExpertReport {
            slots: lending.slots,
            slot_size: lending.slot_size,
            link_rate,
            uses: vec![0; lending.experts as usize],
            ..ExpertReport::default()
        };
        let residency = Residency::new(layout.layers().end, lending.per_layer, lending.slots);
        Self { residency, report, stream_all_from, layout, sizes }
    }

    /// The counters of the hits, misses, uploads and loans that have been planned.
    pub fn report(&self) -> &ExpertReport {
        &self.report
    }

    /// Sets the counters to zero.
    pub fn restart_report(&mut self) {
        let ExpertReport { slots, slot_size, link_rate, .. } = self.report;
        let uses = vec![0; self.report.uses.len()];
        self.report = ExpertReport { slots, slot_size, link_rate, uses, ..Default::default() };
    }

    /// Whether the decode lane has stopped using the slots that are lent, so that the read may
    /// overwrite them.
    pub fn is_loan_clear(&self) -> bool {
        self.residency.is_loan_clear()
    }

    /// Plans a few uploads of the most used absent experts into empty expert slots, or none if the
    /// cache is full. The caller must make them on the read lane's queue, between steps and while
    /// no slots are lent, and then call [`refilled`](Self::refilled) when they have arrived.
    pub fn refill(&mut self) -> Vec<Move> {
        let mut moves = Vec::new();
        let refills = iter::from_fn(|| self.residency.refill());
        for (Expert { layer, index }, slot) in refills.take(REFILL_BATCH) {
            moves.push(Move::Upload { layer, placed: Placed { expert: index, slot } });
            self.report.uploaded += self.sizes[layer as usize];
            self.report.refills += 1;
        }
        moves
    }

    /// Lets the decode lane use the experts of the last [`refill`](Self::refill).
    pub fn refilled(&mut self) {
        self.residency.release(Lane::Read, self.layout.layers());
    }

    /// Pins the cached experts of `layers`, so that they aren't evicted until `lane` releases them.
    /// Yields every expert, with its slot if it has one.
    pub(crate) fn pin(
        &mut self,
        lane: Lane,
        layers: Range<u32>,
    ) -> impl Iterator<Item = (Expert, Option<u32>)> {
        let per_layer = self.layout.lending.per_layer;
        let experts =
            layers.flat_map(move |layer| (0..per_layer).map(move |index| Expert { layer, index }));
        experts.map(move |expert| (expert, self.residency.pin(lane, expert)))
    }

    /// Whether `lane` would find all of `layer`'s experts in the cache.
    pub(crate) fn holds_layer(&self, lane: Lane, layer: u32) -> bool {
        let is_cached = |index| self.residency.slot_of(lane, Expert { layer, index }).is_some();
        (0..self.layout.lending.per_layer).all(is_cached)
    }

    /// Records which of `layer`'s experts were used, for the replacement policy, and counts a
    /// decode step's hits and misses. `rows` says how many rows each expert got, and `misses` how
    /// many of the used experts were absent.
    pub(crate) fn learn(&mut self, lane: Lane, layer: u32, rows: &[u32], misses: usize) {
        if lane == Lane::Decode {
            let first = (layer * self.layout.lending.per_layer) as usize;
            for (uses, &rows) in self.report.uses.iter_mut().skip(first).zip(rows) {
                *uses += u64::from(rows > 0);
            }
            self.report.hits += (rows.iter().filter(|&&rows| rows > 0).count() - misses) as u64;
            self.report.misses += misses as u64;
        }
        self.residency.note(lane, layer, rows);
    }

    /// Adds the `moves` of a step in `lane` to the counters, and hands them back.
    pub(crate) fn count(&mut self, lane: Lane, moves: Vec<Move>) -> Vec<Move> {
        let report = &mut self.report;
        for next in &moves {
            match next {
                Move::Upload { layer, .. } => {
                    report.uploaded += self.sizes[*layer as usize];
                    match lane {
                        Lane::Read => report.read_uploads += 1,
                        Lane::Decode => report.decode_uploads += 1,
                    }
                }
                Move::Relocate { .. } => report.relocations += 1,
                Move::RunOnHost { experts, .. } => report.hosted += experts.len() as u64,
                Move::Borrow { .. } | Move::Run { .. } => {}
            }
        }
        moves
    }
}
