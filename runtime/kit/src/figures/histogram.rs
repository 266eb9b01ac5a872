//! A log-linear histogram, which gives percentiles of millions of durations in bounded memory.

use std::time::Duration;

use super::Spread;

/// Each doubling of the duration is split into `2^FINENESS` buckets, so a bucket is under 0.4%
/// wide.
const FINENESS: u32 = 8;

#[derive(Clone, Debug, Default)]
pub(super) struct Histogram {
    buckets: Vec<Bucket>,
    count: u64,
    sum: u128,
    /// The latest duration and how often it has come in a row, which the fields above don't have yet.
    /// Most of a step's streams have the same pause.
    streak: (Duration, u64),
}

/// A bucket keeps its longest duration, so that every reported percentile is a duration that really
/// occurred.
#[derive(Clone, Copy, Debug, Default)]
struct Bucket {
    count: u64,
    longest: u64,
}

impl Histogram {
    #[inline]
    pub(super) fn add(&mut self, time: Duration) {
        if time != self.streak.0 {
            self.end_streak();
        }
        self.streak = (time, self.streak.1 + 1);
    }

    fn end_streak(&mut self) {
        let (time, count @ 1..) = std::mem::take(&mut self.streak) else { return };
        let nanos = time.as_nanos().try_into().unwrap_or(u64::MAX);
        let shift = nanos.max(1).ilog2().saturating_sub(FINENESS);
        let index = (shift << FINENESS) as usize + (nanos >> shift) as usize;
        if index >= self.buckets.len() {
            self.buckets.resize(index + 1, Bucket::default());
        }
        let bucket = &mut self.buckets[index];
        (bucket.count, bucket.longest) = (bucket.count + count, bucket.longest.max(nanos));
        (self.count, self.sum) =
            (self.count + count, self.sum + u128::from(nanos) * u128::from(count));
    }

    pub(super) fn spread(&self) -> Spread {
        let mut all = self.clone();
        all.end_streak();
        let [p50, p90, p99, max] = [50, 90, 99, 100].map(|percent| all.percentile(percent));
        let mean = (all.sum / u128::from(all.count.max(1))) as f64 / 1e9;
        Spread { count: all.count, mean, p50, p90, p99, max }
    }

    fn percentile(&self, percent: u64) -> f64 {
        let (rank, mut seen) = ((self.count * percent).div_ceil(100), 0);
        let bucket = self.buckets.iter().find(|bucket| {
            seen += bucket.count;
            seen >= rank
        });
        bucket.map_or(0.0, |bucket| bucket.longest as f64 / 1e9)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_never_low_and_barely_high() {
        for unit in [1, 37, 1_000_003] {
            let mut histogram = Histogram::default();
            (1..=10_000).rev().for_each(|n| histogram.add(Duration::from_nanos(n * unit)));
            let Spread { p50, p90, p99, max, .. } = histogram.spread();
            for (found, rank) in [(p50, 5000), (p90, 9000), (p99, 9900), (max, 10_000)] {
                let exact = (rank * unit) as f64 / 1e9;
                assert!((exact..exact * 1.004).contains(&found), "{found} for {exact}");
            }
        }
    }
}
