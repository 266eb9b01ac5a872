//! The floor: the duration of the shortest step that is worth cutting a read into.
//!
//! Every step pays a fixed cost for launching kernels and for reading or uploading weights. Once
//! that cost dominates, a further cut barely shortens the step and multiplies the read's time. A
//! time limit below that point is raised to it, whichever rule set the limit.

use std::iter;
use std::time::Duration;

use crate::{Lane, View, Work};

/// The largest factor by which halving a read's steps may lengthen the whole read. Halving doubles
/// the number of steps, so at 4/3 it must shorten each step by at least a third.
const MOST_PER_HALVING: f64 = 4.0 / 3.0;

/// The most by which cutting a read's steps in half, however many times, may multiply the read's
/// total time.
const MOST_IN_ALL: f64 = 2.0;

/// While there are streams, the floor is at most this many of their decode steps. A time limit
/// exists to keep their pauses short, so a step is cut down to that length even if the read becomes
/// much slower.
const DECODE_STEPS: u32 = 2;

/// `limit`, or the floor if that is higher.
///
/// `cuts` lists candidate steps: first the uncut one, and then each about half of the one before.
/// Each comes with how much of the read it does, in any unit that they share.
pub(super) fn raise_to_floor(
    view: &View,
    limit: Duration,
    cuts: impl Iterator<Item = (u64, Work)>,
) -> Duration {
    let (mut floor, mut uncut, mut worst_allowed) = (limit, None, f64::INFINITY);
    for (size, work) in cuts {
        // This uses the uncalibrated cost model, which is smooth. The correction factors that the
        // scheduler learns from real steps jump between step sizes, and would hide the size at
        // which a step's fixed cost takes over.
        let unit_cost = view.costs.unscaled(&work).as_secs_f64() / size.max(1) as f64;
        if unit_cost > worst_allowed {
            break;
        }
        floor = view.predict(Lane::Read, &work);
        if floor <= limit {
            return limit;
        }
        worst_allowed =
            (unit_cost * MOST_PER_HALVING).min(*uncut.get_or_insert(unit_cost) * MOST_IN_ALL);
    }
    let highest = view.decode_time().map_or(floor, |step| step.saturating_mul(DECODE_STEPS));
    floor.min(highest).max(limit)
}

/// `count`, half of it, half of that and so on, rounded up and ending with 1.
pub(super) fn halvings(count: u32) -> impl Iterator<Item = u32> {
    iter::successors(Some(count), |&count| (count > 1).then(|| count.div_ceil(2)))
}
