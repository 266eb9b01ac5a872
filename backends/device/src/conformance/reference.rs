//! The operations in float64, written to be obviously right and not to be fast.

use half::bf16;

use crate::Axes;

/// Rows of numbers.
pub type Table = Vec<Vec<f64>>;

pub fn table(numbers: &[f32], width: usize) -> Table {
    numbers.chunks(width).map(|row| row.iter().copied().map(f64::from).collect()).collect()
}

/// Rounds each number to bf16.
pub fn rounded(numbers: &[f64]) -> Vec<f64> {
    numbers.iter().map(|&number| bf16::from_f32(number as f32).to_f64()).collect()
}

pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

pub fn rms(x: &[f64]) -> f64 {
    (dot(x, x) / x.len() as f64).sqrt()
}

pub fn scaled(scale: f64, x: &[f64]) -> Vec<f64> {
    x.iter().map(|x| scale * x).collect()
}

/// `sum += scale * x`.
pub fn add(sum: &mut [f64], scale: f64, x: &[f64]) {
    sum.iter_mut().zip(x).for_each(|(sum, x)| *sum += scale * x);
}

pub fn product(x: &[f64], weights: &Table) -> Vec<f64> {
    weights.iter().map(|row| dot(x, row)).collect()
}

pub fn sigmoid(x: f64) -> f64 {
    (1.0 + (-x).exp()).recip()
}

pub fn silu(x: f64) -> f64 {
    x * sigmoid(x)
}

pub fn gated(x: &[f64], gate: &Table, up: &Table) -> Vec<f64> {
    let pairs = product(x, gate).into_iter().zip(product(x, up));
    pairs.map(|(gate, up)| silu(gate) * up).collect()
}

pub fn norm(x: &[f64], gains: &[f32], epsilon: f32) -> Vec<f64> {
    let root = (rms(x).powi(2) + f64::from(epsilon)).sqrt();
    x.iter().zip(gains).map(|(x, &gain)| f64::from(gain) * x / root).collect()
}

pub fn softmax(scores: &[f64]) -> Vec<f64> {
    let highest = scores.iter().copied().fold(f64::MIN, f64::max);
    let weights: Vec<f64> = scores.iter().map(|score| (score - highest).exp()).collect();
    scaled(weights.iter().sum::<f64>().recip(), &weights)
}

/// Applies rope to each head of `size` in `heads`. Without axes, it turns by the first coordinate.
pub fn rope(
    heads: &[f64],
    size: usize,
    coordinates: [u32; 3],
    frequencies: &[f32],
    axes: Option<Axes>,
) -> Vec<f64> {
    let mut heads = heads.to_vec();
    for head in heads.chunks_mut(size) {
        for (i, frequency) in frequencies.iter().enumerate() {
            let coordinate = coordinates[axes.map_or(0, |axes| axes.of(i))];
            let (sin, cos) = f64::from(coordinate as f32 * frequency).sin_cos();
            let j = i + frequencies.len();
            (head[i], head[j]) = (head[i] * cos - head[j] * sin, head[j] * cos + head[i] * sin);
        }
    }
    heads
}

pub fn centred(x: &[f64]) -> Vec<f64> {
    let mean = x.iter().sum::<f64>() / x.len() as f64;
    x.iter().map(|x| x - mean).collect()
}

pub fn biased(x: &[f64], bias: &[f32]) -> Vec<f64> {
    x.iter().zip(bias).map(|(x, &bias)| x + f64::from(bias)).collect()
}

pub fn gelu(x: f64) -> f64 {
    let inner = (2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3));
    x / 2.0 * (1.0 + inner.tanh())
}

/// Whether any row from `rows` on differs in any bit.
pub fn differ_from(rows: usize, before: &Table, after: &Table) -> bool {
    let bits = |table: &Table| table[rows..].concat().into_iter().map(f64::to_bits);
    bits(before).ne(bits(after))
}

/// The first row and column at which `found` is too far from `wanted`. The error allowed is
/// `share * (|wanted| + floor)`, where `floor` is the root mean square of the wanted row, or the
/// average of that over all rows if the average is larger. An error below `tiny` is allowed too.
pub fn first_error(found: &Table, wanted: &Table, share: f64, tiny: f64) -> Option<(usize, usize)> {
    // A narrow row's results can all be small by chance, although the terms that were rounded were
    // not. The average over all rows keeps its tolerance from being too tight.
    let typical = wanted.iter().map(|row| rms(row)).sum::<f64>() / wanted.len() as f64;
    found.iter().zip(wanted).enumerate().find_map(|(row, (found, wanted))| {
        let floor = rms(wanted).max(typical);
        let column = found.iter().zip(wanted).position(|(found, wanted)| {
            let error = (found - wanted).abs();
            !(error < tiny || error <= share * (wanted.abs() + floor))
        });
        column.map(|column| (row, column))
    })
}
