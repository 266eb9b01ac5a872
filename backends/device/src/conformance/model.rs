//! A small decoder, for the checks that need a whole forward pass.

use super::Shape;
use super::harness::Harness;
use crate::{Device, HiddenId, Op, Program, ProgramBuilder};

/// The decoder's only buffer of hidden states.
pub const HIDDEN: HiddenId = HiddenId(0);

impl Shape {
    /// A decoder of this shape. Every layer has the same weights: experts if the shape has them,
    /// then attention, then a dense block. The embedding table is also the head.
    ///
    /// Each operation is a section of its own, except that routing and experts share one.
    ///
    /// # Panics
    ///
    /// If the shape describes no model.
    pub fn program(&self) -> Program {
        self.decoder().build().expect("the shape describes a model")
    }

    fn decoder(&self) -> ProgramBuilder {
        let Self { width, inner, heads, vocabulary, .. } = *self;
        let (mut it, epsilon, scale) = (ProgramBuilder::default(), 1e-5, 0.7);
        let (sum, table) = (it.hidden(width), it.matrix((vocabulary, width)));
        let widths = [width, heads.qkv_width(), heads.query_width(), inner];
        let [x, qkv, attended, gated] = widths.map(|width| it.operand(width));
        let lengths = [width, heads.size, heads.size / 2];
        let [gains, head_gains, frequencies] = lengths.map(|length| it.vector(length));
        let sizes = [(heads.qkv_width(), width), (width, heads.query_width()), (width, inner)];
        let [project, output, down] = sizes.map(|size| it.matrix(size));
        let gate_and_up = it.gated((inner, width));
        let experts = self.experts.map(|shape| {
            let (router, experts) = (it.matrix((shape.count, width)), it.experts(shape));
            [
                Op::Route { x, router, shape, renormalise: true },
                Op::Experts { x, experts, scale, sum },
            ]
        });

        let mut section = |ops: &[Op]| {
            ops.iter().for_each(|&op| it.push(op));
            it.end_section();
        };
        let norm = Op::Norm { x: sum, gains, epsilon, out: x };
        section(&[Op::Embed { table, scale: 8.0, out: sum }]);
        for kv_layer in 0..self.layers {
            if let Some(experts) = &experts {
                section(&[norm]);
                section(experts);
            }
            let sharpness = 2.0 / (heads.size as f32).sqrt();
            for op in [
                norm,
                Op::Matmul { x, weights: project, out: qkv },
                Op::NormHeads {
                    qkv,
                    heads,
                    query_gains: head_gains,
                    key_gains: head_gains,
                    epsilon,
                },
                Op::RopeAndCache { qkv, heads, frequencies, kv_layer },
                Op::Attention {
                    qkv,
                    heads,
                    kv_layer,
                    scale: sharpness,
                    length: None,
                    out: attended,
                },
                Op::MatmulAdd { x: attended, weights: output, scale, sum },
                norm,
                Op::Gated { x, weights: gate_and_up, out: gated },
                Op::MatmulAdd { x: gated, weights: down, scale, sum },
            ] {
                section(&[op]);
            }
        }
        section(&[Op::Logits { x: sum, gains, epsilon, head: table, scale: 0.3 }]);
        it
    }
}

/// Sets the [decoder](Shape::program) of `shape`, with seeded weights, as the program that the
/// harness will load next.
pub fn draft<D: Device>(harness: &mut Harness<D>, shape: Shape) {
    // Declaring the same sizes in the same order gives the seeded weights the decoder's ids.
    let decoder = shape.decoder();
    decoder.vectors.iter().for_each(|&length| drop(harness.vector(length, 1.0)));
    decoder.matrices.iter().for_each(|&(rows, columns)| drop(harness.matrix(rows, columns)));
    decoder.gated.iter().for_each(|&(inner, width)| drop(harness.gated(inner, width)));
    decoder.experts.iter().for_each(|&shape| drop(harness.experts(shape)));
    harness.builder = decoder;
}
