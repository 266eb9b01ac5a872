//! The fixed description of a simulated machine, and the cost model that follows from it.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use laneway_core::{Capabilities, CostModel, Lanes, Piece, StateAccess, StateId, Step, Work};
use laneway_offload::{Overlap, StreamingCost};

use crate::routing::Popularity;
use crate::speeds::{Speeds, seconds};
use crate::{Bug, ExpertReplay, Experts, Mishap};

#[derive(Clone, Debug)]
pub(crate) struct Setup {
    pub(crate) capabilities: Capabilities,
    pub(crate) speeds: Speeds,
    pub(crate) experts: Option<Experts>,
    pub(crate) popularity: Popularity,
    pub(crate) replay: Option<Arc<dyn ExpertReplay>>,
    pub(crate) mishaps: Vec<Mishap>,
    pub(crate) bug: Option<Bug>,
    /// The seed of the steps' jitter.
    pub(crate) seed: u64,
    pub(crate) scrutiny: Scrutiny,
}

/// Whether the simulator checks all of a stream's KV pages in each step, or only a few.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scrutiny {
    Thorough,
    Spot,
    /// Nothing is checked, and no answer is computed.
    Unchecked,
}

impl Setup {
    pub(crate) fn new(capabilities: Capabilities) -> Self {
        let (speeds, experts, popularity, replay, mishaps, bug, seed) = Default::default();
        Self {
            capabilities,
            speeds,
            experts,
            popularity,
            replay,
            mishaps,
            bug,
            seed,
            scrutiny: Scrutiny::Thorough,
        }
    }

    pub(crate) fn has(&self, bug: Bug) -> bool {
        self.bug == Some(bug)
    }

    /// The stages that `step` runs on, each with the number of the step's layers that it holds. An
    /// encoder's step counts as one layer on the first stage.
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

    /// What the device does with the recurrent states for `piece`, in order. That is the piece's
    /// one access, unless a planted bug changes it.
    pub(crate) fn state_accesses(&self, piece: &Piece) -> impl Iterator<Item = StateAccess> {
        let mut access = piece.state.clone();
        let again = self.bug.zip(access.as_mut()).and_then(|(bug, it)| bug.spoil_state(piece, it));
        access.into_iter().chain(again)
    }

    /// The recurrent states that the device writes for `step`, snapshots included.
    pub(crate) fn states_written(&self, step: &Step) -> impl Iterator<Item = StateId> {
        let accesses = step.pieces.iter().flat_map(|piece| self.state_accesses(piece));
        accesses.flat_map(|it| it.snapshots.into_iter().map(|it| it.state).chain([it.to]))
    }

    pub(crate) fn set_experts(&mut self, experts: Experts) {
        (self.experts, self.popularity) = (Some(experts), Popularity::of(&experts));
    }
}

/// What the scheduler is told, which needn't be the time that passes.
impl CostModel for Setup {
    fn predict(&self, work: &Work) -> Duration {
        let compute = self.speeds.estimate.predict(work);
        let Some(experts) = self.experts.as_ref().filter(|_| work.encoded == 0) else {
            return compute;
        };
        let Speeds { read, decode, .. } = &self.speeds;
        let by_layers = if self.capabilities.lanes == Lanes::Parallel { 1.0 } else { 0.0 };
        // Every stage is taken to be like the first, and to cache its most popular experts.
        let cost = StreamingCost {
            lending: experts.lending(&self.capabilities.stages[0]),
            stream_all_from: self.capabilities.stream_all_from,
            upload: experts.size.0 as f64 / read.link,
            overlap: Overlap { routed: decode.overlap, stream_all: read.overlap, by_layers },
        };
        let misses = |absent: f64| {
            let cached = (1.0 - absent) * f64::from(experts.per_layer);
            self.popularity.reached(work.rows).skip(cached.round() as usize).sum()
        };
        let layers = f64::from(work.layers.max(1));
        seconds(layers * cost.layer(work, compute.as_secs_f64() / layers, misses))
    }
}
