//! The metrics of a model's recurrent states and their snapshots.

use laneway_core::States;
use metrics::{Counter, Gauge};

use super::Registry;

pub(super) struct StateMeter {
    gauges: [Gauge; 4],
    counters: [Counter; 3],
    /// The scheduler's totals when the counters were last brought up to date.
    counted: [u64; 3],
}

impl StateMeter {
    pub(super) fn new(registry: &Registry) -> Self {
        let gauge = |it| registry.gauge("states", "Recurrent states, by use", &[("use", it)]);
        let about = "Snapshots of recurrent state, by what happened to them";
        let counter = |event| registry.counter("snapshots_total", about, &[("event", event)]);
        Self {
            gauges: ["free", "snapshot", "held", "unfinished"].map(gauge),
            counters: ["taken", "dropped", "hit"].map(counter),
            counted: [0; 3],
        }
    }

    pub(super) fn take_stock(&mut self, states: States) {
        let States { free, snapshots, held, unfinished, taken, dropped, hits, .. } = states;
        for (gauge, count) in self.gauges.iter().zip([free, snapshots, held, unfinished]) {
            gauge.set(count);
        }
        let totals = [taken, dropped, hits];
        let before = std::mem::replace(&mut self.counted, totals);
        for ((counter, total), before) in self.counters.iter().zip(totals).zip(before) {
            counter.increment(total - before);
        }
    }
}

impl Drop for StateMeter {
    /// Zeroes the gauges, as the engine's other gauges of load are when the driver goes.
    fn drop(&mut self) {
        self.gauges.iter().for_each(|gauge| gauge.set(0));
    }
}
