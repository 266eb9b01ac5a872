//! All about a simulated machine that doesn't change while it runs, and so how long a step takes.

use std::ops::Range;
use std::time::Duration;

use laneway_engine::plan::experts::Walk;
use laneway_engine::{Capabilities, CostModel, Rows, Step, Work};

use crate::speeds::{Speeds, seconds};
use crate::{Bug, Experts, Mishap};

#[derive(Clone, Debug)]
pub(crate) struct Setup {
    pub(crate) capabilities: Capabilities,
    pub(crate) speeds: Speeds,
    pub(crate) experts: Option<Experts>,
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
        let (speeds, experts, mishaps, bug) = Default::default();
        Self { capabilities, speeds, experts, mishaps, bug, scrutiny: Scrutiny::Thorough }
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

    /// The experts that each layer of `stage` holds while `lent` of its cache's slots are out.
    pub(crate) fn resident(&self, experts: &Experts, stage: usize, lent: u32) -> u32 {
        experts.resident.saturating_sub(lent.div_ceil(self.capabilities.stages[stage].layers))
    }

    /// The seconds that a layer of `stage` takes if it computes on `rows` for `compute` seconds.
    pub(crate) fn layer_time(&self, compute: f64, rows: Rows, stage: usize, lent: u32) -> f64 {
        let Some(experts) = &self.experts else { return compute };
        let absent = f64::from(experts.per_layer - self.resident(experts, stage, lent));
        let moved = match Walk::of(rows, &self.capabilities) {
            Walk::StreamAll => absent,
            Walk::Routed => absent * experts.share_routed(rows),
        };
        let link = moved * experts.size.0 as f64 / self.speeds.link;
        compute + (link - compute * self.speeds.overlap).max(0.0)
    }
}

impl CostModel for Setup {
    fn predict(&self, work: &Work) -> Duration {
        let compute = self.speeds.compute.predict(work);
        if self.experts.is_none() || work.encoded > 0 {
            return compute;
        }
        let (layers, compute) = (f64::from(work.layers.max(1)), compute.as_secs_f64());
        seconds(layers * self.layer_time(compute / layers, work.rows, 0, 0))
    }
}
