//! The counters of the expert caches and of the experts' matmuls after a benchmark.

use std::fmt;

use laneway::device::{ExpertMeter, MatmulCounts};
use laneway::{ExpertReport, Weights};
use serde::{Serialize, Serializer};

use crate::table::Table;

/// Each counter that isn't zero, summed over the stages.
#[derive(Default)]
pub struct Counters(Vec<(&'static str, u64)>);

impl Counters {
    pub fn new(meter: &ExpertMeter, weights: &Weights) -> Self {
        let (caches, matmuls) = (meter.read(), weights.matmul_counts());
        let cache = |count: fn(&ExpertReport) -> u64| caches.iter().map(count).sum();
        let matmul = |count: fn(&MatmulCounts) -> u64| matmuls.iter().map(count).sum();
        let all = [
            ("slots", cache(|it| it.slots.into())),
            ("hits", cache(|it| it.hits)),
            ("misses", cache(|it| it.misses)),
            ("read_uploads", cache(|it| it.read_uploads)),
            ("decode_uploads", cache(|it| it.decode_uploads)),
            ("refills", cache(|it| it.refills)),
            ("uploaded_bytes", cache(|it| it.uploaded.0)),
            ("routed_walks", cache(|it| it.routed_walks)),
            ("stream_all_walks", cache(|it| it.stream_all_walks)),
            ("staged_layers", cache(|it| it.staged_layers)),
            ("loans", cache(|it| it.loans)),
            ("relocations", cache(|it| it.relocations)),
            ("batches", matmul(|it| it.batches)),
            ("singles", matmul(|it| it.singles)),
            ("fallbacks", matmul(|it| it.no_room + it.failed_batches)),
            ("routed_rows", matmul(|it| it.routed_rows)),
            ("padding_rows", matmul(|it| it.padding_rows)),
        ];
        Self(all.into_iter().filter(|&(_, count)| count > 0).collect())
    }
}

impl Serialize for Counters {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().copied())
    }
}

impl fmt::Display for Counters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return Ok(());
        }
        let mut table = Table::new("Experts", ["Count"]);
        for (name, count) in &self.0 {
            table.row(name.replace('_', " "), [count]);
        }
        write!(f, "\n{table}")
    }
}
