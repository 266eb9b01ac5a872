//! A mixture of experts: a router sends each row to a few of many small feed-forward blocks.

use laneway_core::{Rows, Work};
use laneway_device::{ExpertShape, Op, OperandId};

use super::{Cost, Dense, Kind};
use crate::decoder::LayerBuilder;
use crate::manifest::Role;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Experts {
    pub(crate) count: usize,
    /// How many experts each row is routed to.
    pub(crate) per_row: usize,
    /// The inner width of one routed expert.
    pub(crate) inner: usize,
    /// Whether the weights of a row's chosen experts are scaled to add up to 1.
    pub(crate) renormalise: bool,
    pub(crate) shared: Option<SharedExpert>,
}

/// A dense block that every row goes through, in addition to its routed experts. It is always
/// resident.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct SharedExpert {
    pub(crate) inner: usize,
    /// Whether each row's output is multiplied by the sigmoid of a learnt projection of its input.
    pub(crate) gated: bool,
}

impl Experts {
    pub(crate) fn shape(&self, width: usize) -> ExpertShape {
        ExpertShape { count: self.count, per_row: self.per_row, width, inner: self.inner }
    }

    pub(crate) fn emit(&self, layer: &mut LayerBuilder<'_>, x: OperandId) {
        let (names, width) = (layer.names, layer.spec.width);
        // The shared expert goes first, because with an expert cache the layer's operations must
        // end at the routing. Resident layers keep the same order, so that they give the same bits.
        if let Some(SharedExpert { inner, gated }) = self.shared {
            let out = Dense { inner }.emit_gated(layer, x, names.shared);
            if gated {
                let gate = layer.tensor(names.shared_gate, [1, width], Role::Inner);
                let weights = layer.out.vector(gate);
                layer.out.push(Op::SigmoidGate { x, weights, out });
            }
            layer.add_product(out, names.shared[2], inner);
        }
        let (shape, renormalise) = (self.shape(width), self.renormalise);
        let (router, resident) = layer.experts(shape);
        layer.out.push(Op::Route { x, router, shape, renormalise });
        if let Some(experts) = resident {
            let scale = layer.spec.scales.residual;
            layer.out.push(Op::Experts { x, experts, scale, sum: layer.sum });
        }
    }

    /// How many experts get at least one of `rows`, on average, if routing is even.
    pub(crate) fn touched(&self, rows: Rows) -> f64 {
        let count = self.count as f64;
        count * (1.0 - (1.0 - self.per_row as f64 / count).powf(rows.0.into()))
    }

    pub(crate) fn costs(&self, width: usize, work: &Work, add: &mut impl FnMut(Cost)) {
        if let Some(SharedExpert { inner, .. }) = self.shared {
            Dense { inner }.costs(width, work, add);
        }
        add(Cost::matmul(work.rows, width as f64 * self.count as f64));
        let expert = 3.0 * width as f64 * self.inner as f64;
        let products = f64::from(work.rows.0) * self.per_row as f64 * expert;
        add(Cost { products, numbers: self.touched(work.rows) * expert, kind: Kind::Weights });
    }
}
