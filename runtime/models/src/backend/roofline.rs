//! How long a step takes, from the model's sizes and each device's speeds.

use std::iter;
use std::time::Duration;

use laneway_core::{Capabilities, CostModel, Rows, Stage, Work};
use laneway_device::{ExpertShape, Shape};
use laneway_offload::{Overlap, StreamingCost};

use crate::split::Part;

/// The seconds that a layer takes with nothing to do: launching its kernels, or waking threads.
const LAYER_OVERHEAD: f64 = 20e-6;

/// The share of a matmul's speed that attention reaches, with its softmax and its short rows.
const ATTENTION_EFFICIENCY: f64 = 0.5;

/// Each part of a step takes as long as its arithmetic or its reading, whichever is slower.
#[derive(Debug)]
struct Roofline {
    shape: Shape,
    flops: f64,
    bandwidth: f64,
    link: Option<StreamingCost>,
}

impl Roofline {
    fn new(part: &dyn Part, stage: &Stage, stream_all_from: Rows) -> Self {
        let info = part.info();
        let link = stage.lending.zip(part.budget()).map(|(lending, budget)| {
            let upload =
                budget.total(|size| size).0 as f64 / f64::from(lending.experts) / budget.link_rate;
            let overlap = info.free_memory.map_or(Overlap::default(), |_| Overlap::CARD);
            StreamingCost { lending, stream_all_from, upload, overlap }
        });
        Self { shape: part.config().shape(), flops: info.flops, bandwidth: info.bandwidth, link }
    }

    /// The seconds for `products` multiply-adds over `numbers` distinct bf16 numbers.
    fn part(&self, products: f64, numbers: f64) -> f64 {
        (2.0 * products / self.flops).max(2.0 * numbers / self.bandwidth)
    }

    /// The multiply-adds of the matmuls that one row goes through in a layer.
    fn row(&self) -> f64 {
        let Shape { width, inner, heads, experts, .. } = self.shape;
        let inner = inner * experts.map_or(1, |experts| experts.per_row);
        width as f64 * (heads.qkv_width() + heads.query_width() + 3 * inner) as f64
    }

    fn layer(&self, work: &Work) -> f64 {
        let Shape { width, inner, heads, experts, .. } = self.shape;
        let rows = f64::from(work.rows.0);
        let routed = experts.map_or(0, |experts| experts.count);
        let shared = width as f64 * (heads.qkv_width() + heads.query_width() + routed) as f64;

        // A dense block is one expert that every row goes to. Under even routing, each row leaves
        // an expert untouched with the same chance, so a few rows read only a few experts.
        let ExpertShape { count, per_row } =
            experts.unwrap_or(ExpertShape { count: 1, per_row: 1 });
        let (count, per_row) = (count as f64, per_row as f64);
        let touched = count * (1.0 - (1.0 - per_row / count).powf(rows));
        let expert = 3.0 * width as f64 * inner as f64;

        let attention = work.attended as f64 * 2.0 * heads.query_width() as f64;
        let cached = work.context as f64 * 2.0 * heads.kv_width() as f64;
        let busy = LAYER_OVERHEAD
            + self.part(rows * shared, shared)
            + self.part(rows * per_row * expert, touched * expert)
            + self.part(attention / ATTENTION_EFFICIENCY, cached);
        self.link.as_ref().map_or(busy, |link| link.layer(work, busy, |absent| touched * absent))
    }
}

/// The stages in order, each with its number of layers.
#[derive(Debug)]
pub(super) struct Costs(Vec<(Roofline, usize)>);

impl Costs {
    /// For `parts` whose stages are as `declared`.
    pub(super) fn new(parts: &[Box<dyn Part>], declared: &Capabilities) -> Self {
        let stages = parts.iter().zip(&declared.stages).map(|(part, stage)| {
            (Roofline::new(&**part, stage, declared.stream_all_from), stage.layers as usize)
        });
        Self(stages.collect())
    }

    /// The cost of a part of the encoder, from its multiply-adds in matmuls and in attention.
    pub(super) fn encoder_cost(&self, products: f64, attention: f64) -> u32 {
        ((products + attention / ATTENTION_EFFICIENCY) / self.0[0].0.row()).ceil() as u32
    }

    /// Work says how many layers it runs and not which, so they are taken to be the slowest.
    fn layers(&self, work: &Work) -> f64 {
        if let [(only, _)] = &self.0[..] {
            return f64::from(work.layers) * only.layer(work);
        }
        let mut stages: Vec<_> =
            self.0.iter().map(|(it, count)| (it.layer(work), *count)).collect();
        stages.sort_by(|a, b| b.0.total_cmp(&a.0));
        let each = stages.into_iter().flat_map(|(seconds, count)| iter::repeat_n(seconds, count));
        each.take(work.layers as usize).sum()
    }
}

impl CostModel for Costs {
    fn predict(&self, work: &Work) -> Duration {
        let (first, last) = (&self.0[0].0, &self.0[self.0.len() - 1].0);
        let table = last.shape.vocabulary as f64 * last.shape.width as f64;
        let samples = f64::from(work.samples);
        let head = last.part(samples * table, samples.min(1.0) * table);
        let encoder = first.part(work.encoded as f64 * first.row(), 0.0);
        Duration::try_from_secs_f64(self.layers(work) + head + encoder).unwrap_or(Duration::MAX)
    }
}
