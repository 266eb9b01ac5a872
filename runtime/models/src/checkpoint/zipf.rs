//! Makes a random router favour some experts, as a trained one does.
//!
//! A router has no bias, so each expert's row of the router's matrix is scaled instead. The wider
//! an expert's scores spread, the more often they are among the highest, whatever the input.

use laneway_core::SplitMix;

/// The largest share of tokens that scaling can route to one expert. It is under a half, because
/// the expert's score is negative for half of all tokens.
const MOST: f64 = 0.45;

/// Scales the rows of a `router` in bf16, so that an expert's share of the routes is about
/// inversely proportional to its rank. The experts are ranked by a hash of their rows, so each
/// router ranks them differently.
pub(super) fn skew(router: &mut [u8], count: usize, per_row: usize) {
    let mut rows: Vec<_> = router.chunks_mut(router.len() / count).collect();
    rows.sort_by_cached_key(|row| {
        row.iter().fold(0, |key, &byte| SplitMix::at(key ^ u64::from(byte)))
    });
    for (share, row) in shares(count, per_row).zip(rows) {
        let scale = exceeded_by(share).recip() as f32;
        for number in row.as_chunks_mut().0 {
            let scaled = f32::from_bits(u32::from(u16::from_le_bytes(*number)) << 16) * scale;
            *number = ((scaled.to_bits() >> 16) as u16).to_le_bytes();
        }
    }
}

/// The share of all tokens that goes to the expert of each rank. Shares are capped at [`MOST`], and
/// the uncapped ones are raised until all add up to `per_row`.
fn shares(count: usize, per_row: usize) -> impl Iterator<Item = f64> {
    let given = move |first: f64| (1..=count).map(move |rank| MOST.min(first / rank as f64));
    given((0..32).fold(MOST, |first, _| first * per_row as f64 / given(first).sum::<f64>()))
}

/// Tukey's approximation of the value that a standard normal exceeds with probability `share`.
fn exceeded_by(share: f64) -> f64 {
    4.91 * ((1.0 - share).powf(0.14) - share.powf(0.14))
}

#[cfg(test)]
mod tests {
    use laneway_device::{Dtype, Tensor};

    use super::*;

    const COUNT: usize = 128;
    const PER_ROW: usize = 8;
    const WIDTH: usize = 64;

    fn numbers(seed: usize, len: usize) -> impl Iterator<Item = f32> {
        (0..len).map(move |at| f32::from(SplitMix::at((seed << 20 | at) as u64) as i16) / 32768.0)
    }

    /// The share of the routes that each expert gets, largest first, and the busiest expert.
    fn measured(router: &[u8]) -> (Vec<f64>, usize) {
        let router = Tensor::new(Dtype::Bf16, COUNT, WIDTH, router).unwrap().to_f32();
        let mut shares = vec![0.0; COUNT];
        for row in 1..=500 {
            let x: Vec<_> = numbers(row, WIDTH).collect();
            let score = |row: &[f32]| row.iter().zip(&x).map(|(w, x)| w * x).sum::<f32>();
            let mut scores: Vec<_> = router.chunks(WIDTH).map(score).enumerate().collect();
            scores.sort_by(|a, b| b.1.total_cmp(&a.1));
            scores[..PER_ROW].iter().for_each(|&(expert, _)| shares[expert] += 1.0 / 4e3);
        }
        let busiest = (0..COUNT).max_by(|&a, &b| f64::total_cmp(&shares[a], &shares[b]));
        shares.sort_by(|a, b| b.total_cmp(a));
        (shares, busiest.unwrap())
    }

    #[test]
    fn a_quarter_of_the_experts_take_most_routes() {
        let bf16 = |number: f32| ((number.to_bits() >> 16) as u16).to_le_bytes();
        let mut router: Vec<_> = numbers(0, COUNT * WIDTH).flat_map(bf16).collect();
        let quarter = |shares: &[f64]| shares[..32].iter().sum::<f64>();
        assert!(quarter(&measured(&router).0) < 0.4);

        skew(&mut router, COUNT, PER_ROW);
        let (shares, busiest) = measured(&router);
        // Zipf's law would give the most popular quarter of the experts 75% of the routes, if one
        // expert could take every row.
        assert!((0.65..0.8).contains(&quarter(&shares)), "{shares:?}");
        assert!((3.0..5.5).contains(&(shares[7] / shares[31])), "{shares:?}");
        assert!(busiest > 3, "the ranks follow the ids");
    }
}
