//! An expert cache's figures, as JSON and as tables.

use std::fmt;

use laneway::{Bytes, ExpertReport};
use serde::Serialize;

use crate::measure::Stall;
use crate::table::{Table, rate, time};

#[derive(Serialize)]
pub struct Experts {
    experts: usize,
    slots: u32,
    slot_bytes: u64,
    link_bytes_per_second: f64,
    /// The time that it takes to upload each non-resident expert once, at the link's speed.
    one_pass_seconds: f64,
    reads: Vec<Column>,
    decode: Hits,
    stall: Stall,
}

/// The reads of all prompt lengths under one policy.
#[derive(Serialize)]
pub struct Column {
    pub policy: &'static str,
    pub passes: Vec<Pass>,
}

#[derive(Serialize)]
pub struct Pass {
    pub tokens: u32,
    pub seconds: f64,
    /// The bytes of experts uploaded to the device during the read.
    pub bytes_moved: f64,
}

/// The cache's hit rates: the shares of a decode step's expert lookups that found the expert
/// resident.
#[derive(Serialize)]
pub struct Hits {
    streams: u32,
    step_seconds: f64,
    hit_rate: f64,
    /// The hit rate that the cache would have had by holding the most used experts throughout,
    /// chosen with hindsight.
    best_fixed_hit_rate: f64,
}

impl Hits {
    pub fn new(
        streams: u32,
        step_seconds: f64,
        before: &ExpertReport,
        after: &ExpertReport,
    ) -> Self {
        let uses = after.uses.iter().zip(&before.uses).map(|(after, before)| after - before);
        let (hits, misses) = (after.hits - before.hits, after.misses - before.misses);
        Self {
            streams,
            step_seconds,
            hit_rate: hits as f64 / (hits + misses) as f64,
            best_fixed_hit_rate: share_of_most_used(uses.collect(), after.slots as usize),
        }
    }
}

/// The sum of the `count` largest `uses`, as a share of the sum of all.
fn share_of_most_used(mut uses: Vec<u64>, count: usize) -> f64 {
    uses.sort_unstable();
    uses.iter().rev().take(count).sum::<u64>() as f64 / uses.iter().sum::<u64>() as f64
}

impl Experts {
    pub fn new(cache: &ExpertReport, reads: Vec<Column>, decode: Hits, stall: Stall) -> Self {
        let (experts, slots, slot_bytes) = (cache.uses.len(), cache.slots, cache.slot_size.0);
        let absent = experts.saturating_sub(slots as usize) as f64 * slot_bytes as f64;
        Self {
            experts,
            slots,
            slot_bytes,
            link_bytes_per_second: cache.link_rate,
            one_pass_seconds: absent / cache.link_rate,
            reads,
            decode,
            stall,
        }
    }

    /// A table with a row for each prompt length and a column for each policy.
    fn by_length(&self, title: &str, cell: impl Fn(&Pass) -> String) -> Table {
        let mut table = Table::new(title, self.reads.iter().map(|column| column.policy));
        for (row, pass) in self.reads.iter().take(1).flat_map(|it| &it.passes).enumerate() {
            let cells = self.reads.iter().map(|column| cell(&column.passes[row]));
            table.row(format!("{} tokens", pass.tokens), cells);
        }
        table
    }
}

impl fmt::Display for Experts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { experts, slots, link_bytes_per_second: link, decode, .. } = self;
        let (size, pass) = (Bytes(self.slot_bytes), time(self.one_pass_seconds));
        writeln!(f, "Cache:  {slots} slots of {size}, for {experts} experts")?;
        writeln!(f, "Link:   {:.1} GB/s, or {pass} for the absent experts", link / 1e9)?;
        write!(f, "\n{}", self.by_length("First token", |pass| time(pass.seconds)))?;
        let share = |pass: &Pass| percent(pass.bytes_moved / pass.seconds / link);
        write!(f, "\n{}", self.by_length("Share of the link", share))?;

        let Hits { streams, step_seconds: step, hit_rate, best_fixed_hit_rate: best } = *decode;
        let mut table = Table::new("Decode", ["Step", "Rate in all", "Hits", "Best fixed set"]);
        let cells = [time(step), rate(f64::from(streams) / step), percent(hit_rate), percent(best)];
        table.row(format!("{streams} at once"), cells);
        write!(f, "\n{table}\n{}", Stall::table(std::slice::from_ref(&self.stall)))
    }
}

fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_best_fixed_set_is_that_of_the_most_used() {
        assert_eq!(share_of_most_used(vec![1, 6, 0, 3], 2), 0.9);
        assert_eq!(share_of_most_used(vec![1, 6, 0, 3], 9), 1.0);
    }
}
