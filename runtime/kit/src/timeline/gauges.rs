//! The length of the queue and the use of the KV pool, over time.

use std::ops::Range;

use laneway_core::{Lane, Time, View};

use super::series::{Merge, Series};

/// Something that is counted after each decision.
#[derive(Clone, Copy, Debug)]
pub(super) enum Gauge {
    /// The requests that want a slot.
    Queue,
    /// Those in the queue, and those with a slot that wait for a step of their read.
    Waiting,
    /// The KV pages that requests hold, or that are retained for them.
    Held,
    /// The held pages, and those that only the prefix cache keeps.
    Filled,
}

impl Gauge {
    pub(super) const ALL: [Self; 4] = [Self::Queue, Self::Waiting, Self::Held, Self::Filled];

    fn read(self, view: &View) -> u32 {
        match self {
            Self::Queue => view.waiting().len() as u32,
            Self::Waiting => {
                let reads = view.in_flight().filter(|(step, _)| step.lane == Lane::Read);
                let pieces = reads.flat_map(|(step, _)| &step.pieces);
                let read = pieces.filter(|it| !it.decodes && view.job(it.id).is_some()).count();
                (view.waiting().len() + view.reading().len() - read) as u32
            }
            Self::Held => view.memory().held.0,
            Self::Filled => (view.memory().held + view.memory().cached).0,
        }
    }
}

/// One change of a gauge, or several in a row that have been merged.
#[derive(Clone, Copy, Debug)]
pub(super) struct Change {
    start: Time,
    /// When the last of the merged changes came.
    end: Time,
    /// The highest level between `start` and `end`.
    peak: u32,
    /// The level from `end` on.
    level: u32,
}

impl Merge for Change {
    fn start(&self) -> Time {
        self.start
    }

    fn merged(self, next: Self) -> Self {
        Self { start: self.start, peak: self.peak.max(next.peak), ..next }
    }
}

/// Each time from which a gauge has a new level, with that level. Merged changes give their peak,
/// so no burst is lost.
pub(super) fn levels(changes: &[Change]) -> impl Iterator<Item = (Time, u32)> {
    changes.iter().flat_map(|&Change { start, end, peak, level }| {
        [(start, peak)].into_iter().chain((level != peak).then_some((end, level)))
    })
}

#[derive(Clone, Debug, Default)]
pub(super) struct Gauges {
    changes: [Series<Change>; Gauge::ALL.len()],
    /// How many pages the KV pool has.
    pub(super) pool: u32,
}

impl Gauges {
    pub(super) fn read(&mut self, view: &View, window: &Range<Time>) {
        self.pool = view.capabilities().pages.0;
        for (gauge, changes) in Gauge::ALL.into_iter().zip(&mut self.changes) {
            let (now, level) = (view.now(), gauge.read(view));
            if changes.last().is_none_or(|last| last.level != level) {
                changes.push(Change { start: now, end: now, peak: level, level }, window);
            }
        }
    }

    /// The changes that give a gauge's levels in `window`.
    pub(super) fn changes(&self, gauge: Gauge, window: &Range<Time>) -> &[Change] {
        self.changes[gauge as usize].around(window)
    }

    /// A gauge's highest level in `window`.
    pub(super) fn peak(&self, gauge: Gauge, window: &Range<Time>) -> u32 {
        self.changes(gauge, window).iter().map(|change| change.peak).max().unwrap_or(0)
    }
}
