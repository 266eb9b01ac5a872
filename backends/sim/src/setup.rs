//! All about a simulated machine that doesn't change while it runs, and so how long a step takes.

use std::ops::Range;
use std::time::Duration;

use laneway_core::{Capabilities, CostModel, Lanes, Step, Supply, Work};
use laneway_offload::ring::Walk;

use crate::routing::Popularity;
use crate::speeds::{Speeds, seconds};
use crate::{Bug, Experts, Mishap};

#[derive(Clone, Debug)]
pub(crate) struct Setup {
    pub(crate) capabilities: Capabilities,
    pub(crate) speeds: Speeds,
    pub(crate) experts: Option<Experts>,
    pub(crate) popularity: Popularity,
    pub(crate) mishaps: Vec<Mishap>,
    pub(crate) bug: Option<Bug>,
    pub(crate) scrutiny: Scrutiny,
}

/// How much of each step is looked at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scrutiny {
    Thorough,
    Spot,
}

impl Setup {
    pub(crate) fn new(capabilities: Capabilities) -> Self {
        let (speeds, experts, popularity, mishaps, bug) = Default::default();
        Self {
            capabilities,
            speeds,
            experts,
            popularity,
            mishaps,
            bug,
            scrutiny: Scrutiny::Thorough,
        }
    }

    pub(crate) fn has(&self, bug: Bug) -> bool {
        self.bug == Some(bug)
    }

    /// The stages that `step` runs on, each with how many layers. The encoder is one on the first.
    pub(crate) fn stages_of(&self, step: &Step) -> impl Iterator<Item = (usize, u32)> {
        let layers = if step.encoding.is_some() { 0..1 } else { step.layers.clone() };
        let (Range { start, end }, mut next) = (layers, 0u32);
        self.capabilities.stages.iter().enumerate().filter_map(move |(index, stage)| {
            let first = next;
            next = first.saturating_add(stage.layers);
            let held = next.min(end).saturating_sub(first.max(start));
            (held > 0).then_some((index, held))
        })
    }

    pub(crate) fn set_experts(&mut self, experts: Experts) {
        (self.experts, self.popularity) = (Some(experts), Popularity::of(&experts));
    }

    /// The seconds that a layer takes if it streams experts through the ring for `link` seconds.
    pub(crate) fn streaming(&self, compute: f64, link: f64) -> f64 {
        compute + (link - compute * self.speeds.overlap).max(0.0)
    }

    /// The experts that go up in a layer of the first stage, if its cache has the most popular.
    fn expected_uploads(&self, experts: &Experts, work: &Work) -> f64 {
        let stage = &self.capabilities.stages[0];
        let lent = stage.lending.map_or(0, |lending| match work.supply {
            Supply::Streamed => lending.loan(work.rows),
            _ => lending.room(),
        });
        let held =
            (f64::from(experts.resident) - f64::from(lent) / f64::from(stage.layers)).max(0.0);
        match (work.supply, Walk::of(work.rows, &self.capabilities)) {
            (Supply::Staged, _) => 0.0,
            (Supply::Streamed, Walk::Routed) => {
                self.popularity.reached(work.rows).skip(held.round() as usize).sum()
            }
            _ => f64::from(experts.per_layer) - held,
        }
    }
}

impl CostModel for Setup {
    fn predict(&self, work: &Work) -> Duration {
        let compute = self.speeds.compute.predict(work);
        let Some(experts) = self.experts.as_ref().filter(|_| work.encoded == 0) else {
            return compute;
        };
        let layers = f64::from(work.layers.max(1));
        let compute = compute.as_secs_f64() / layers;
        let link = self.expected_uploads(experts, work) * experts.size.0 as f64 / self.speeds.link;
        let layer = match (work.supply, self.capabilities.lanes) {
            (Supply::Streamed, _) => self.streaming(compute, link),
            (_, Lanes::Parallel) => compute.max(link),
            (_, Lanes::Shared) => compute + link,
        };
        seconds(layers * layer)
    }
}
