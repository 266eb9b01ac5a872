//! Times one layer of experts, on the first SYCL device: one by one, in sorted batches, and with
//! every batch failing after its weights have been gathered.
//!
//! The weights and the rows are random. The three ways take turns, and each one's best run counts.

use std::time::{Duration, Instant};

use half::bf16;
use laneway_device::groups::{ExpertMatmul, Slack};
use laneway_device::{
    Batch, Device, Dtype, ExpertShape, Heads, Lane, Queue, Result, Rows, Shape, Tensor, Workspace,
};
use laneway_sycl::{Experts, Hidden, Matrix, Operand, Sycl, SyclQueue};

/// One layer of Granite 3.1 1B-A400M.
const SHAPE: Shape = Shape {
    layers: 1,
    width: 1024,
    inner: 512,
    heads: Heads { query: 16, kv: 8, size: 64 },
    experts: Some(EXPERTS),
    vocabulary: 1,
};
const EXPERTS: ExpertShape = ExpertShape { count: 32, per_row: 8 };
const HEIGHTS: [u32; 5] = [1, 16, 128, 512, 2048];
const RUNS: usize = 5;

struct Layer {
    queue: SyclQueue,
    router: Matrix,
    experts: Experts,
    x: Operand,
    sum: Hidden,
    device: Sycl,
}

impl Layer {
    fn new(mut device: Sycl) -> Result<Self> {
        let (Shape { width, inner, .. }, rows) = (SHAPE, Rows(HEIGHTS[HEIGHTS.len() - 1]));
        device.prepare(&SHAPE)?;
        let workspace = Workspace { rows, spans: 1, context: rows.tokens(), table_words: 64 };
        let mut queue = device.queue(Lane::Read, &SHAPE, &workspace)?;

        let mut dice = fastrand::Rng::with_seed(1);
        let weight = |_| bf16::from_f32((dice.f32() - 0.5) / 8.0).to_le_bytes();
        let bytes: Vec<_> = (0..inner * width).flat_map(weight).collect();
        let gate = Tensor::new(Dtype::Bf16, inner, width, &bytes)?;
        let down = Tensor::new(Dtype::Bf16, width, inner, &bytes)?;
        let router = device.matrix(&[gate.slice(0..EXPERTS.count)])?;
        let experts = device.experts(&[[gate, gate, down]; EXPERTS.count])?;

        // The rows have a part in common, which makes some experts busier than others.
        let states: Vec<_> = (0..rows.get() * width).map(|_| dice.f32() - 0.38).collect();
        let (mut sum, mut x) = (device.hidden(rows, width)?, device.operand(rows, width)?);
        queue.write(&mut sum, &states)?;
        queue.begin(&batch(rows.0), false)?;
        queue.norm(&sum, &device.vector(&vec![1.0; width])?, 1e-5, &mut x)?;
        queue.finish()?;
        Ok(Self { queue, router, experts, x, sum, device })
    }

    /// Routes so many rows and runs their experts. Returns the time, and the padding as a factor.
    fn run(&mut self, rows: u32) -> Result<(Duration, f64)> {
        let (before, start) = (self.device.counts(), Instant::now());
        self.queue.begin(&batch(rows), false)?;
        self.queue.route(&self.x, &self.router)?;
        self.queue.experts(&self.x, &self.experts, 1.0, &mut self.sum)?;
        self.queue.finish()?;
        let (time, after) = (start.elapsed(), self.device.counts());
        assert_eq!(after.no_room, 0, "the padding didn't fit");
        let routed = f64::from(rows) * EXPERTS.per_row as f64;
        Ok((time, 1.0 + (after.padding_rows - before.padding_rows) as f64 / routed))
    }
}

fn batch(rows: u32) -> Batch {
    let mut batch = Batch::default();
    batch.reset(1);
    batch.push(0, rows, 0..rows.div_ceil(64), false);
    batch
}

fn main() -> Result<()> {
    let sorted = || Sycl::new(0).map(|it| it.expert_matmul(ExpertMatmul::Sorted).slack(Slack(300)));
    let mut ways = [
        Layer::new(Sycl::new(0)?.expert_matmul(ExpertMatmul::OneByOne))?,
        Layer::new(sorted()?)?,
        Layer::new(sorted()?.failing_batches())?,
    ];
    println!("{}", ways[0].device.info().name);
    println!("| Tokens | One by one | Sorted | Sorted's speed | Padding | Every batch failing |");
    for rows in HEIGHTS {
        let mut best = [(Duration::MAX, 0.0); 3];
        for _ in 0..RUNS {
            for (way, best) in ways.iter_mut().zip(&mut best) {
                let (time, padding) = way.run(rows)?;
                *best = (best.0.min(time), padding);
            }
        }
        let [singly, sorted, failed] = best.map(|(time, _)| time.as_secs_f64() * 1e3);
        let (gain, padding) = (singly / sorted, best[1].1);
        print!("| {rows} | {singly:.1} ms | {sorted:.1} ms | {gain:.2}× ");
        println!("| {padding:.2}× | {failed:.1} ms |");
    }
    assert_eq!(ways[1].device.counts().failed_batches, 0, "oneMKL refused a batch");
    Ok(())
}
