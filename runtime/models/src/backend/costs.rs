//! Predicts how long a step takes, from its blocks' costs and each device's speeds.

use std::iter;
use std::time::Duration;

use laneway_core::{Capabilities, CostModel, Rows, Work};
use laneway_offload::{Overlap, StreamingCost};

use super::Roofline;
use crate::blocks::{Cost, Kind};
use crate::spec::{LayerSpec, ModelSpec};
use crate::split::PlacedStage;

/// Roughly the seconds that it takes to reduce each logit of a scored row. The scheduler corrects
/// this by what such steps really take.
const SCORED_LOGIT: f64 = 1e-9;

/// The layers of one stage that have the same spec, and so the same cost.
#[derive(Debug)]
struct LayerGroup {
    spec: LayerSpec,
    count: usize,
    device: Roofline,
    /// The cost of uploading experts, if the stage has an expert cache.
    link: Option<StreamingCost>,
}

impl LayerGroup {
    /// The estimated seconds that `work` takes in one of this group's layers.
    fn seconds(&self, model: &ModelSpec, work: &Work) -> f64 {
        let mut busy = self.device.layer_overhead;
        self.spec.costs(model, work, |cost| busy += self.device.seconds(cost));
        match self.link.as_ref().zip(self.spec.experts()) {
            Some((link, experts)) => {
                link.layer(work, busy, |absent| absent * experts.touched(work.rows))
            }
            None => busy,
        }
    }
}

/// The cost model of a whole back end.
#[derive(Debug)]
pub(super) struct Costs {
    spec: ModelSpec,
    groups: Vec<LayerGroup>,
    /// The speeds of the device that runs the encoder, and the number of multiply-adds in one unit
    /// of encoder cost. The unit is the work of one row in the decoder's first layer.
    encoder: (Roofline, f64),
    /// The speeds of the device that runs the output head, and the number of weights in the head.
    head: (Roofline, f64),
}

impl Costs {
    pub(super) fn new(stages: &[&dyn PlacedStage], capabilities: &Capabilities) -> Self {
        let spec = &stages[0].placement().config.spec;
        let mut groups = Vec::<LayerGroup>::new();
        for (stage, declared) in stages.iter().zip(&capabilities.stages) {
            let (placement, info) = (stage.placement(), stage.info());
            let device = stage.roofline();
            let link = declared.lending.zip(placement.budget.as_ref()).map(|(lending, budget)| {
                let mean_size = budget.total(|size| size).0 as f64 / f64::from(lending.experts);
                StreamingCost {
                    lending,
                    stream_all_from: capabilities.stream_all_from,
                    upload: mean_size / budget.link_rate,
                    overlap: if info.is_card() { Overlap::CARD } else { Overlap::default() },
                }
            });
            let first = groups.len();
            for &spec in &spec.layers[placement.layers.clone()] {
                match groups[first..].iter_mut().find(|group| group.spec == spec) {
                    Some(group) => group.count += 1,
                    None => groups.push(LayerGroup { spec, count: 1, device, link }),
                }
            }
        }
        let (mut one_row, mut unit) = (Work::through(1), 0.0);
        one_row.rows = Rows(1);
        spec.layers[0].costs(spec, &one_row, |cost| unit += cost.products);
        let head = spec.vocabulary as f64 * spec.width as f64;
        let (first, last) = (groups[0].device, groups[groups.len() - 1].device);
        Self { spec: spec.clone(), groups, encoder: (first, unit), head: (last, head) }
    }

    /// The multiply-adds in one of the units in which the scheduler counts the encoder's work.
    pub(super) fn encoder_unit(&self) -> u64 {
        self.encoder.1 as u64
    }

    /// The seconds that the layers of `work` take. `work` says how many layers it runs but not
    /// which, so this assumes the slowest ones.
    fn layers(&self, work: &Work) -> f64 {
        if let [only] = &self.groups[..] {
            return f64::from(work.layers) * only.seconds(&self.spec, work);
        }
        let mut groups: Vec<_> =
            self.groups.iter().map(|it| (it.seconds(&self.spec, work), it.count)).collect();
        groups.sort_by(|a, b| b.0.total_cmp(&a.0));
        let each = groups.into_iter().flat_map(|(seconds, count)| iter::repeat_n(seconds, count));
        each.take(work.layers as usize).sum()
    }
}

impl CostModel for Costs {
    fn predict(&self, work: &Work) -> Duration {
        let ((first, unit), (last, head)) = (self.encoder, self.head);
        let head = last.seconds(Cost::matmul(Rows(work.logit_rows()), head))
            + f64::from(work.scored) * self.spec.vocabulary as f64 * SCORED_LOGIT;
        let encoder = first.seconds(Cost {
            products: work.encoded as f64 * unit,
            numbers: 0.0,
            kind: Kind::Other,
        });
        Duration::try_from_secs_f64(self.layers(work) + head + encoder).unwrap_or(Duration::MAX)
    }
}
