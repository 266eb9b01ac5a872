//! The operations in float64, written for plainness.
//!
//! The inner loops are `#[inline]`, so that a device whose tests are optimised optimises them too.

/// Rows of numbers.
pub type Table = Vec<Vec<f64>>;

#[inline]
pub fn table(numbers: &[f32], width: usize) -> Table {
    numbers.chunks(width).map(|row| row.iter().copied().map(f64::from).collect()).collect()
}

#[inline]
pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

pub fn rms(x: &[f64]) -> f64 {
    (dot(x, x) / x.len() as f64).sqrt()
}

#[inline]
pub fn scaled(scale: f64, x: &[f64]) -> Vec<f64> {
    x.iter().map(|x| scale * x).collect()
}

/// `sum += scale * x`.
#[inline]
pub fn add(sum: &mut [f64], scale: f64, x: &[f64]) {
    sum.iter_mut().zip(x).for_each(|(sum, x)| *sum += scale * x);
}

#[inline]
pub fn product(x: &[f64], weights: &Table) -> Vec<f64> {
    weights.iter().map(|row| dot(x, row)).collect()
}

pub fn gated(x: &[f64], gate: &Table, up: &Table) -> Vec<f64> {
    let pairs = product(x, gate).into_iter().zip(product(x, up));
    pairs.map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up).collect()
}

pub fn norm(x: &[f64], gains: &[f32], epsilon: f32) -> Vec<f64> {
    let root = (rms(x).powi(2) + f64::from(epsilon)).sqrt();
    x.iter().zip(gains).map(|(x, &gain)| f64::from(gain) * x / root).collect()
}

#[inline]
pub fn softmax(scores: &[f64]) -> Vec<f64> {
    let highest = scores.iter().copied().fold(f64::MIN, f64::max);
    let weights: Vec<f64> = scores.iter().map(|score| (score - highest).exp()).collect();
    scaled(weights.iter().sum::<f64>().recip(), &weights)
}

/// Rotates each head of `heads`.
#[inline]
pub fn rope(heads: &[f64], position: usize, frequencies: &[f32]) -> Vec<f64> {
    let mut heads = heads.to_vec();
    for head in heads.chunks_mut(2 * frequencies.len()) {
        for (i, frequency) in frequencies.iter().enumerate() {
            let (sin, cos) = f64::from(position as f32 * frequency).sin_cos();
            let j = i + frequencies.len();
            (head[i], head[j]) = (head[i] * cos - head[j] * sin, head[j] * cos + head[i] * sin);
        }
    }
    heads
}
