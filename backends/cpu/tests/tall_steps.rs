//! A step so tall that its rows go through the experts in several rounds.

use half::bf16;
use laneway_cpu::{Cpu, Isa};
use laneway_device::{
    Batch, Device, Dtype, ExpertShape, Heads, Lane, Queue, Result, Rows, Shape, Tensor, Tokens,
    Workspace,
};

const ROWS: usize = 2500;
const WIDTH: usize = 20;
const SHAPE: Shape = Shape {
    layers: 1,
    width: WIDTH,
    inner: WIDTH,
    heads: Heads { query: 1, kv: 1, size: 2 },
    experts: Some(ExpertShape { count: 5, per_row: 2 }),
    vocabulary: 1,
};

/// The bits of every row after a layer of experts, run `chunk` rows at a time.
fn through_experts(isa: Isa, chunk: usize) -> Result<Vec<u32>> {
    let numbers: Vec<f32> = (0..ROWS * WIDTH).map(|i| ((i * i % 10_007) as f32).sin()).collect();
    let bytes: Vec<u8> = numbers.iter().flat_map(|&x| bf16::from_f32(x).to_le_bytes()).collect();
    let all = Tensor::new(Dtype::Bf16, ROWS, WIDTH, &bytes)?;
    let square = |number: usize| all.slice(number * WIDTH..(number + 1) * WIDTH);

    let cpu = Cpu::with_isa(isa, None)?;
    let experts: Vec<_> = (1..=5).map(|e| [0, 1, 2].map(|part| square(3 * e + part))).collect();
    let (experts, router) = (cpu.experts(&experts)?, cpu.matrix(&[all.slice(0..5)])?);
    let (rows, gains) = (Rows::of(chunk), cpu.vector(&[1.0; WIDTH])?);
    let workspace = Workspace { rows, spans: 1, context: Tokens::of(chunk), table_words: 100 };
    let mut queue = cpu.queue(Lane::Read, &SHAPE, &workspace)?;
    let (mut hidden, mut normed) = (cpu.hidden(rows, WIDTH)?, cpu.operand(rows, WIDTH)?);
    let mut batch = Batch::default();
    batch.reset(1);
    batch.push(0, rows.0, 0..64, false);

    let mut bits = Vec::new();
    for numbers in numbers.chunks(chunk * WIDTH) {
        queue.begin(&batch, false)?;
        queue.write(&mut hidden, numbers)?;
        queue.norm(&hidden, &gains, 1e-5, &mut normed)?;
        queue.route(&normed, &router)?;
        queue.experts(&normed, &experts, 1.0, &mut hidden)?;
        queue.finish()?;
        let after = queue.read(&hidden)?;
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
