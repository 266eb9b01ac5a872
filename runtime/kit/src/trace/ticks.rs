//! Spreads the arrivals of a trace whose times were rounded to a coarse tick.
//!
//! Mooncake's trace gives one time to all the requests of three seconds. Replayed as written, they
//! would queue behind each other in bursts that never happened.

use std::ops::RangeInclusive;
use std::time::Duration;

use fastrand::Rng;
use itertools::Itertools;

use super::entry::Entry;

/// The ticks that are looked for. A shorter one is fine enough as it is, and no log rounds its
/// times to more than a minute.
const COARSE: RangeInclusive<Duration> = Duration::from_millis(98)..=Duration::from_secs(61);

/// A trace with fewer rows may well be written by hand, with bursts that are meant.
const FEWEST_ROWS: usize = 40;

/// The fewest times that several rows must share. They must also be a tenth of all the times.
const FEWEST_SHARED: usize = 5;

/// How far a gap may be from a whole number of ticks, as a share of one tick. Mooncake's gaps range
/// from 2,997 to 3,003 ms.
const SLACK: f64 = 0.02;

/// If the times of `entries` fall on a coarse tick, moves each entry to a moment within its tick,
/// and returns a note that says so. The entries must be sorted, and stay so.
pub(super) fn spread(entries: &mut [Entry]) -> Option<String> {
    let tick = tick(entries)?;
    let (origin, rows) = (entries[0].at, entries.len());
    let mut next = Duration::MAX;
    for group in entries.chunk_by_mut(|one, other| one.at == other.at).rev() {
        let start = group[0].at;
        let width = tick.min(next - start).as_micros() as u64;
        next = start;
        // Each tick has its own seed, so the start of a file is spread as it is in the whole file.
        let mut rng = Rng::with_seed((start - origin).as_micros() as u64);
        // The sort put the shortest prompts first, which would flatter a first-come policy.
        rng.shuffle(group);
        group.sort_by_key(|entry| entry.rank);
        // Given their number, the arrivals of a Poisson process are uniform and independent.
        let offsets = (0..group.len()).map(|_| rng.u64(..width.max(1))).sorted_unstable();
        for (entry, offset) in group.iter_mut().zip(offsets) {
            entry.at += Duration::from_micros(offset);
        }
    }
    let seconds = tick.as_millis() as f64 / 1e3;
    Some(format!(
        "the times fall on a tick of {seconds} s, so the {rows} arrivals are spread within \
         their ticks; --no-spread keeps them as written"
    ))
}

/// The coarse tick that the times of the sorted `entries` fall on, if there is one.
fn tick(entries: &[Entry]) -> Option<Duration> {
    let groups = || entries.chunk_by(|one, other| one.at == other.at);
    let shared = groups().filter(|group| group.len() > 1).count();
    if entries.len() < FEWEST_ROWS || shared < FEWEST_SHARED.max(groups().count() / 10) {
        return None;
    }
    let gaps = groups().tuple_windows().map(|(one, next)| next[0].at - one[0].at);
    let gaps = gaps.sorted_unstable().collect_vec();
    // Empty ticks make longer gaps, and a stray row makes shorter ones. So the tick is the median
    // of the gaps that are like one of the shortest.
    let short = gaps[gaps.len() / 10];
    let alike = gaps.iter().filter(|gap| gap.abs_diff(short) <= short.mul_f64(SLACK)).collect_vec();
    let tick = *alike[alike.len() / 2];
    let ticks = gaps.iter().map(|gap| gap.div_duration_f64(tick));
    let strays = ticks.filter(|ticks| (ticks - ticks.round().max(1.0)).abs() > SLACK).count();
    (COARSE.contains(&tick) && strays <= gaps.len() / 20).then_some(tick)
}
