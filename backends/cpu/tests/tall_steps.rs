//! Tests a step with so many rows that the CPU sends them through the experts in several rounds.

use half::bf16;
use laneway_cpu::{Cpu, Isa};
use laneway_device::{
    Batch, Bytes, Device, Dtype, ExpertShape, Lane, Op, ProgramBuilder, Queue, Result, Rows,
    Tensor, Tokens, Weights, Workspace,
};

const ROWS: usize = 2500;
const WIDTH: usize = 20;
const SHAPE: ExpertShape = ExpertShape { count: 5, per_row: 2, width: WIDTH, inner: WIDTH };

/// The bits of every row after a layer of experts, run `chunk` rows at a time.
fn through_experts(isa: Isa, chunk: usize) -> Result<Vec<u32>> {
    let numbers: Vec<f32> = (0..ROWS * WIDTH).map(|i| ((i * i % 10_007) as f32).sin()).collect();
    let bytes: Vec<u8> = numbers.iter().flat_map(|&x| bf16::from_f32(x).to_le_bytes()).collect();
    let all = Tensor::new(Dtype::Bf16, ROWS, WIDTH, &bytes)?;
    let square = |number: usize| all.slice(number * WIDTH..(number + 1) * WIDTH);

    let mut builder = ProgramBuilder::default();
    let (sum, x, gains) = (builder.hidden(WIDTH), builder.operand(WIDTH), builder.vector(WIDTH));
    let (router, experts) = (builder.matrix((5, WIDTH)), builder.experts(SHAPE));
    builder.push(Op::Norm { x: sum, gains, epsilon: 1e-5, out: x });
    builder.push(Op::Route { x, router, shape: SHAPE, renormalise: true });
    builder.push(Op::Experts { x, experts, scale: 1.0, sum });
    let program = builder.build()?;

    let (cpu, mut weights) = (Cpu::with_isa(isa, None)?, Weights::<Cpu>::new(&program));
    let tensors: Vec<_> = (1..=5).map(|e| [0, 1, 2].map(|at| square(3 * e + at))).collect();
    weights.load_experts(&cpu, experts, &tensors)?;
    weights.load_matrix(&cpu, router, &[all.slice(0..5)])?;
    weights.load_vector(&cpu, gains, &[1.0; WIDTH])?;
    let rows = Rows::of(chunk);
    let workspace = Workspace { rows, spans: 1, context: Tokens::of(chunk), table_words: 100 };
    let mut queue = cpu.queue(Lane::Read, &program, &workspace)?;
    let (mut buffers, mut slot) = (program.buffers(&cpu, rows)?, cpu.pinned(Bytes::MAX)?);
    let mut batch = Batch::default();
    batch.reset(1);
    batch.push(0, rows.0, 0..64, false);

    let mut bits = Vec::new();
    for numbers in numbers.chunks(chunk * WIDTH) {
        queue.begin(&batch, false)?;
        queue.upload_rows(&mut slot, numbers, &mut buffers[sum], 0)?;
        queue.run(&program, 0..1, &weights, &mut buffers, None)?;
        queue.finish()?;
        let mut after = vec![0.0; numbers.len()];
        queue.download_rows(&mut slot, &buffers[sum], 0, &mut after)?;
        assert!(after != numbers && after.iter().all(|number| number.is_finite()));
        bits.extend(after.into_iter().map(f32::to_bits));
    }
    Ok(bits)
}

#[test]
fn a_tall_step_gives_the_same_answer_as_short_ones() -> Result<()> {
    for isa in Isa::available() {
        assert!(through_experts(isa, ROWS)? == through_experts(isa, 50)?, "{isa}");
    }
    Ok(())
}
