//! The kernels that need an exponential, as plain loops that the compiler vectorises.

use std::f32::consts::{FRAC_2_SQRT_PI, LN_2, LOG2_E, SQRT_2};

use bytemuck::{Pod, Zeroable};

use super::tile::Simd;
use super::{LANES, STRIP};

/// The running state of a softmax that is computed one page of scores at a time. Scores are
/// multiplied by log₂ e, so that a weight is a power of two.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Softmax {
    highest: f32,
    totals: [f32; LANES],
}

impl Softmax {
    /// The state of a softmax that has not yet seen a page of scores.
    pub const EMPTY: Self = Self { highest: f32::MIN, totals: [0.0; LANES] };

    /// The sum of the softmax's unnormalised weights so far.
    pub fn total(&self) -> f32 {
        self.totals.iter().sum()
    }

    /// See [`Kernels::weigh`](super::Kernels::weigh). Returns the weights.
    #[inline(always)]
    pub(super) fn weigh<S: Simd>(
        &mut self,
        scores: &[f32; STRIP],
        visible: usize,
        scale: f32,
        sums: &mut [f32],
    ) -> [f32; STRIP] {
        let mut scores = *scores;
        for score in &mut scores {
            *score *= scale * LOG2_E;
        }
        if visible < STRIP {
            for (place, score) in (0..).zip(&mut scores) {
                *score = if place < visible as i32 { *score } else { f32::NEG_INFINITY };
            }
        }
        // A new highest score means that the softmax's running totals and weighted sums of values
        // must be rescaled. That is rare after the first few pages, so a cheap test comes first.
        if scores.iter().fold(false, |any, &score| any | (score > self.highest)) {
            let highest = scores.iter().copied().fold(self.highest, f32::max);
            let shrink = exp2::<S>(self.highest - highest);
            self.highest = highest;
            self.totals.iter_mut().for_each(|total| *total *= shrink);
            sums.iter_mut().for_each(|sum| *sum *= shrink);
        }
        for score in &mut scores {
            *score = exp2::<S>(*score - self.highest);
        }
        for weights in scores.as_chunks::<LANES>().0 {
            self.totals.iter_mut().zip(weights).for_each(|(total, weight)| *total += weight);
        }
        scores
    }
}

/// See [`Kernels::gate`](super::Kernels::gate).
#[inline(always)]
pub fn gate<S: Simd>(strip: &mut [f32; STRIP]) {
    let (gates, ups) = strip.split_at_mut(STRIP / 2);
    for (gate, up) in gates.iter_mut().zip(ups) {
        *gate = times_sigmoid::<S>(*gate, *gate) * *up;
    }
}

/// See [`Kernels::gelu`](super::Kernels::gelu). It uses `(1 + tanh(u)) / 2 = sigmoid(2u)`.
#[inline(always)]
pub fn gelu<S: Simd>(strip: &mut [f32; STRIP]) {
    const SLOPE: f32 = FRAC_2_SQRT_PI * SQRT_2;
    for x in strip {
        *x = times_sigmoid::<S>(*x, *x * mul_add::<S>(*x * *x, 0.044715 * SLOPE, SLOPE));
    }
}

/// See [`Kernels::silu`](super::Kernels::silu).
#[inline(always)]
pub fn silu<S: Simd>(numbers: &mut [f32]) {
    for x in numbers {
        *x = times_sigmoid::<S>(*x, *x);
    }
}

/// See [`Kernels::sigmoid`](super::Kernels::sigmoid).
#[inline(always)]
pub fn sigmoid<S: Simd>(numbers: &mut [f32]) {
    for x in numbers {
        *x = times_sigmoid::<S>(1.0, *x);
    }
}

/// `x * sigmoid(of)`.
#[inline(always)]
fn times_sigmoid<S: Simd>(x: f32, of: f32) -> f32 {
    let power = of * -LOG2_E;
    x / (1.0 + exp2::<S>(if power > 126.0 { 126.0 } else { power }))
}

/// `2^power` for a `power` of at most 126, to within 3 parts in ten million. Results below 2⁻⁶⁴
/// become zero, which keeps slow subnormal numbers out of the matmuls.
#[inline(always)]
fn exp2<S: Simd>(power: f32) -> f32 {
    // Adding this rounds to a whole number, and leaves that number plus f32's exponent bias in the
    // lowest bits.
    const ROUND: f32 = (3 << 22) as f32 + 127.0;
    const TAYLOR: [f32; 7] = {
        let (mut terms, mut n) = ([1.0; 7], 1);
        while n < terms.len() {
            terms[n] = terms[n - 1] * LN_2 / n as f32;
            n += 1;
        }
        terms
    };
    let rounded = power + ROUND;
    let fraction = power - (rounded - ROUND);
    let mut series = TAYLOR[6];
    for &term in TAYLOR[..6].iter().rev() {
        series = mul_add::<S>(series, fraction, term);
    }
    let result = series * f32::from_bits(rounded.to_bits() << 23);
    if power < -64.0 { 0.0 } else { result }
}

/// `a * b + c`, fused if the processor has an instruction for that.
#[inline(always)]
pub fn mul_add<S: Simd>(a: f32, b: f32, c: f32) -> f32 {
    if S::FUSED { a.mul_add(b, c) } else { a * b + c }
}

#[cfg(test)]
mod tests {
    use super::super::portable::Portable;
    use super::*;

    #[test]
    fn exp2_is_as_close_as_it_says() {
        for power in (-64_000..=126_000).map(|thousandths| thousandths as f32 / 1000.0) {
            let ratio = f64::from(exp2::<Portable>(power)) / f64::from(power).exp2();
            assert!((ratio - 1.0).abs() < 3e-7, "2^{power} is off by a factor of {ratio}");
        }
        assert_eq!([-64.5, f32::MIN, f32::NEG_INFINITY].map(exp2::<Portable>), [0.0; 3]);
        assert!(exp2::<Portable>(f32::NAN).is_nan());
    }

    #[test]
    fn a_gate_far_from_zero_is_fully_open_or_shut() {
        let mut strip = [2.0; STRIP];
        strip[..4].copy_from_slice(&[100.0, 1e6, -100.0, -1e6]);
        gate::<Portable>(&mut strip);
        assert_eq!(strip[..2], [200.0, 2e6]);
        assert!(strip[2..4].iter().all(|shut| shut.abs() < 1e-30), "{strip:?}");
    }
}
