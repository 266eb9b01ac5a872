//! Checks of what hybrid models add: recurrent state, rope with axes, sparse attention and residual
//! streams. They have sizes of their own, and a device may refuse any of those by name.

mod recurrent;
mod refusals;
mod rows;
mod same_answer;
mod sparse;

use super::harness::Harness;
use super::outcome::Verdict;
use super::{Shape, attention};
use crate::{Axes, DeltaHeads, Device, Heads, Indexer};

pub(super) use self::same_answer::bits;

/// A check, and its name in the report.
pub(super) type Named<D> = (&'static str, fn(&mut Harness<'_, D>, &HybridShape) -> Verdict);

/// The dimensions that the checks of hybrid models' operations run on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HybridShape {
    /// The width of one residual stream.
    pub width: usize,
    /// How many residual streams there are.
    pub streams: usize,
    /// How many unused numbers come before any [`Columns`](crate::Columns) that an operation reads.
    pub offset: usize,
    /// The delta net's heads.
    pub delta: DeltaHeads,
    /// The convolution's taps, and its dilation.
    pub convolution: [usize; 2],
    /// The attention heads.
    pub heads: Heads,
    /// How many frequencies rope has, in attention and in the indexer.
    pub frequencies: usize,
    /// Whether rope has axes.
    pub has_axes: bool,
    /// The indexer of sparse attention.
    pub indexer: Indexer,
}

/// Two shapes of odd sizes, then the head sizes of a small test model, of Qwen's vision encoder, of
/// Qwen3.5 and of Qwen3.8-Flash-Next. All have few heads and a small budget, to be quick.
pub fn hybrid_shapes() -> Vec<HybridShape> {
    let shapes = [
        ([7, 3, 3], [1, 3, 5, 7], false, [2, 1], [3, 1, 18, 3], [3, 6, 1, 70]),
        ([33, 2, 1], [2, 4, 18, 35], true, [3, 5], [6, 2, 10, 4], [7, 10, 16, 2]),
        ([64, 4, 0], [2, 6, 32, 32], false, [4, 3], [4, 2, 64, 8], [2, 64, 2, 9]),
        ([72, 2, 8], [1, 1, 64, 32], false, [3, 2], [2, 2, 128, 36], [2, 128, 8, 3]),
        ([64, 4, 8], [2, 4, 128, 128], false, [4, 1], [8, 1, 256, 32], [4, 128, 4, 5]),
        ([64, 4, 0], [2, 6, 128, 128], true, [4, 3], [12, 1, 256, 32], [4, 128, 4, 18]),
    ];
    let shapes =
        shapes.map(|([width, streams, offset], delta, rotates, convolution, heads, indexer)| {
            let ([keys, values, key_size, value_size], [query, kv, size, frequencies]) =
                (delta, heads);
            HybridShape {
                width,
                streams,
                offset,
                delta: DeltaHeads { keys, values, key_size, value_size, rotates },
                convolution,
                heads: Heads { query, kv, size },
                frequencies,
                has_axes: width != 7 && size != 64,
                indexer: Indexer {
                    heads: indexer[0],
                    size: indexer[1],
                    group: indexer[2],
                    groups: indexer[3],
                },
            }
        });
    shapes.to_vec()
}

impl HybridShape {
    /// A harness for these sizes, which takes any refusal of a program as a reason to skip its check.
    pub(super) fn harness<'a, D: Device>(&self, device: &'a mut D) -> Harness<'a, D> {
        let Self { width, heads, .. } = *self;
        let shape = Shape { layers: 2, width, inner: width, heads, experts: None, vocabulary: 50 };
        let mut harness = Harness::new(device, &shape);
        harness.sizes_are_taken = false;
        harness
    }

    /// Frequencies that take the axes in rotation, as in Qwen's text models. The last is in both masks.
    fn axes(&self) -> Option<Axes> {
        let every_third =
            |first| (first..self.frequencies).step_by(3).map(|at| 1_u64 << at).sum::<u64>();
        let last = 1 << (self.frequencies - 1);
        self.has_axes.then(|| Axes { height: every_third(1) | last, width: every_third(2) | last })
    }

    /// Rope's frequencies. Even the slowest turns far enough for a wrong axis to show.
    fn rope(&self) -> Vec<f32> {
        attention::frequencies(self.frequencies, 100.0)
    }
}

pub(super) fn checks<D: Device>() -> Vec<Named<D>> {
    let others: Vec<Named<D>> = vec![
        ("partial rope, axes, attention", |harness, shape| {
            let steps = [[1, 0, 0], [1, 63, 66], [1, 1, 1], [5, 1, 0]];
            attention::causal_with(harness, shape.rope(), shape.axes(), &steps)
        }),
        ("cache_index, sparse_attention", sparse::check),
        ("convolve", recurrent::convolve),
        ("delta_rule", recurrent::delta_rule),
        ("bad states", refusals::states),
        ("bad coordinates", refusals::coordinates),
        ("same answer with state", same_answer::with_state),
        ("same answer with sparse attention", same_answer::with_sparse_attention),
    ];
    [rows::checks(), others].concat()
}
