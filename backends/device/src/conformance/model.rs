//! A small model that uses a decoder's operations, and the buffers for one lane to run it.

use super::rig::{Part, Rig, SLOT_WORDS, begin, upload};
use crate::{Bytes, Device, Pages, Queue, Result, Shape, Target};

/// The operations in one layer.
pub const OPERATIONS: usize = 12;

/// Every layer has the same weights: experts if the shape has them, attention and a dense block.
pub struct Model<D: Device> {
    shape: Shape,
    embedding: D::Matrix,
    gains: D::Vector,
    head_gains: D::Vector,
    frequencies: D::Vector,
    qkv: D::Matrix,
    output: D::Matrix,
    gated: D::Gated,
    down: D::Matrix,
    experts: Option<(D::Matrix, D::Experts)>,
    cache: D::Cache,
}

pub struct Buffers<D: Device> {
    slot: D::Pinned,
    pub hidden: D::Hidden,
    /// For normed rows, queries with keys and values, attention's result, and gated rows.
    operands: [D::Operand; 4],
}

impl<D: Device> Buffers<D> {
    pub fn new(rig: &mut Rig<D>) -> Result<Self> {
        let Shape { width, inner, heads, .. } = rig.shape;
        Ok(Self {
            slot: rig.device.pinned(Bytes::of(4 * SLOT_WORDS))?,
            hidden: rig.hidden(width)?.0,
            operands: [
                rig.blank_operand(width)?,
                rig.blank_operand(heads.qkv_width())?,
                rig.blank_operand(heads.query_width())?,
                rig.blank_operand(inner)?,
            ],
        })
    }
}

impl<D: Device> Model<D> {
    /// Its cache has room for so many `requests`.
    pub fn new(rig: &mut Rig<D>, requests: usize) -> Result<Self> {
        let (device, shape) = (rig.device, rig.shape);
        let Shape { width, inner, heads, vocabulary, experts, .. } = shape;
        let [gate, up] = [(); 2].map(|()| rig.weights(inner, width));
        Ok(Self {
            shape,
            embedding: rig.matrix(vocabulary, width)?,
            gains: rig.vector(width, 1.0)?.0,
            head_gains: rig.vector(heads.size, 1.0)?.0,
            frequencies: device.vector(&rig.frequencies())?,
            qkv: rig.matrix(heads.qkv_width(), width)?,
            output: rig.matrix(width, heads.query_width())?,
            gated: device.gated(gate.tensor(), up.tensor())?,
            down: rig.matrix(width, inner)?,
            experts: match experts {
                Some(experts) => {
                    Some((rig.matrix(experts.count, width)?, rig.experts(experts.count)?.0))
                }
                None => None,
            },
            cache: device.cache(&shape, Pages::of(requests * rig.pages_each()))?,
        })
    }

    /// Begins a step, and embeds its `ids`.
    pub fn start(
        &self,
        (queue, buffers): (&mut D::Queue, &mut Buffers<D>),
        parts: &[Part],
        ids: &[u32],
        beside: bool,
    ) -> Result<()> {
        begin::<D>(queue, &mut buffers.slot, parts, beside)?;
        upload::<D>(queue, &mut buffers.slot, ids, Target::Ids)?;
        queue.embed(&self.embedding, 8.0, &mut buffers.hidden)
    }

    /// Runs one of the model's operations, which are numbered through all its layers.
    pub fn operate(
        &self,
        (queue, buffers): (&mut D::Queue, &mut Buffers<D>),
        number: usize,
    ) -> Result<()> {
        let (hidden, [normed, qkv, attended, inner]) = (&mut buffers.hidden, &mut buffers.operands);
        let (layer, scale) = (number / OPERATIONS, 2.0 / (self.shape.heads.size as f32).sqrt());
        match (number % OPERATIONS, &self.experts) {
            (0 | 3 | 9, _) => queue.norm(hidden, &self.gains, 1e-5, normed),
            (1 | 2, None) => Ok(()),
            (1, Some((router, _))) => queue.route(normed, router),
            (2, Some((_, experts))) => queue.experts(normed, experts, 0.7, hidden),
            (4, _) => queue.matmul(normed, &self.qkv, qkv),
            (5, _) => queue.norm_heads(qkv, &self.head_gains, &self.head_gains, 1e-5),
            (6, _) => queue.rope_and_cache(qkv, &self.frequencies, &self.cache, layer),
            (7, _) => queue.attention(qkv, &self.cache, layer, scale, attended),
            (8, _) => queue.matmul_add(attended, &self.output, 0.7, hidden),
            (10, _) => queue.gated(normed, &self.gated, inner),
            _ => queue.matmul_add(inner, &self.down, 0.7, hidden),
        }
    }

    /// Ends a step, and returns its logits.
    pub fn finish(&self, (queue, buffers): (&mut D::Queue, &mut Buffers<D>)) -> Result<Vec<f32>> {
        queue.logits(&buffers.hidden, &self.gains, 1e-5, &self.embedding, 0.3)?;
        Ok(queue.finish()?.to_vec())
    }
}
