//! A small decoder, for the checks that need a whole forward pass.

use super::Shape;
use super::attention::sharp_scale;
use super::case::Case;
use super::harness::Harness;
use super::outcome::Verdict;
use crate::{Device, HiddenId, Lane, Op, Program, ProgramBuilder};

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
        let [x, qkv, out, gated] = widths.map(|width| it.operand(width));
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

        let norm = Op::Norm { x: sum, gains, epsilon, out: x };
        let (query_gains, key_gains) = (head_gains, head_gains);
        let sharpness = sharp_scale(heads);
        it.section([Op::Embed { table, scale: 8.0, out: sum }]);
        for kv_layer in 0..self.layers {
            if let Some(experts) = experts {
                it.section([norm]);
                it.section(experts);
            }
            for op in [
                norm,
                Op::Matmul { x, weights: project, out: qkv },
                Op::NormHeads { qkv, heads, query_gains, key_gains, epsilon },
                Op::RopeAndCache { qkv, heads, frequencies, axes: None, kv_layer },
                Op::Attention { qkv, heads, kv_layer, scale: sharpness, length: None, out },
                Op::MatmulAdd { x: out, weights: output, scale, sum },
                norm,
                Op::Gated { x, weights: gate_and_up, out: gated },
                Op::MatmulAdd { x: gated, weights: down, scale, sum },
            ] {
                it.section([op]);
            }
        }
        it.section([Op::Logits { x: sum, gains, epsilon, head: table, scale: 0.3 }]);
        it
    }
}

/// Loads the [decoder](Shape::program) of the harness's shape, with seeded weights and pages for so
/// many `requests`. Returns a case for the read lane and one for the decode lane.
pub fn load<D: Device>(harness: &mut Harness<D>, requests: usize) -> Verdict<[Case<D>; 2]> {
    // The harness makes seeded weights of the same sizes as the decoder's, in the same order, so
    // they get the ids that the decoder's program uses.
    let decoder = harness.shape.decoder();
    decoder.vectors.iter().for_each(|&length| drop(harness.vector(length, 1.0)));
    decoder.matrices.iter().for_each(|&(rows, columns)| drop(harness.matrix(rows, columns)));
    decoder.gated.iter().for_each(|&(inner, width)| drop(harness.gated(inner, width)));
    decoder.experts.iter().for_each(|&shape| drop(harness.experts(shape)));
    harness.builder = decoder;
    let read = harness.load_for(requests)?;
    harness.open(&read.loaded, Lane::Decode).map(|decode| [read, decode])
}
