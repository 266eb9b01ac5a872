//! Fits how unevenly a model routes to its experts, from how many of them decode steps upload.

use laneway_core::{Lane, Rows, Stage};
use laneway_offload::{CacheState, Layout, Planner, StageStep};

use crate::Experts;
use crate::model::mix;
use crate::routing::Popularity;
use crate::timing::Timing;

/// How many layers are simulated. They are all alike, and a few have a cache large enough for its
/// behaviour to be typical.
const LAYERS: u32 = 4;

/// How many steps the simulated cache takes to learn the routes before its uploads count.
const WARM_UP: u32 = 200;

const MOST_SKEW: f64 = 4.0;

/// The skew at which a simulated cache of `experts` uploads as much for the decode steps among
/// `timings` as the real one did. Steps beside a read are left out, since it has borrowed slots.
pub(super) fn fit(experts: Experts, timings: &[Timing]) -> f64 {
    let is_typical = |it: &&Timing| it.lane == Lane::Decode && it.shared.is_zero();
    let steps = Vec::from_iter(timings.iter().filter(is_typical));
    let real = steps.iter().map(|it| f64::from(it.uploads) / f64::from(it.work.layers)).sum();
    let (mut low, mut high) = (0.0, MOST_SKEW);
    for _ in 0..9 {
        let middle = f64::midpoint(low, high);
        let simulated = uploads(experts.skew(middle), steps.iter().map(|it| it.work.rows));
        *(if simulated > real { &mut low } else { &mut high }) = middle;
    }
    f64::midpoint(low, high)
}

/// How many experts one layer uploads in decode steps of these heights.
fn uploads(experts: Experts, heights: impl Iterator<Item = Rows> + Clone) -> f64 {
    let layout = Layout::new(experts.lending(&Stage::new(LAYERS)), 1, experts.decode_ring);
    let mut state = CacheState::new(layout, Rows::MAX, vec![experts.size; LAYERS as usize], 1.0);
    let (mut planner, popularity) = (Planner::new(Lane::Decode, layout), Popularity::of(&experts));
    let (mut tallies, mut routes) = (Vec::new(), Vec::new());
    let warm_up = heights.clone().cycle().take(WARM_UP as usize);
    for (step, rows) in (0..).zip(warm_up.chain(heights)) {
        if step == WARM_UP {
            state.restart_report();
        }
        let mut routing = popularity.routing(rows);
        tallies.clear();
        planner
            .begin(&mut state, &StageStep { rows, layers: 0..LAYERS, loan: None, staging: None });
        for layer in 0..LAYERS {
            routing.draw(layer, mix(mix(0, step.into()), layer.into()), &mut routes);
            tallies.extend_from_slice(&routes);
            planner.routed_layer(&mut state, layer, &tallies);
        }
        planner.end(&mut state, &tallies);
    }
    state.report().decode_uploads as f64 / f64::from(LAYERS)
}
