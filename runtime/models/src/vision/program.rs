//! The encoder's tensors and operations.

use laneway_core::Tokens;
use laneway_device::{Activation, Axes, Heads, HiddenId, Op, OperandId, Result, VectorId};

use super::Rearrangement;
use super::config::{CHANNELS, FRAMES, Family, Vision};
use crate::blueprint::{Blueprint, BlueprintBuilder};
use crate::manifest::{Role, Weight};
use crate::target::Target;

/// The encoder's KV cache has only two layers, which its layers use in alternation. One is too few,
/// because one block of patches writes the next layer's keys while later blocks still read this
/// layer's.
pub(super) const KV_LAYERS: usize = 2;

/// Scales an uploaded pixel, which is from -127.5 to 127.5, to the model's range of -1 to 1.
const PIXEL_SCALE: f32 = 1.0 / 127.5;

/// The encoder's program. It has a section for the embedding, three for each layer, one for each
/// patch of a row in the connector, and one for the connector's end.
/// [`Task::section`](super::schedule::Task::section) finds them.
#[derive(Debug)]
pub(crate) struct Encoder {
    pub(crate) blueprint: Blueprint,
    pub(super) vision: Vision,
    /// The heads as the device runs them, which may be wider than the checkpoint's.
    pub(super) heads: Heads,
    pub(super) ids: BufferIds,
}

/// The buffers that the caller fills, reads or swaps between sections.
#[derive(Clone, Copy, Debug)]
pub(super) struct BufferIds {
    pub(super) pixels: OperandId,
    pub(super) hidden: HiddenId,
    pub(super) qkv: OperandId,
    /// What the connector's first matrix adds to, one patch of each row at a time.
    pub(super) sums: HiddenId,
    /// The tile's rows. They are the `sums` if the connector has only one matrix.
    pub(super) rows: HiddenId,
}

impl Encoder {
    /// Builds the program, and readies the kernels of `device` for it. If the device lacks kernels
    /// for the encoder's heads, they are padded to a power of two.
    pub(crate) fn prepare(vision: Vision, device: &mut dyn Target) -> Result<Self> {
        let mut with_heads = |size| {
            let heads = Heads { size, ..vision.heads };
            let (out, ids) = Builder::emit(vision, heads);
            let blueprint = out.build()?;
            device.accept(&blueprint.program).map(|()| Self { blueprint, vision, heads, ids })
        };
        let padded = vision.heads.size.next_power_of_two().max(64);
        with_heads(vision.heads.size).or_else(|refusal| with_heads(padded).map_err(|_| refusal))
    }
}

/// All the tensors of an encoder.
pub(crate) fn tensors(vision: Vision) -> Vec<Weight> {
    Builder::emit(vision, vision.heads).0.into_tensors()
}

struct Builder {
    out: BlueprintBuilder,
    vision: Vision,
    heads: Heads,
    hidden: HiddenId,
    normed: OperandId,
}

impl Builder {
    fn emit(vision: Vision, heads: Heads) -> (BlueprintBuilder, BufferIds) {
        let mut out = BlueprintBuilder::default();
        let (hidden, normed) =
            (out.program.hidden(vision.width), out.program.operand(vision.width));
        let mut builder = Self { out, vision, heads, hidden, normed };
        let (pixels, qkv, [sums, rows]) = (builder.embed(), builder.layers(), builder.connect());
        (builder.out, BufferIds { pixels, hidden, qkv, sums, rows })
    }

    /// Emits the section that adds the patches' embeddings to their learnt positions.
    fn embed(&mut self) -> OperandId {
        let Vision { names, width, patch, across, .. } = self.vision;
        let x = self.out.program.operand(self.vision.patch_bytes());
        let positions = self.tensor(names.positions, [across * across, width], Role::Bias);
        let mut kernel = self.tensor(names.patches, [width, CHANNELS, patch, patch], Role::Inner);
        let bias = self.out.vector(kernel.bias());
        let weights = if matches!(self.vision.family, Family::Idefics3 { .. }) {
            let table = self.out.matrix([positions]);
            self.out.push(Op::Embed { table, scale: 1.0, out: self.hidden });
            self.out.matrix([kernel.flattened(1)])
        } else {
            // The host stretches the table to each picture, and uploads the result.
            self.out.on_host(positions);
            let mut tensors = vec![kernel.clone().flattened(1)];
            let run = if names.frames_apart {
                let second = Weight::new(format!("{}.1", kernel.name), kernel.shape, kernel.role);
                tensors.push(second.flattened(1));
                width * self.vision.patch_bytes()
            } else {
                tensors[0].shape.insert(2, FRAMES);
                patch * patch
            };
            let size = (width, self.vision.patch_bytes());
            self.out.rearranged_matrix(tensors, Rearrangement::AddFrames { run }, size)
        };
        self.out.push(Op::MatmulAdd { x, weights, scale: PIXEL_SCALE, sum: self.hidden });
        self.out.push(Op::BiasAdd { bias, sum: self.hidden });
        self.out.program.end_section();
        x
    }

