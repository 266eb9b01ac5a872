//! The ways in which checkpoints store a feed-forward block.

use std::ops::Range;

use laneway_device::Shape;

use super::{Role, Weight};

/// The tensors of a feed-forward block. Each three are a gate, an up and a down matrix.
#[derive(Debug)]
pub(crate) enum FeedForward {
    Dense([Weight; 3]),
    Experts { router: Weight, experts: Experts },
}

#[derive(Debug)]
pub(crate) enum Experts {
    /// Three tensors for each expert.
    Apart(Vec<[Weight; 3]>),
    /// Three tensors in all, each with one expert after another.
    Stacked([Weight; 3]),
    /// As `Stacked`, but the first has each expert's gate rows and then its up rows.
    Fused([Weight; 2]),
}

/// Some rows of one of a layout's [weights](Experts::weights).
pub(crate) struct Portion {
    pub(crate) weight: usize,
    pub(crate) rows: Range<usize>,
}

impl FeedForward {
    pub(crate) fn experts(&self) -> Option<&Experts> {
        match self {
            Self::Dense(_) => None,
            Self::Experts { experts, .. } => Some(experts),
        }
    }

    pub(super) fn weights(&self) -> impl Iterator<Item = &Weight> {
        let (router, matrices) = match self {
            Self::Dense(matrices) => (None, &matrices[..]),
            Self::Experts { router, experts } => (Some(router), experts.weights()),
        };
        router.into_iter().chain(matrices)
    }
}

impl Experts {
    /// Where the gate, up and down matrices of expert `e` lie.
    pub(crate) fn portions(&self, e: usize, &Shape { width, inner, .. }: &Shape) -> [Portion; 3] {
        // One of the matrices of `rows` rows that a weight holds.
        let nth = |weight, n, rows| Portion { weight, rows: n * rows..(n + 1) * rows };
        match self {
            Self::Apart(_) => {
                [nth(3 * e, 0, inner), nth(3 * e + 1, 0, inner), nth(3 * e + 2, 0, width)]
            }
            Self::Stacked(_) => [nth(0, e, inner), nth(1, e, inner), nth(2, e, width)],
            Self::Fused(_) => [nth(0, 2 * e, inner), nth(0, 2 * e + 1, inner), nth(1, e, width)],
        }
    }

    pub(crate) fn weights(&self) -> &[Weight] {
        match self {
            Self::Apart(experts) => experts.as_flattened(),
            Self::Stacked(stacks) => stacks,
            Self::Fused(stacks) => stacks,
        }
    }
}

/// One layer's feed-forward block, whose tensors an architecture is about to name.
#[derive(Clone, Copy)]
pub(crate) struct Block<'a> {
    /// The layer's part of every name, and then the block's.
    pub(super) prefix: [&'a str; 2],
    pub(crate) shape: Shape,
    /// Whether the checkpoint has a tensor of this name.
    pub(super) has: &'a dyn Fn(&str) -> bool,
}

impl<'a> Block<'a> {
    /// The same block, with every name starting with `module`.
    pub(crate) fn within(self, module: &'a str) -> Self {
        Self { prefix: [self.prefix[0], module], ..self }
    }

    /// The layout of which the checkpoint has the most tensors, and the earlier on a tie. So a
    /// checkpoint that lacks one is told its own name for it.
    pub(crate) fn best_of<const N: usize>(self, layouts: [FeedForward; N]) -> FeedForward {
        const { assert!(N > 0) };
        let found = |layout: &FeedForward| layout.weights().filter(|x| (self.has)(&x.name)).count();
        layouts.into_iter().rev().max_by_key(found).expect("there is a layout")
    }

    pub(crate) fn dense(self, names: [&str; 3]) -> FeedForward {
        FeedForward::Dense(self.matrices(names, &[]))
    }

    pub(crate) fn apart(self, router: &str, names: impl Fn(usize) -> [String; 3]) -> FeedForward {
        let expert = |index| self.matrices(names(index).each_ref().map(String::as_str), &[]);
        self.routed(router, Experts::Apart((0..self.count()).map(expert).collect()))
    }

    pub(crate) fn fused(self, router: &str, gate_up: &str, down: &str) -> FeedForward {
        let [mut gate_up, _, down] = self.matrices([gate_up, gate_up, down], &[self.count()]);
        gate_up.shape[1] *= 2;
        self.routed(router, Experts::Fused([gate_up, down]))
    }

    pub(crate) fn stacked(self, router: &str, names: [&str; 3]) -> FeedForward {
        self.routed(router, Experts::Stacked(self.matrices(names, &[self.count()])))
    }

    fn routed(self, router: &str, experts: Experts) -> FeedForward {
        let router = Weight::new(self.name(router), [self.count(), self.shape.width], Role::Router);
        FeedForward::Experts { router, experts }
    }

    fn matrices(self, [gate, up, down]: [&str; 3], outer: &[usize]) -> [Weight; 3] {
        let Shape { width, inner, .. } = self.shape;
        let weight = |name, shape: [usize; 2], role| {
            Weight::new(self.name(name), [outer, &shape].concat(), role)
        };
        [
            weight(gate, [inner, width], Role::Inner),
            weight(up, [inner, width], Role::Inner),
            weight(down, [width, inner], Role::Output),
        ]
    }

    fn name(self, name: &str) -> String {
        self.prefix.concat() + name
    }

    fn count(self) -> usize {
        self.shape.experts.map_or(0, |experts| experts.count)
    }
}
