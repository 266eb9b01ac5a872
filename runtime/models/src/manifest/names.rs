//! The names that a kind of checkpoint gives to a decoder's tensors.

use super::{Conversion, ExpertNamer, ExpertTensors, HybridNames, Role, Weight};

/// Tensor names without their final `.weight`. A matrix's bias has `.bias` there instead.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Names {
    /// The start of every name except the head's.
    pub(crate) stem: &'static str,
    pub(crate) embedding: &'static str,
    pub(crate) norm: &'static str,
    pub(crate) head: &'static str,
    pub(crate) rope_divisors: Option<&'static str>,
    /// The part of a tensor's name that comes before its layer's number. The fields below are the
    /// parts that come after the number.
    pub(crate) layers: &'static str,
    pub(crate) attention_norm: &'static str,
    pub(crate) qkv: [&'static str; 3],
    pub(crate) head_norms: [&'static str; 2],
    pub(crate) output: &'static str,
    pub(crate) feed_forward_norm: &'static str,
    /// A dense block's gate, up and down matrices.
    pub(crate) dense: [&'static str; 3],
    /// A shared expert's gate, up and down matrices. Equal gate and up names mean one fused tensor.
    pub(crate) shared: [&'static str; 3],
    /// The vector that computes the input of a shared expert's sigmoid gate.
    pub(crate) shared_gate: &'static str,
    /// Names a layer's router and routed experts.
    pub(crate) experts: fn(ExpertNamer<'_>) -> ExpertTensors,
    pub(crate) hybrid: HybridNames,
    /// Whether a norm's tensor holds each gain minus 1.
    pub(crate) gains_less_one: bool,
}

impl Names {
    /// The names that most of transformers' architectures use.
    pub(crate) const fn transformers(stem: &'static str) -> Self {
        Self {
            stem,
            embedding: "embed_tokens",
            norm: "norm",
            head: "lm_head",
            rope_divisors: None,
            layers: "layers",
            attention_norm: "input_layernorm",
            qkv: ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
            head_norms: ["self_attn.q_norm", "self_attn.k_norm"],
            output: "self_attn.o_proj",
            feed_forward_norm: "post_attention_layernorm",
            dense: ["mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"],
            shared: [
                "mlp.shared_expert.gate_proj",
                "mlp.shared_expert.up_proj",
                "mlp.shared_expert.down_proj",
            ],
            shared_gate: "mlp.shared_expert_gate",
            experts: mlp_experts,
            hybrid: HybridNames::TRANSFORMERS,
            gains_less_one: false,
        }
    }

    /// The start of the name of every tensor in `layer`.
    pub(crate) fn layer(&self, layer: usize) -> String {
        format!("{}{}.{layer}.", self.stem, self.layers)
    }

    /// The whole name of a tensor that is in no layer.
    pub(crate) fn outer(&self, name: &str) -> String {
        format!("{}{name}.weight", self.stem)
    }

    /// Describes the `len` gains of a norm, whose tensor's whole name is `name`.
    pub(crate) fn gains(&self, name: String, len: usize) -> Weight {
        let conversion = self.gains_less_one.then_some(Conversion::AddOne);
        Weight::new(name, [len], Role::Gains).converted(conversion)
    }
}

/// Names a layer's expert tensors. Published checkpoints have three tensors for each expert, and
/// transformers 5 fuses all of a layer's experts into two tensors.
fn mlp_experts(namer: ExpertNamer<'_>) -> ExpertTensors {
    let expert =
        |index| ["gate", "up", "down"].map(|name| format!("experts.{index}.{name}_proj.weight"));
    let namer = namer.within("mlp.");
    namer.best_of([
        namer.apart("gate.weight", expert),
        namer.fused("gate.weight", "experts.gate_up_proj", "experts.down_proj"),
    ])
}