    /// Emits three sections for each layer, and returns the buffer of queries, keys and values.
    fn layers(&mut self) -> OperandId {
        let (Vision { names, width, inner, .. }, heads) = (self.vision, self.heads);
        let [qkv, attended, activated] =
            [heads.qkv_width(), heads.query_width(), inner].map(|it| self.out.program.operand(it));
        let (frequencies, axes) = self.rope();
        let (size, normed, sum) = (self.vision.heads.size, self.normed, self.hidden);
        let pad = |each: usize| Rearrangement::Pad { run: size * each, padded: heads.size * each };
        // The caller sets the length for each tile.
        let (scale, length) = ((size as f32).sqrt().recip(), Some(Tokens(1)));
        for layer in 0..self.vision.layers {
            let name = |name| format!("{}.{layer}.{name}", names.layers);
            let kv_layer = layer % KV_LAYERS;

            let norm = self.norm(&name(names.norms[0]));
            let projection =
                |(it, role)| self.tensor(&name(it), [3 * width / names.qkv.len(), width], role);
            let roles = [Role::Scores, Role::Scores, Role::Inner];
            let mut stack = Vec::from_iter(names.qkv.iter().copied().zip(roles).map(projection));
            let biases = stack.iter_mut().map(Weight::bias).collect();
            let weights = self.out.rearranged_matrix(stack, pad(width), (heads.qkv_width(), width));
            let bias = self.out.rearranged_vector(biases, pad(1), heads.qkv_width());
            self.out.program.section([
                norm,
                Op::Matmul { x: normed, weights, out: qkv },
                Op::Bias { x: qkv, bias, activation: Activation::Identity },
                Op::RopeAndCache { qkv, heads, frequencies, axes, kv_layer },
            ]);

            let mut output = self.tensor(&name(names.output), [width, width], Role::Inner);
            let (bias, size) = (self.out.vector(output.bias()), (width, heads.query_width()));
            let weights = self.out.rearranged_matrix(vec![output], pad(1), size);
            self.out.program.section([
                Op::Attention { qkv, heads, kv_layer, scale, length, out: attended },
                Op::MatmulAdd { x: attended, weights, scale: 1.0, sum },
                Op::BiasAdd { bias, sum },
            ]);

            let norm = self.norm(&name(names.norms[1]));
            let up = self.tensor(&name(names.feed_forward[0]), [inner, width], Role::Inner);
            let down = self.tensor(&name(names.feed_forward[1]), [width, inner], Role::Inner);
            let (weights, bias) = self.out.biased_matrix([up]);
            self.out.push(norm);
            self.out.push(Op::Matmul { x: normed, weights, out: activated });
            self.activate_and_add(activated, bias, down, sum);
        }
        qkv
    }

    fn rope(&mut self) -> (VectorId, Option<Axes>) {
        let Family::Qwen { rope_base } = self.vision.family else {
            // With frequencies of zero, rope rotates nothing and only fills the cache.
            return (self.out.frequencies(vec![0.0; self.heads.size / 2], None), None);
        };
        // The first half of the frequencies turns with a patch's line, and the second with its
        // column.
        let half = self.vision.heads.size / 4;
        let frequency = |index| rope_base.powf(index as f32 / half as f32).recip();
        let frequencies = (0..half).chain(0..half).map(frequency).collect();
        let axes = Axes { height: u64::MAX, width: u64::MAX.unbounded_shl(half as u32) };
        (self.out.frequencies(frequencies, None), Some(axes))
    }

    /// Emits the connector, and returns the buffers of its sums and of its result. Its first matrix
    /// takes all the patches of a row, and is applied to one of them at a time.
    fn connect(&mut self) -> [HiddenId; 2] {
        let Vision { names, width, out_width, .. } = self.vision;
        let (norm, count) = (self.norm(names.last_norm), self.vision.patches_per_row());
        let matrix =
            |name, rows, role| Weight::new(format!("{name}.weight"), [rows, width * count], role);
        let second = names.connector.get(1).map(|name| matrix(name, out_width, Role::Output));
        let mut first = match second {
            Some(_) => matrix(&names.connector[0], width * count, Role::Inner),
            None => matrix(&names.connector[0], out_width, Role::Output),
        };
        let (sums, bias) =
            (self.out.program.hidden(first.rows()), second.as_ref().map(|_| first.bias()));
        for weights in self.out.columns(first, count) {
            self.out
                .program
                .section([norm, Op::MatmulAdd { x: self.normed, weights, scale: 1.0, sum: sums }]);
        }
        let Some((second, bias)) = second.zip(bias) else {
            self.out.program.end_section();
            return [sums, sums];
        };
        let (merged, rows) =
            (self.out.program.operand(width * count), self.out.program.hidden(out_width));
        let bias = self.out.vector(bias);
        self.out.push(Op::Round { x: sums, out: merged });
        // Qwen's connector has the exact GELU. The usual approximation is within 0.0005 of it.
        self.activate_and_add(merged, bias, second, rows);
        [sums, rows]
    }

    /// Ends a section with `sum += down(gelu(x + bias))`.
    fn activate_and_add(&mut self, x: OperandId, bias: VectorId, down: Weight, sum: HiddenId) {
        self.out.push(Op::Bias { x, bias, activation: Activation::Gelu });
        let (weights, bias) = self.out.biased_matrix([down]);
        self.out
            .program
            .section([Op::MatmulAdd { x, weights, scale: 1.0, sum }, Op::BiasAdd { bias, sum }]);
    }

    /// Declares a layer norm's gains and bias, and returns the operation.
    fn norm(&mut self, name: &str) -> Op {
        let mut gains = self.tensor(name, [self.vision.width], Role::Gains);
        let (bias, gains) = (self.out.vector(gains.bias()), self.out.vector(gains));
        Op::LayerNorm {
            x: self.hidden,
            gains,
            bias,
            epsilon: self.vision.epsilon,
            out: self.normed,
        }
    }

    fn tensor(&self, name: &str, shape: impl Into<Vec<usize>>, role: Role) -> Weight {
        Weight::new(format!("{}{name}.weight", self.vision.names.stem), shape, role)
    }
}
