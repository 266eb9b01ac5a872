//! Turns a [`ModelSpec`] into the program for one stage.
//!
//! The program has a section for the embedding, one for each of the stage's layers, and one for the
//! head. The embedding's section is empty except on the first stage, and the head's is empty except
//! on the last.

use std::collections::HashMap;
use std::ops::Range;

use laneway_device::{ExpertShape, ExpertsId, HiddenId, MatrixId, Op, OperandId, Result, VectorId};

use crate::blueprint::{Blueprint, BlueprintBuilder};
use crate::config::Rope;
use crate::manifest::{Manifest, Names, Role, Weight};
use crate::spec::ModelSpec;

/// The program for one stage of a decoder. Its methods number layers from the stage's first.
#[derive(Debug)]
pub(crate) struct Decoder {
    pub(crate) blueprint: Blueprint,
    /// The buffer of hidden states, which every block adds to.
    pub(crate) hidden: HiddenId,
    /// The buffer that holds a block's normed input.
    pub(crate) normed: OperandId,
    /// For each layer, and for the stage's end, how many of the layers before it have experts.
    expert_layers_before: Vec<u32>,
}

impl Decoder {
    pub(crate) const EMBEDDING: Range<usize> = 0..1;

    /// Builds the program for the stage that holds the model's `layers`. If `is_cached`, the stage
    /// has an expert cache: each layer with experts ends at the routing, and the caller runs the
    /// experts.
    pub(crate) fn new(
        spec: &ModelSpec,
        manifest: &Manifest,
        layers: &Range<usize>,
        is_cached: bool,
    ) -> Result<Self> {
        let mut builder = LayerBuilder::new(spec, manifest, is_cached);
        let (hidden, normed, scales) = (builder.hidden, builder.normed(), spec.scales);
        let [table, head, norm] = manifest.ends(layers).map(|tensor| tensor.cloned());
        let table = table.map(|table| builder.out.matrix([table]));
        let head = head.map(|head| builder.out.matrix([head])).or(table);
        if let Some(table) = table {
            builder.out.push(Op::Embed { table, scale: scales.embedding, out: hidden });
        }
        builder.out.program.end_section();

        let (mut expert_layers_before, mut count) = (vec![0], 0);
        for layer in layers.clone() {
            builder.emit(layer);
            count += u32::from(spec.layers[layer].experts().is_some());
            expert_layers_before.push(count);
        }

        let mut out = builder.out;
        if let Some((norm, head)) = norm.zip(head) {
            let (gains, epsilon) = (out.vector(norm), spec.epsilon);
            out.push(Op::Logits { x: hidden, gains, epsilon, head, scale: scales.logits });
        }
        out.program.end_section();
        Ok(Self { blueprint: out.build()?, hidden, normed, expert_layers_before })
    }

    /// The program's sections for `layers`.
    pub(crate) fn sections(layers: Range<usize>) -> Range<usize> {
        layers.start + 1..layers.end + 1
    }

    /// The program's section for the head.
    pub(crate) fn head(&self) -> Range<usize> {
        let sections = self.blueprint.program.sections();
        sections - 1..sections
    }

    /// Converts a range of the stage's layers to the expert cache's numbering, which counts only
    /// the layers that have experts.
    pub(crate) fn expert_layers(&self, layers: Range<usize>) -> Range<u32> {
        self.expert_layers_before[layers.start]..self.expert_layers_before[layers.end]
    }
}

/// The builder to which each block adds its operations for the current layer. It also hands out the
/// buffers and weights that the layers of a stage share.
pub(crate) struct LayerBuilder<'a> {
    pub(crate) out: BlueprintBuilder,
    pub(crate) spec: &'a ModelSpec,
    pub(crate) names: &'a Names,
    pub(crate) hidden: HiddenId,
    manifest: &'a Manifest,
    is_cached: bool,
    /// The model's number for the layer that is being emitted.
    layer: usize,
    kv_layers: usize,
    operands: HashMap<(&'static str, usize), OperandId>,
    ropes: Vec<(Rope, VectorId)>,
}

impl<'a> LayerBuilder<'a> {
    /// The tensors that the blocks of `layer` name, apart from routed experts and rope's divisors.
    pub(crate) fn tensors(
        spec: &'a ModelSpec,
        manifest: &'a Manifest,
        layer: usize,
    ) -> Vec<Weight> {
        let mut builder = Self::new(spec, manifest, true);
        builder.emit(layer);
        let mut tensors = builder.out.into_tensors();
        tensors
            .retain(|it| manifest.rope_divisors.as_ref().is_none_or(|rope| rope.name != it.name));
        tensors
    }

    fn new(spec: &'a ModelSpec, manifest: &'a Manifest, is_cached: bool) -> Self {
        let (mut out, names) = (BlueprintBuilder::default(), &manifest.names);
        let hidden = out.program.hidden(spec.width);
        let (layer, kv_layers, operands, ropes) = Default::default();
        Self { out, spec, names, hidden, manifest, is_cached, layer, kv_layers, operands, ropes }
    }

    fn emit(&mut self, layer: usize) {
        self.layer = layer;
        self.spec.layers[layer].emit(self);
        self.out.program.end_section();
    }

    /// Describes one of this layer's tensors. `name` is one of the [`Names`].
    pub(crate) fn tensor(&self, name: &str, shape: impl Into<Vec<usize>>, role: Role) -> Weight {
        Weight::new(format!("{}{name}.weight", self.names.layer(self.layer)), shape, role)
    }

    /// A buffer of operands. All layers that ask for the same `purpose` and `width` share one.
    pub(crate) fn operand(&mut self, purpose: &'static str, width: usize) -> OperandId {
        *self.operands.entry((purpose, width)).or_insert_with(|| self.out.program.operand(width))
    }

    /// Emits the RMS norm that starts a block, and returns the buffer that holds its result.
    pub(crate) fn norm(&mut self, gains: &str) -> OperandId {
        let gains = self.tensor(gains, [self.spec.width], Role::Gains);
        let (gains, out) = (self.out.vector(gains), self.normed());
        self.out.push(Op::Norm { x: self.hidden, gains, epsilon: self.spec.epsilon, out });
        out
    }

    fn normed(&mut self) -> OperandId {
        self.operand("normed", self.spec.width)
    }

    /// Assigns the next unused layer of the stage's KV cache to the calling block, and returns its
    /// index.
    pub(crate) fn kv_layer(&mut self) -> usize {
        self.kv_layers += 1;
        self.kv_layers - 1
    }

    /// The frequencies of `rope` for heads of `size`. Layers with the same rope share them.
    pub(crate) fn frequencies(&mut self, rope: Rope, size: usize) -> VectorId {
        if let Some(&(_, id)) = self.ropes.iter().find(|(known, _)| *known == rope) {
            return id;
        }
        let id = self.out.frequencies(rope.frequencies(size), self.manifest.rope_divisors.clone());
        self.ropes.push((rope, id));
        id
    }

    /// Declares this layer's router and routed experts. The experts get an id only if they are
    /// resident, and not if the stage has an expert cache.
    pub(crate) fn experts(&mut self, shape: ExpertShape) -> (MatrixId, Option<ExpertsId>) {
        let router = self.manifest.experts(self.layer).router.clone();
        let resident = (!self.is_cached).then_some(shape);
        (self.out.matrix([router]), self.out.experts(self.layer, resident))
    }
}
