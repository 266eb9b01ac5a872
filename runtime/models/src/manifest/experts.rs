//! The layouts in which checkpoints store a layer's routed experts.

use std::ops::Range;

use laneway_device::ExpertShape;

use super::{Role, Weight};

/// The tensors of one layer's router and routed experts.
#[derive(Debug)]
pub(crate) struct ExpertTensors {
    pub(crate) shape: ExpertShape,
    pub(crate) router: Weight,
    layout: Layout,
    /// The experts' tensors, without the router.
    pub(crate) weights: Vec<Weight>,
}

#[derive(Clone, Copy, Debug)]
enum Layout {
    /// A gate, an up and a down tensor for each expert.
    Apart,
    /// One gate, one up and one down tensor for the whole layer. Each holds every expert's matrix,
    /// one after another.
    Stacked,
    /// Two tensors for the whole layer. The first holds, for one expert after another, its gate
    /// rows and then its up rows. The second holds the down matrices.
    Fused,
}

/// The rows that hold one matrix of one expert. `weight` is their tensor's index in
/// [`ExpertTensors::weights`].
pub(crate) struct Portion {
    pub(crate) weight: usize,
    pub(crate) rows: Range<usize>,
}

impl ExpertTensors {
    /// Where the gate, up and down matrices of expert `e` lie.
    pub(crate) fn portions(&self, e: usize) -> [Portion; 3] {
        let ExpertShape { width, inner, .. } = self.shape;
        // Matrix `n` of a tensor that stacks matrices of `rows` rows.
        let nth = |weight, n, rows| Portion { weight, rows: n * rows..(n + 1) * rows };
        match self.layout {
            Layout::Apart => {
                [nth(3 * e, 0, inner), nth(3 * e + 1, 0, inner), nth(3 * e + 2, 0, width)]
            }
            Layout::Stacked => [nth(0, e, inner), nth(1, e, inner), nth(2, e, width)],
            Layout::Fused => [nth(0, 2 * e, inner), nth(0, 2 * e + 1, inner), nth(1, e, width)],
        }
    }
}

/// Lets an architecture name one layer's [`ExpertTensors`]. Unlike those in `Names`, the names
/// given here get no `.weight` appended.
#[derive(Clone, Copy)]
pub(crate) struct ExpertNamer<'a> {
    /// The two prefixes of every name: the layer's, such as `model.layers.0.`, and then the
    /// module's, such as `mlp.`.
    pub(super) prefix: [&'a str; 2],
    pub(super) shape: ExpertShape,
    /// Whether the checkpoint has a tensor of this name.
    pub(super) has: &'a dyn Fn(&str) -> bool,
}

impl<'a> ExpertNamer<'a> {
    /// A namer that puts `module` before every name.
    pub(crate) fn within(self, module: &'a str) -> Self {
        Self { prefix: [self.prefix[0], module], ..self }
    }

    /// Picks the one of `layouts` whose tensor names the checkpoint has most of; the earlier wins a
    /// tie. So if a tensor is missing, the error names it in the checkpoint's own layout.
    pub(crate) fn best_of<const N: usize>(self, layouts: [ExpertTensors; N]) -> ExpertTensors {
        const { assert!(N > 0) };
        let found = |it: &ExpertTensors| {
            it.weights.iter().chain([&it.router]).filter(|x| (self.has)(&x.name)).count()
        };
        layouts.into_iter().rev().max_by_key(found).expect("there is a layout")
    }

    pub(crate) fn apart(self, router: &str, names: impl Fn(usize) -> [String; 3]) -> ExpertTensors {
        let expert = |index| self.matrices(names(index).each_ref().map(String::as_str), &[]);
        self.finish(router, Layout::Apart, (0..self.shape.count).flat_map(expert).collect())
    }

    pub(crate) fn fused(self, router: &str, gate_up: &str, down: &str) -> ExpertTensors {
        let [mut gate_up, _, down] = self.matrices([gate_up, gate_up, down], &[self.shape.count]);
        gate_up.shape[1] *= 2;
        self.finish(router, Layout::Fused, vec![gate_up, down])
    }

    pub(crate) fn stacked(self, router: &str, names: [&str; 3]) -> ExpertTensors {
        self.finish(router, Layout::Stacked, self.matrices(names, &[self.shape.count]).into())
    }

    fn finish(self, router: &str, layout: Layout, weights: Vec<Weight>) -> ExpertTensors {
        let shape = self.shape;
        let router = self.weight(router, vec![shape.count, shape.width], Role::Router);
        ExpertTensors { shape, router, layout, weights }
    }

    fn matrices(self, [gate, up, down]: [&str; 3], outer: &[usize]) -> [Weight; 3] {
        let ExpertShape { width, inner, .. } = self.shape;
        [
            self.weight(gate, [outer, &[inner, width]].concat(), Role::Inner),
            self.weight(up, [outer, &[inner, width]].concat(), Role::Inner),
            self.weight(down, [outer, &[width, inner]].concat(), Role::Output),
        ]
    }

    fn weight(self, name: &str, shape: Vec<usize>, role: Role) -> Weight {
        Weight::new(self.prefix.concat() + name, shape, role)
    }
}
