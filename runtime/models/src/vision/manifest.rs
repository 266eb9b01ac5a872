//! The tensors of an encoder.

use laneway_device::Shape;

use super::config::{CHANNELS, Vision};
use crate::manifest::{Role, Weight};

/// A matrix or a norm's gains, and its bias.
pub(super) type Pair = [Weight; 2];

#[derive(Debug)]
pub(crate) struct Manifest {
    pub(super) vision: Vision,
    pub(super) patches: Pair,
    pub(super) positions: Weight,
    pub(super) layers: Vec<Layer>,
    pub(super) norm: Pair,
    pub(super) connector: Weight,
}

#[derive(Debug)]
pub(super) struct Layer {
    pub(super) attention_norm: Pair,
    pub(super) qkv: [Pair; 3],
    pub(super) output: Pair,
    pub(super) feed_forward_norm: Pair,
    pub(super) up: Pair,
    pub(super) down: Pair,
}

impl Manifest {
    pub(crate) fn new(vision: Vision) -> Self {
        let (Shape { layers, width, .. }, patch) = (vision.shape, vision.patch);
        let kernel = [width, CHANNELS, patch, patch];
        let [kernel, bias] = pair("embeddings.patch_embedding", &kernel, Role::Inner);
        let positions = name("embeddings.position_embedding", "weight");
        let connector = "model.connector.modality_projection.proj.weight".into();
        let merged = width * vision.groups();
        Self {
            vision,
            patches: [kernel.flattened(1), bias],
            positions: Weight::new(positions, [vision.patches(), width], Role::Bias),
            layers: (0..layers).map(|index| Layer::new(vision.shape, index)).collect(),
            norm: pair("post_layernorm", &[width], Role::Gains),
            connector: Weight::new(connector, [vision.out_width, merged], Role::Output),
        }
    }

    pub(crate) fn weights(&self) -> impl Iterator<Item = &Weight> {
        let layers = self.layers.iter().flat_map(|layer| {
            let Layer { attention_norm, qkv: [q, k, v], output, feed_forward_norm, up, down } =
                layer;
            [attention_norm, q, k, v, output, feed_forward_norm, up, down]
        });
        let pairs = [&self.patches].into_iter().chain(layers).chain([&self.norm]);
        pairs.flatten().chain([&self.positions, &self.connector])
    }
}

impl Layer {
    fn new(Shape { width, inner, .. }: Shape, index: usize) -> Self {
        let pair = |name, shape: &[usize], role| {
            pair(&format!("encoder.layers.{index}.{name}"), shape, role)
        };
        Self {
            attention_norm: pair("layer_norm1", &[width], Role::Gains),
            qkv: [
                pair("self_attn.q_proj", &[width, width], Role::Scores),
                pair("self_attn.k_proj", &[width, width], Role::Scores),
                pair("self_attn.v_proj", &[width, width], Role::Inner),
            ],
            output: pair("self_attn.out_proj", &[width, width], Role::Inner),
            feed_forward_norm: pair("layer_norm2", &[width], Role::Gains),
            up: pair("mlp.fc1", &[inner, width], Role::Inner),
            down: pair("mlp.fc2", &[width, inner], Role::Inner),
        }
    }
}

fn name(module: &str, tensor: &str) -> String {
    format!("model.vision_model.{module}.{tensor}")
}

fn pair(module: &str, shape: &[usize], role: Role) -> Pair {
    let weight = Weight::new(name(module, "weight"), shape, role).with_bias();
    [weight, Weight::new(name(module, "bias"), [shape[0]], Role::Bias)]
}
