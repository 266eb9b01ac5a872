//! The encoder's tensors and operations.

use laneway_core::Tokens;
use laneway_device::{Activation, HiddenId, Op, OperandId, Result, VectorId};

use super::config::{CHANNELS, Vision};
use crate::blueprint::{Blueprint, BlueprintBuilder};
use crate::manifest::{Role, Weight};

/// The encoder's KV cache has only two layers, which its layers use in alternation. One is too few,
/// because one block of patches writes the next layer's keys while later blocks still read this
/// layer's.
const KV_LAYERS: usize = 2;

/// Scales an uploaded pixel, which is from -127.5 to 127.5, to the model's range of -1 to 1.
const PIXEL_SCALE: f32 = 1.0 / 127.5;

/// The encoder's program. It has a section for the embedding, three for each layer, and one for
/// each group of patches in the connector. [`Task::section`](super::schedule::Task::section) finds
/// them.
#[derive(Debug)]
pub(crate) struct Encoder {
    pub(crate) blueprint: Blueprint,
    pub(super) ids: BufferIds,
}

/// The buffers that the caller fills, reads or swaps between sections.
#[derive(Clone, Copy, Debug)]
pub(super) struct BufferIds {
    pub(super) pixels: OperandId,
    pub(super) hidden: HiddenId,
    pub(super) qkv: OperandId,
    /// The connector, the encoder's last projection, adds its output to these rows, which become
    /// the tile's result.
    pub(super) sums: HiddenId,
}

impl Encoder {
    pub(crate) fn new(vision: Vision) -> Result<Self> {
        let (out, ids) = emit(vision);
        Ok(Self { blueprint: out.build()?, ids })
    }
}

/// All the tensors of an encoder.
pub(crate) fn tensors(vision: Vision) -> Vec<Weight> {
    emit(vision).0.into_tensors()
}

fn emit(vision: Vision) -> (BlueprintBuilder, BufferIds) {
    let Vision { width, inner, heads, patch, epsilon, .. } = vision;
    let mut out = BlueprintBuilder::default();
    let [hidden, sums] = [width, vision.out_width].map(|width| out.program.hidden(width));
    let widths = [vision.patch_bytes(), width, heads.qkv_width(), width, inner];
    let [pixels, normed, qkv, attended, activated] = widths.map(|it| out.program.operand(it));
    let norm = |(gains, bias)| Op::LayerNorm { x: hidden, gains, bias, epsilon, out: normed };
    let add = |out: &mut BlueprintBuilder, x, tensor, scale| {
        let (weights, bias) = out.biased_matrix([tensor]);
        out.push(Op::MatmulAdd { x, weights, scale, sum: hidden });
        out.push(Op::BiasAdd { bias, sum: hidden });
        out.program.end_section();
    };

    let positions = tensor("embeddings.position_embedding", [vision.patches(), width], Role::Bias);
    let table = out.matrix([positions]);
    out.push(Op::Embed { table, scale: 1.0, out: hidden });
    let kernel = tensor("embeddings.patch_embedding", [width, CHANNELS, patch, patch], Role::Inner);
    add(&mut out, pixels, kernel.flattened(1), PIXEL_SCALE);

    // With frequencies of zero, rope rotates nothing and only fills the cache.
    let frequencies = out.frequencies(vec![0.0; heads.size / 2], None);
    let (scale, length) = ((heads.size as f32).sqrt().recip(), Some(Tokens::of(vision.patches())));
    for layer in 0..vision.layers {
        let name = |name| format!("encoder.layers.{layer}.{name}");
        let square = |it, role| tensor(&name(it), [width, width], role);
        let kv_layer = layer % KV_LAYERS;

        let first = norm(gains(&mut out, &name("layer_norm1"), width));
        let projections = [
            square("self_attn.q_proj", Role::Scores),
            square("self_attn.k_proj", Role::Scores),
            square("self_attn.v_proj", Role::Inner),
        ];
        let (weights, bias) = out.biased_matrix(projections);
        out.push(first);
        out.push(Op::Matmul { x: normed, weights, out: qkv });
        out.push(Op::Bias { x: qkv, bias, activation: Activation::Identity });
        out.push(Op::RopeAndCache { qkv, heads, frequencies, axes: None, kv_layer });
        out.program.end_section();

        out.push(Op::Attention { qkv, heads, kv_layer, scale, length, out: attended });
        add(&mut out, attended, square("self_attn.out_proj", Role::Inner), 1.0);

        let second = norm(gains(&mut out, &name("layer_norm2"), width));
        let up = tensor(&name("mlp.fc1"), [inner, width], Role::Inner);
        let (weights, bias) = out.biased_matrix([up]);
        out.push(second);
        out.push(Op::Matmul { x: normed, weights, out: activated });
        out.push(Op::Bias { x: activated, bias, activation: Activation::Gelu });
        add(&mut out, activated, tensor(&name("mlp.fc2"), [width, inner], Role::Inner), 1.0);
    }

    let last = norm(gains(&mut out, "post_layernorm", width));
    let name = "model.connector.modality_projection.proj.weight".into();
    let connector = Weight::new(name, [vision.out_width, width * vision.groups()], Role::Output);
    for weights in out.columns(connector, vision.groups()) {
        out.push(last);
        out.push(Op::MatmulAdd { x: normed, weights, scale: 1.0, sum: sums });
        out.program.end_section();
    }
    (out, BufferIds { pixels, hidden, qkv, sums })
}

fn tensor(module: &str, shape: impl Into<Vec<usize>>, role: Role) -> Weight {
    Weight::new(format!("model.vision_model.{module}.weight"), shape, role)
}

/// A layer norm's gains and bias.
fn gains(out: &mut BlueprintBuilder, module: &str, width: usize) -> (VectorId, VectorId) {
    let mut gains = tensor(module, [width], Role::Gains);
    let bias = gains.bias();
    (out.vector(gains), out.vector(bias))
}
