//! Non-negative least squares.

/// The most sweeps of coordinate descent. Strongly correlated terms converge slowly, but a sweep is
/// cheap.
const SWEEPS: usize = 4000;

/// A sweep that changes the fitted values by less than this, in all, is the last.
const SETTLED: f64 = 1e-12;

/// Linear equations in some unknowns, kept as the sums that the solution depends on.
#[derive(Clone)]
pub(super) struct Equations {
    products: Vec<Vec<f64>>,
    targets: Vec<f64>,
}

impl Equations {
    pub(super) fn new(unknowns: usize) -> Self {
        Self { products: vec![vec![0.0; unknowns]; unknowns], targets: vec![0.0; unknowns] }
    }

    /// Asks that the sum of `terms`, each an unknown's index and its coefficient, equal `target`.
    /// The square of the error counts `weight` times.
    pub(super) fn add(&mut self, terms: &[(usize, f64)], target: f64, weight: f64) {
        for &(row, one) in terms {
            self.targets[row] += weight * one * target;
            for &(column, other) in terms {
                self.products[row][column] += weight * one * other;
            }
        }
    }

    /// Moves `unknowns` to the values, none negative, that make the errors least.
    pub(super) fn solve(&self, unknowns: &mut [f64]) {
        for _ in 0..SWEEPS {
            let mut change = 0.0;
            for (at, row) in self.products.iter().enumerate().filter(|(at, row)| row[*at] > 0.0) {
                let reached: f64 = row.iter().zip(&*unknowns).map(|(a, b)| a * b).sum();
                let better = (unknowns[at] + (self.targets[at] - reached) / row[at]).max(0.0);
                change += (better - unknowns[at]).powi(2) * row[at];
                unknowns[at] = better;
            }
            if change < SETTLED {
                break;
            }
        }
    }
}

/// The weight that makes an `error` beyond `usual` count by its size and not by its square, so that
/// a step which the host held up doesn't sway a fit.
pub(super) fn damping(error: f64, usual: f64) -> f64 {
    (usual / error.abs()).min(1.0)
}

/// Rounds to three significant digits, which is as precise as a timing is.
pub(in crate::profile) fn rounded(value: f64) -> f64 {
    format!("{value:.2e}").parse().unwrap_or(value)
}
