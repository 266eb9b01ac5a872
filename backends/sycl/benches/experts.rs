//! Times one layer of experts, on the first SYCL device: one by one, in sorted batches, and with
//! every batch failing after its weights have been gathered.
//!
//! The weights and the rows are random. The three ways alternate, and each one's best run counts.

use std::time::{Duration, Instant};

use half::bf16;
use laneway_device::groups::{ExpertMatmul, Slack};
use laneway_device::{
    Batch, Bytes, Device, Dtype, ExpertShape, Lane, Op, Program, ProgramBuilder, Queue, Result,
    RowBuffers, Rows, Tensor, Weights, Workspace,
};
use laneway_sycl::{Sycl, SyclQueue};

/// One layer of Granite 3.1 1B-A400M.
const EXPERTS: ExpertShape = ExpertShape { count: 32, per_row: 8, width: 1024, inner: 512 };
const HEIGHTS: [u32; 5] = [1, 16, 128, 512, 2048];
const RUNS: usize = 5;

struct Layer {
    queue: SyclQueue,
    /// Section 0 norms the rows. Section 1 routes them and runs the experts.
    program: Program,
    weights: Weights<Sycl>,
    buffers: RowBuffers<Sycl>,
    device: Sycl,
}

impl Layer {
    fn new(mut device: Sycl, matmul: ExpertMatmul) -> Result<Self> {
        device.group_experts(matmul, Slack(300))?;
        let (ExpertShape { count, width, inner, .. }, rows) =
            (EXPERTS, Rows(HEIGHTS[HEIGHTS.len() - 1]));
        let mut it = ProgramBuilder::default();
        let (sum, x, gains) = (it.hidden(width), it.operand(width), it.vector(width));
        let (router, experts) = (it.matrix((count, width)), it.experts(EXPERTS));
        it.push(Op::Norm { x: sum, gains, epsilon: 1e-5, out: x });
        it.end_section();
        it.push(Op::Route { x, router, shape: EXPERTS, renormalise: true });
        it.push(Op::Experts { x, experts, scale: 1.0, sum });
        let program = it.build()?;
        device.prepare(&program)?;
        let workspace = Workspace { rows, spans: 1, context: rows.tokens(), table_words: 64 };
        let mut queue = device.queue(Lane::Read, &program, &workspace)?;

        let mut rng = fastrand::Rng::with_seed(1);
        let weight = |_| bf16::from_f32((rng.f32() - 0.5) / 8.0).to_le_bytes();
        let bytes: Vec<_> = (0..inner * width).flat_map(weight).collect();
        let gate = Tensor::new(Dtype::Bf16, inner, width, &bytes)?;
        let down = Tensor::new(Dtype::Bf16, width, inner, &bytes)?;
        let mut weights = Weights::<Sycl>::new(&program);
        weights.load_vector(&device, gains, &vec![1.0; width])?;
        weights.load_matrix(&device, router, &[gate.slice(0..count)])?;
        weights.load_experts(&device, experts, &[[gate, gate, down]; EXPERTS.count])?;

        // The offset gives all rows a common component, so the router sends more of them to some
        // experts than to others.
        let states: Vec<_> = (0..rows.get() * width).map(|_| rng.f32() - 0.38).collect();
        let (mut buffers, mut slot) =
            (program.buffers(&device, rows)?, device.pinned(Bytes::of(4 * states.len()))?);
        queue.upload_rows(&mut slot, &states, &mut buffers[sum], 0)?;
        queue.begin(&batch(rows.0), false)?;
        queue.run(&program, 0..1, &weights, &mut buffers, None)?;
        queue.finish()?;
        Ok(Self { queue, program, weights, buffers, device })
    }

    /// Routes `rows` rows and runs their experts. Returns the time taken, and the ratio of the rows
    /// that were multiplied, including padding, to the rows that were routed.
    fn run(&mut self, rows: u32) -> Result<(Duration, f64)> {
        let (before, start) = (self.device.counts(), Instant::now());
        self.queue.begin(&batch(rows), false)?;
        self.queue.run(&self.program, 1..2, &self.weights, &mut self.buffers, None)?;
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
    let mut ways = [
        Layer::new(Sycl::new(0)?, ExpertMatmul::OneByOne)?,
        Layer::new(Sycl::new(0)?, ExpertMatmul::Sorted)?,
        Layer::new(Sycl::new(0)?.failing_batches(), ExpertMatmul::Sorted)?,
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
