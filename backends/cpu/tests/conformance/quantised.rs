//! Edge cases of the CPU's layout and kernel for quantised weights, which the conformance suite
//! doesn't cover.

use half::f16;
use laneway_cpu::{Cpu, Isa};
use laneway_device::{
    Batch, Bytes, Device, Dtype, Lane, Op, ProgramBuilder, Queue, Result, Rows, Tensor, Tokens,
    Weights, Workspace,
};

use super::cpu;

/// The bytes of a matrix in Q8_0, Q4_0 or Q6_K. Every block has a scale of 1/64, and each other
/// byte is `byte(index)`.
fn stored(dtype: Dtype, rows: usize, width: usize, byte: impl Fn(usize) -> u8) -> Vec<u8> {
    let (weights, at) = if dtype == Dtype::Q6K { (256, dtype.size() - 2) } else { (32, 0) };
    let mut bytes: Vec<u8> = (0..rows * width / weights * dtype.size()).map(byte).collect();
    let scale = f16::from_f32(1.0 / 64.0).to_le_bytes();
    bytes.chunks_mut(dtype.size()).for_each(|block| block[at..][..2].copy_from_slice(&scale));
    bytes
}

fn noise(at: usize) -> u8 {
    (at * at % 10_007) as u8
}

/// Applies RMS norm to each row of `x`. Returns the normalised rows, and their product with the
/// matrix that has the rows of all `tensors`.
fn product(isa: Isa, threads: usize, x: &[f32], tensors: &[Tensor<'_>]) -> Result<[Vec<f32>; 2]> {
    let (cpu, width) = (cpu(isa, threads), tensors[0].columns());
    let (rows, outputs) = (Rows::of(x.len() / width), tensors.iter().map(Tensor::rows).sum());
    let mut builder = ProgramBuilder::default();
    let [input, copy, sum] = [width, width, outputs].map(|width| builder.hidden(width));
    let [identity, matrix] = [width, outputs].map(|outputs| builder.matrix((outputs, width)));
    let (normed, gains) = (builder.operand(width), builder.vector(width));
    builder.push(Op::Norm { x: input, gains, epsilon: 1e-5, out: normed });
    builder.push(Op::MatmulAdd { x: normed, weights: identity, scale: 1.0, sum: copy });
    builder.push(Op::MatmulAdd { x: normed, weights: matrix, scale: 1.0, sum });
    let program = builder.build()?;

    let mut weights = Weights::<Cpu>::new(&program);
    let ones = (0..width * width).map(|at| f32::from(at % (width + 1) == 0));
    let ones: Vec<u8> = ones.flat_map(f32::to_le_bytes).collect();
    weights.load_matrix(&cpu, identity, &[Tensor::new(Dtype::F32, width, width, &ones)?])?;
    weights.load_matrix(&cpu, matrix, tensors)?;
    weights.load_vector(&cpu, gains, &vec![1.0; width])?;

    let workspace = Workspace { rows, spans: 1, context: Tokens(rows.0), table_words: 100 };
    let (mut queue, mut batch) = (cpu.queue(Lane::Read, &program, &workspace)?, Batch::default());
    let (mut buffers, mut slot) = (program.buffers(&cpu, rows)?, cpu.pinned(Bytes::MAX)?);
    batch.reset(1);
    batch.push(0, rows.0, 0..64, false);
    queue.begin(&batch, false)?;
    queue.upload_rows(&mut slot, x, &mut buffers[input], 0)?;
    queue.run(&program, 0..1, &weights, &mut buffers, None)?;
    queue.finish()?;
    let mut results = [vec![0.0; x.len()], vec![0.0; rows.get() * outputs]];
    for (from, values) in [copy, sum].into_iter().zip(&mut results) {
        queue.download_rows(&mut slot, &buffers[from], 0, values)?;
    }
    Ok(results)
}

/// Checks each output against a float64 reference. The error allowed is 1/2,000 of the Euclidean
/// length of that output's weights.
fn check(x: &[f32], tensors: &[Tensor<'_>]) -> Result<()> {
    let (weights, width) = (tensors.iter().flat_map(Tensor::to_f32), tensors[0].columns());
    let weights: Vec<f64> = weights.map(f64::from).collect();
    for isa in Isa::available() {
        let [normed, found] = product(isa, 2, x, tensors)?;
        let pairs = normed.chunks(width).flat_map(|x| weights.chunks(width).map(move |w| (x, w)));
        for (at, ((x, weights), found)) in pairs.zip(found).enumerate() {
            let wanted: f64 = x.iter().zip(weights).map(|(&x, w)| f64::from(x) * w).sum();
            let length = weights.iter().map(|w| w * w).sum::<f64>().sqrt();
            let error = (f64::from(found) - wanted).abs();
            assert!(error <= length / 2000.0, "{isa} gave {found}, not {wanted}, at {at}");
        }
    }
    Ok(())
}

fn waves(count: usize) -> Vec<f32> {
    (0..count).map(|at| f32::from(noise(at + 500)).sin()).collect()
}

/// Checks one to eight rows against a matrix whose tensors have these dtypes and heights.
fn check_stack(sizes: &[(Dtype, usize)], width: usize) -> Result<()> {
    let bytes: Vec<_> =
        sizes.iter().map(|&(dtype, rows)| stored(dtype, rows, width, noise)).collect();
    let tensor = |(&(dtype, rows), bytes)| Tensor::new(dtype, rows, width, bytes);
    let tensors: Vec<_> =
        sizes.iter().zip(bytes.iter().map(Vec::as_slice)).map(tensor).collect::<Result<_>>()?;
    (1..=8).try_for_each(|rows| check(&waves(rows * width), &tensors))
}

#[test]
fn tensors_may_meet_anywhere_and_rows_may_have_any_width() -> Result<()> {
    // A panel is 16 rows of weights, and a strip is four panels. In the first strip, one tensor
    // ends and the next begins between two panels. In the second strip that happens within a panel,
    // so the strip is converted to bf16, which holds these weights exactly.
    let sizes = [(Dtype::Q8_0, 48), (Dtype::Q4_0, 21), (Dtype::Q8_0, 62)];
    [32, 288, 576].into_iter().try_for_each(|width| check_stack(&sizes, width))
}

#[test]
fn neighbouring_panels_may_have_groups_of_different_sizes() -> Result<()> {
    // Q6_K has a scale for every 16 weights, and Q8_0 for every 32. A kernel that takes two panels
    // at once can pair only panels with the same group size. So it takes the first strip's panels
    // as 1 + 2 + 1, and the second's as 2 + 1 + 1.
    let (short, long) = (Dtype::Q6K, Dtype::Q8_0);
    check_stack(&[(long, 16), (short, 32), (long, 16), (short, 48), (long, 16)], 512)
}

#[test]
fn the_largest_codes_and_inputs_do_not_overflow_and_an_outlier_drowns_nothing() -> Result<()> {
    let mut outlier = waves(256);
    outlier[77] = 3000.0;
    let x = [vec![1.0; 256], vec![-1.0; 256], vec![0.0; 256], outlier].concat();
    for byte in [|_| 127, |_| 128, noise] {
        check(&x, &[Tensor::new(Dtype::Q8_0, 3, 256, &stored(Dtype::Q8_0, 3, 256, byte))?])?;
    }
    Ok(())
}

#[test]
fn a_row_gets_the_same_bits_alone_in_a_crowd_and_beside_nan() -> Result<()> {
    let (bytes, mut x) = (stored(Dtype::Q4_0, 640, 96, noise), waves(280 * 96));
    let weights = [Tensor::new(Dtype::Q4_0, 640, 96, &bytes)?];
    x[96 + 5] = f32::NAN;
    for isa in Isa::available() {
        let ([_, one], [_, five]) =
            (product(isa, 1, &x, &weights)?, product(isa, 5, &x, &weights)?);
        assert!(one[640..2 * 640].iter().all(|sum| sum.is_nan()), "{isa}");
        assert!(one[2 * 640..] == five[2 * 640..], "{isa}");
        for row in [0, 2, 279] {
            let [_, alone] = product(isa, 2, &x[row * 96..][..96], &weights)?;
            assert_eq!(alone, one[row * 640..][..640], "{isa}");
        }
    }
    Ok(())
}

#[test]
fn weights_stay_near_their_size_in_the_file() {
    let bits = |dtype| cpu(Isa::Portable, 1).room_for(dtype, 1024).0 as f64 / 128.0;
    let dtypes = [Dtype::F32, Dtype::Q8_0, Dtype::Q6K, Dtype::Q4K, Dtype::Iq3S, Dtype::Q2K];
    assert_eq!(dtypes.map(bits), [16.0, 8.5, 6.5625, 4.625, 4.3125, 3.125]);
}
